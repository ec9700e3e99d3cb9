//! A folder and a clean environment to run the binary in.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use serde_json::Value;

pub const MODES: [&str; 3] = ["single", "threads", "processes"];

/// The wrapper's faults strike at 384.
pub const THREE_COUNTS: &str =
    "{suite: T, tests: [{name: Sum, collective: all_reduce, counts: [100, 384, 500], ranks: 3}]}";

/// `ALL_REDUCE(statements)` runs them before the reference's all-reduce.
const PRELUDE: &str = r"
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#define ALL_REDUCE(...) \
  int ncclAllReduce(const void *in, void *out, size_t n, int type, int op, void *comm, void *s) { \
    __VA_ARGS__; \
    return ((__typeof__(ncclAllReduce) *)dlsym(RTLD_NEXT, __func__))(in, out, n, type, op, comm, s); \
  }
";

pub const ONE_SUM: &str = "collective: all_reduce, ranks: 2, modes: threads";

pub fn reference_library() -> PathBuf {
    std::env::current_exe().unwrap().with_file_name("libcclcheck.so")
}

pub fn compile(source: &Path, library: &Path, extra: &[&str]) {
    let mut command = Command::new("cc");
    command.args(["-shared", "-fPIC", "-o"]).args([library, source]).args(extra);
    assert!(command.status().unwrap().success());
}

fn wrapper() -> &'static str {
    static PATH: OnceLock<String> = OnceLock::new();
    PATH.get_or_init(|| {
        // nextest runs each test in a process of its own, and a run stops if its library is replaced.
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
        let library = folder.join(format!("wrapper-{}.so", std::process::id()));
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/wrapper.c");
        compile(&source, &library, &["-Wl,--no-as-needed", reference_library().to_str().unwrap()]);
        library.to_str().unwrap().to_owned()
    })
}

pub fn wrapped<'a>(command: &'a mut Command, fault: &str) -> &'a mut Command {
    command.args(["--library", wrapper(), "--runtime", "host"]).env("FAULT", fault)
}

pub struct Sandbox(tempfile::TempDir);

impl Sandbox {
    /// Holds `suite.yaml`.
    pub fn with_suite(suite: &str) -> Self {
        let sandbox = Self(tempfile::tempdir().unwrap());
        sandbox.write("suite.yaml", suite);
        sandbox
    }

    pub fn new() -> Self {
        Self::with_suite(THREE_COUNTS)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        std::fs::write(self.path(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.0.path())
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap());
        command.env("SANDBOX", self.0.path()).env("CCLCHECK_LIBRARY", "reference");
        command
    }

    /// `words` are separated by spaces.
    pub fn cclcheck(&self, words: &str) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_cclcheck"));
        command.args(words.split_whitespace());
        command
    }

    /// Runs `suite.yaml` and writes `run.jsonl`.
    pub fn suite(&self, words: &str) -> Command {
        self.cclcheck(&format!("run --suite suite.yaml --json run.jsonl {words}"))
    }

    /// The same through the wrapper.
    pub fn faulty(&self, fault: &str, words: &str) -> Command {
        let mut command = self.suite(words);
        wrapped(&mut command, fault);
        command
    }

    /// Compiles `source` into a library that has the reference's functions besides its own.
    pub fn library(&self, name: &str, source: &str, flags: &[&str]) {
        let (file, reference) = (format!("{name}.c"), reference_library());
        self.write(&file, &format!("{PRELUDE}{source}"));
        let flags = [flags, &["-Wl,--no-as-needed", reference.to_str().unwrap()]].concat();
        compile(&self.path(&file), &self.path(name), &flags);
    }

    /// `$0` is the binary.
    pub fn shell(&self, script: &str) -> Command {
        let mut command = self.program("bash");
        command.args(["-c", script, env!("CARGO_BIN_EXE_cclcheck")]);
        command
    }

    /// Runs one test that is written in place, and writes `run.jsonl`.
    pub fn case(&self, keys: &str, words: &str) -> Command {
        let mut command = self.cclcheck(&format!("run --json run.jsonl {words}"));
        command.args(["--case", &format!("{{{keys}}}")]);
        command
    }

    pub fn events(&self, kind: &str) -> Vec<Value> {
        let text = self.read("run.jsonl");
        let events = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        events.filter(|event| event["event"] == kind).collect()
    }

    pub fn statuses(&self) -> Vec<String> {
        self.events("case").iter().map(|case| case["status"].as_str().unwrap().to_owned()).collect()
    }

    /// The living processes that were started from here.
    pub fn processes(&self) -> Vec<u32> {
        let mark = format!("SANDBOX={}\0", self.0.path().display());
        let ids = std::fs::read_dir("/proc")
            .unwrap()
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let is_ours = |id: &u32| {
            std::fs::read(format!("/proc/{id}/environ"))
                .is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(&mark))
        };
        ids.filter(is_ours).collect()
    }
}

/// The limit only keeps a broken build from hanging the tests.
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub fn text_of(output: &Output) -> String {
    format!(
        "{}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    )
}

pub trait Expect {
    /// Runs it, checks the exit code, and gives all that it printed.
    fn exits(&mut self, code: i32) -> String;
}

impl Expect for Command {
    #[track_caller]
    fn exits(&mut self, code: i32) -> String {
        let output = self.output().unwrap();
        let text = text_of(&output);
        assert_eq!(output.status.code(), Some(code), "{self:?}\n{text}");
        text
    }
}

#[track_caller]
pub fn assert_holds(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in:\n{text}");
    }
}

pub fn roles(case: &Value) -> Vec<&str> {
    case["ranks"].as_array().unwrap().iter().map(|rank| rank["role"].as_str().unwrap()).collect()
}
