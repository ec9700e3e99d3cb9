//! Lines on standard output, in NCCL's form and under its variable `NCCL_DEBUG`.

use std::fmt::Display;
use std::io::Write;
use std::sync::LazyLock;

#[derive(PartialEq, PartialOrd)]
enum Level {
    Silent,
    Warn,
    Info,
}

static LEVEL: LazyLock<Level> = LazyLock::new(|| {
    match std::env::var("NCCL_DEBUG").unwrap_or_default().to_ascii_uppercase().as_str() {
        "WARN" => Level::Warn,
        "INFO" | "TRACE" => Level::Info,
        _ => Level::Silent,
    }
});

pub fn warn(message: impl Display) {
    if *LEVEL >= Level::Warn {
        write("WARN", message);
    }
}

pub fn info(message: impl Display) {
    if *LEVEL >= Level::Info {
        write("INFO", message);
    }
}

fn write(level: &str, message: impl Display) {
    let system = rustix::system::uname();
    let host = system.nodename().to_string_lossy();
    let (process, thread) = (std::process::id(), rustix::thread::gettid().as_raw_nonzero());
    let line = format!("{host}:{process}:{thread} [0] NCCL {level} {message}\n");
    // A closed output must not fail a collective.
    drop(std::io::stdout().write_all(line.as_bytes()));
}
