//! What shells and editors need to complete what a user types.

use clap::CommandFactory;
use clap_complete::Shell;

use crate::cli::args::Cli;
use crate::cli::exit::{Exit, print};
use crate::suite;

pub fn for_shell(shell: Shell) -> Exit {
    print(script(shell).trim_end()).map(|()| 0)
}

/// Into memory, since the generator panics if it cannot write.
fn script(shell: Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "cclcheck", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

pub fn suite_schema() -> Exit {
    print(&format!("{:#}", suite::suite_schema())).map(|()| 0)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use clap::ValueEnum;

    use super::*;

    fn bash(script: &str) -> String {
        String::from_utf8(Command::new("bash").args(["-c", script]).output().unwrap().stdout)
            .unwrap()
    }

    #[test]
    fn bash_completes_a_flag_and_every_shell_has_a_script() {
        let typed = "COMP_WORDS=(cclcheck run --ht); COMP_CWORD=2; _cclcheck cclcheck --ht run";
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, script(Shell::Bash)).unwrap();
        let path = file.path().display();
        assert_eq!(bash(&format!(". '{path}'; {typed}; echo ${{COMPREPLY[*]}}")), "--html\n");
        assert!(Shell::value_variants().iter().all(|&shell| script(shell).contains("selftest")));
    }

    #[test]
    fn every_subcommand_has_examples_that_parse() {
        for subcommand in Cli::command().get_subcommands() {
            let help = subcommand.get_after_help().map(ToString::to_string).unwrap_or_default();
            let examples: Vec<_> =
                help.lines().filter_map(|line| line.split_once("cclcheck ")).collect();
            assert!(!examples.is_empty(), "`{subcommand}` has no example in its after_help");
            for (_, rest) in examples {
                // A remark follows two spaces.
                let words = rest.split("  ").next().unwrap().split(['>', '|']).next().unwrap();
                let words = bash(&format!("set -f; printf '%s\\n' cclcheck {words}"));
                if let Err(error) = Cli::command().try_get_matches_from(words.lines()) {
                    panic!("cclcheck {rest}\n{error}");
                }
            }
        }
    }
}
