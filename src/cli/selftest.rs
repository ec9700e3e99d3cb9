//! `cclcheck selftest`.

#[derive(clap::Args)]
pub struct Arguments {}

pub fn run(_: Arguments) -> super::Exit {
    Err("this build has no faults to plant".to_owned())
}
