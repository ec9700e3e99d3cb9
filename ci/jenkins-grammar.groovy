// Runs a Jenkinsfile against the small part of the declarative grammar that ours uses, and prints
// each `sh` step as a line: its stage's variables, then its command. Anything else is an error.
// This is not Jenkins: it knows no plugins, sandbox or CPS rules.

class Block {
    static final Map GRAMMAR = [
        file: ['pipeline'],
        pipeline: ['agent', 'parameters', 'options', 'environment', 'stages', 'post'],
        agent: ['label'], parameters: ['string'], options: ['timeout'], environment: [],
        stages: ['stage'], stage: ['environment', 'steps'],
        steps: ['sh', 'catchError'], catchError: ['sh'],
        post: ['always'], always: ['junit', 'archiveArtifacts'],
    ]
    static final Map REQUIRED = [
        file: ['pipeline'], pipeline: ['agent', 'parameters', 'options', 'stages', 'post'],
        options: ['timeout'], stages: ['stage'], stage: ['steps'], post: ['always'], always: ['junit'],
    ]

    String kind
    Map variables = [:]
    List seen = []

    void enter(Closure body) {
        body.delegate = this
        body.resolveStrategy = Closure.DELEGATE_ONLY
        body()
        def missing = (REQUIRED[kind] ?: []) - seen
        if (missing) throw new IllegalStateException("$kind lacks $missing")
    }

    def methodMissing(String name, arguments) {
        if (!(name in GRAMMAR[kind])) throw new IllegalStateException("$name is not allowed in $kind")
        seen << name
        def last = arguments[-1]
        if (last instanceof Closure) {
            def shared = name == 'environment' ? variables : variables.clone()
            new Block(kind: name, variables: shared).enter(last)
        } else if (name == 'sh') {
            if (last instanceof GString) throw new IllegalStateException("interpolation in: sh $last")
            def own = variables.findAll { it.value instanceof String }.collect { "$it.key=$it.value" }
            println((own + last).join(' '))
        }
    }

    def propertyMissing(String name) {
        if (name != 'params') throw new IllegalStateException("unknown name $name in $kind")
        [:]
    }

    def propertyMissing(String name, value) {
        if (kind != 'environment') throw new IllegalStateException("$name is set outside environment")
        variables[name] = value
    }
}

new Block(kind: 'file').enter(new GroovyShell().evaluate("return {\n${new File(args[0]).text}\n}"))
