// The logic is in ci/ and scripts/. Parameters reach them as environment variables only.
pipeline {
    agent { label params.AGENT_LABEL ?: 'gpu' }

    parameters {
        string(name: 'LIBRARY', defaultValue: '/opt/rocm/lib/librccl.so.1', description: 'The library under test')
        string(name: 'SUITE', defaultValue: 'default rccl msccl', description: 'The suites to run, separated by spaces; quick is for every commit')
        string(name: 'FILTER', defaultValue: '', description: 'Only the cases whose id holds this')
        string(name: 'EXPECTED_FAILURES', defaultValue: '', description: 'A file of failures to accept')
        string(name: 'AGENT_LABEL', defaultValue: 'gpu', description: 'An agent with GPUs and Rust')
    }

    options {
        timeout(time: 60, unit: 'MINUTES')
    }

    environment {
        // On a job's first build, parameters are not yet in the environment by themselves.
        LIBRARY = "${params.LIBRARY}"
        SUITE = "${params.SUITE}"
        FILTER = "${params.FILTER}"
        EXPECTED_FAILURES = "${params.EXPECTED_FAILURES}"
    }

    stages {
        stage('Build') {
            steps { sh 'scripts/build.sh' }
        }
        stage('Lint') {
            steps { sh 'ci/lint.sh' }
        }
        stage('CPU tests') {
            environment { CCLCHECK_LIBRARY = 'reference' }
            steps { sh 'ci/test.sh' }
        }
        stage('GPU tests, threads') {
            environment {
                UT_MULTITHREADED = '1'
                UT_PROCESS_MASK = '1'
            }
            steps {
                catchError(buildResult: 'FAILURE', stageResult: 'FAILURE', catchInterruptions: false) {
                    sh 'scripts/gpu-tests.sh threads'
                }
            }
        }
        stage('GPU tests, processes') {
            environment { UT_PROCESS_MASK = '2' }
            steps { sh 'scripts/gpu-tests.sh processes' }
        }
    }

    post {
        always {
            junit testResults: 'reports/*.xml', allowEmptyResults: true
            archiveArtifacts artifacts: 'reports/*', allowEmptyArchive: true
        }
    }
}
