//! Builds the stand-in for ROCm, and runs the real binary on it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;
use tempfile::TempDir;

use crate::sandbox::reference_library;

const USUAL_MAJOR: u32 = 6;

/// Its two libraries, built once for all tests.
static USUAL: LazyLock<[(&str, Vec<u8>); 2]> = LazyLock::new(|| {
    let rocm = Rocm::with_flags(USUAL_MAJOR, &[]);
    ["libamdhip64.so.5", "librccl.so.1"].map(|name| (name, std::fs::read(rocm.path(name)).unwrap()))
});

pub struct Rocm(TempDir);

impl Rocm {
    pub fn empty() -> Self {
        Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    pub fn new(major: u32) -> Self {
        if major != USUAL_MAJOR {
            return Self::with_flags(major, &[]);
        }
        let rocm = Self::empty();
        USUAL.iter().for_each(|(name, bytes)| std::fs::write(rocm.path(name), bytes).unwrap());
        rocm
    }

    pub fn with_flags(major: u32, flags: &[&str]) -> Self {
        let (rocm, version) = (Self::empty(), format!("-DROCM={major}"));
        let reference = format!("-DREFERENCE={:?}", reference_library());
        let hip = [&["-shared", &version, "devices.c", "streams.c"], flags].concat();
        // The name that a build with the feature `hip` asks for on Debian.
        rocm.compile("libamdhip64.so.5", &hip);
        rocm.compile(
            "librccl.so.1",
            &["-shared", &version, &reference, "rccl.c", "-l:libamdhip64.so.5", "-ldl"],
        );
        rocm
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn compile(&self, output: &str, arguments: &[&str]) {
        let mut cc = Command::new("cc");
        cc.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/hip_stand_in"));
        cc.args(["-Wall", "-Werror", "-fPIC", "-pthread", "-L"]).arg(self.0.path());
        let built = cc.arg("-o").arg(self.path(output)).args(arguments).output().unwrap();
        assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    }

    pub fn command(&self, program: impl AsRef<Path>, devices: &str) -> Command {
        let mut command = Command::new(program.as_ref());
        command.env_clear().env("LD_LIBRARY_PATH", self.0.path()).env("STAND_IN_DEVICES", devices);
        command
    }

    /// `words` are split at spaces.
    pub fn cclcheck(&self, devices: &str, variables: &[(&str, &str)], words: &str) -> Ran {
        let mut command = self.command(env!("CARGO_BIN_EXE_cclcheck"), devices);
        command.envs(variables.iter().copied()).args(words.split(' '));
        command.arg("--library").arg(self.path("librccl.so.1"));
        let json = tempfile::NamedTempFile::new().unwrap();
        if words.starts_with("run") {
            command.args(["--seed", "1", "--json"]).arg(json.path());
        }
        let output = command.output().unwrap();
        let lines = std::fs::read_to_string(json.path()).unwrap();
        Ran {
            code: output.status.code(),
            text: String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned(),
            events: lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect(),
        }
    }
}

pub struct Ran {
    code: Option<i32>,
    pub text: String,
    pub events: Vec<Value>,
}

impl Ran {
    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        assert_eq!(self.code, Some(code), "{}", self.text);
        self
    }

    #[track_caller]
    pub fn says(&self, words: &str) -> &Self {
        assert!(self.text.contains(words), "no `{words}` in:\n{}", self.text);
        self
    }
}
