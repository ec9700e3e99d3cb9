//! Lines in NCCL's form, under its `NCCL_DEBUG` variables.

use std::fmt::Display;
use std::fs::File;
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

static FILE: LazyLock<Option<File>> = LazyLock::new(|| {
    let path = std::env::var("NCCL_DEBUG_FILE").ok()?;
    let path = path.replace("%p", &std::process::id().to_string()).replace("%h", &host());
    File::create(&path).ok()?;
    // Appending keeps the lines of several threads apart.
    File::options().append(true).open(path).ok()
});

fn host() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

fn is_wanted(subsystem: &str) -> bool {
    let parts = std::env::var("NCCL_DEBUG_SUBSYS").unwrap_or_default().to_ascii_uppercase();
    let mut names = parts.trim_start_matches('^').split(',');
    parts.starts_with('^') != names.any(|name| name == subsystem || name == "ALL")
}

/// For what is said of each call, which has to be asked for.
pub fn call(message: impl Display) {
    static IS_WANTED: LazyLock<bool> = LazyLock::new(|| is_wanted("COLL"));
    if *IS_WANTED {
        info(message);
    }
}

/// Likewise for a call's algorithm and protocol.
pub fn tuning(message: impl Display) {
    static IS_WANTED: LazyLock<bool> = LazyLock::new(|| is_wanted("TUNING"));
    if *IS_WANTED {
        info(message);
    }
}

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
    let host = host();
    let (process, thread) = (std::process::id(), rustix::thread::gettid().as_raw_nonzero());
    let line = format!("{host}:{process}:{thread} [0] NCCL {level} {message}\n");
    // A closed output must not fail a collective.
    drop(match FILE.as_ref() {
        Some(mut file) => file.write_all(line.as_bytes()),
        None => std::io::stdout().write_all(line.as_bytes()),
    });
}
