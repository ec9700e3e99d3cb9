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
