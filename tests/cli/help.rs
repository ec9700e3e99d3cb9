//! The examples of `--help`, and the scripts that complete what a user types.

use crate::sandbox::{Expect, Sandbox, assert_holds, text_of};

/// Ends every message about a command line that does not parse.
const USAGE_ERROR: &str = "For more information, try '--help'";

#[test]
fn bash_completes_a_flag_and_every_shell_has_a_script() {
    let sandbox = Sandbox::new();
    sandbox.write("script", &sandbox.cclcheck("completions bash").exits(0));
    let typed = ". ./script; COMP_WORDS=(cclcheck run --ht); COMP_CWORD=2
        _cclcheck cclcheck --ht run; echo ${COMPREPLY[*]}";
    assert_eq!(sandbox.program("bash").args(["-c", typed]).exits(0), "--html\n");
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        assert_holds(&sandbox.cclcheck(&format!("completions {shell}")).exits(0), &["selftest"]);
    }
}

#[test]
fn every_subcommand_has_examples_that_parse() {
    let sandbox = Sandbox::new();
    let attempt = |words: &str| {
        // Absolute paths move into the sandbox.
        let script = format!("\"$0\" {}", words.replace(" /", " ./"));
        let mut bash = sandbox.program("bash");
        bash.args(["-fc", &script, env!("CARGO_BIN_EXE_cclcheck")]);
        // Whatever would load a library stops at this, once its flags have been read.
        text_of(&bash.env("CCLCHECK_RUNTIME", "none").output().unwrap())
    };
    assert_holds(&attempt("run --ranks"), &[USAGE_ERROR]);
    assert_holds(&attempt("run --ranks 2"), &["CCLCHECK_RUNTIME"]);

    let overview = sandbox.cclcheck("--help").exits(0);
    let listing = overview.split_once("Commands:\n").unwrap().1.split("\n\n").next().unwrap();
    let names = listing.lines().filter_map(|line| line[2..].split(' ').next());
    let names = Vec::from_iter(names.filter(|name| !["", "help"].contains(name)));
    assert!(names.contains(&"run") && names.contains(&"msccl"), "{names:?}");
    for name in names {
        let help = sandbox.cclcheck(&format!("{name} --help")).exits(0);
        let examples = help.split_once("\nExample").map_or("", |(_, examples)| examples);
        let examples = Vec::from_iter(examples.lines().filter_map(|it| it.split_once("cclcheck ")));
        assert!(!examples.is_empty(), "`{name}` has no example in its help");
        for (_, rest) in examples {
            // A remark follows two spaces.
            let said = attempt(rest.split("  ").next().unwrap());
            // For a missing subcommand, the whole help is the error.
            assert!(
                !said.contains(USAGE_ERROR) && !said.contains("Usage:"),
                "cclcheck {rest}\n{said}"
            );
        }
    }
}
