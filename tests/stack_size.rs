//! Standalone.StackSize, through the real binary.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

/// The case's line, and the exit code.
fn check(folder: &Path, variables: &[(&str, &str)]) -> (Value, Option<i32>) {
    let json = tempfile::NamedTempFile::new().unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_cclcheck"))
        .args(["run", "--library", "reference", "--suite", "rccl", "StackSize", "--timeout", "3s"])
        .arg("--json")
        .arg(json.path())
        .env("CCLCHECK_CODE_OBJECTS", folder)
        .env("ROCM_PATH", folder)
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let lines = std::fs::read_to_string(json.path()).unwrap();
    let mut events = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    (events.find(|event| event["event"] == "case").expect(&lines), output.status.code())
}

#[track_caller]
fn assert_ends(folder: &Path, variables: &[(&str, &str)], status: &str, words: &str) {
    let (case, code) = check(folder, variables);
    assert!(case["status"] == status && case.to_string().contains(words), "{case}");
    assert_eq!(code == Some(0), status == "success");
}

/// A folder with one code object, and a script for llvm-readelf.
fn scripted(script: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let readelf = folder.path().join("llvm/bin/llvm-readelf");
    std::fs::create_dir_all(readelf.parent().unwrap()).unwrap();
    std::fs::write(&readelf, format!("#!/bin/sh\n{script}\n")).unwrap();
    std::fs::set_permissions(&readelf, PermissionsExt::from_mode(0o755)).unwrap();
    std::fs::write(folder.path().join("llvm/it's a.co"), "").unwrap();
    folder
}

fn printing(architecture: &str, kernel: &str, bytes: u32, symbol: &str) -> tempfile::TempDir {
    scripted(&format!(
        "cat <<END\n1: FUNC {symbol}\n    ---\namdhsa.kernels:\n  - .name: {kernel}\n    \
         .private_segment_fixed_size: {bytes}\n\
         amdhsa.target: 'amdgcn-amd-amdhsa--{architecture}:xnack-'\n...\nEND"
    ))
}

#[test]
fn limits_are_applied_to_the_byte() {
    for (architecture, symbol, limit) in
        [("gfx942", "RING_LL128", 640), ("gfx90a", "RING_LL", 640), ("gfx90a", "RING_LL128", 360)]
    {
        let with = |bytes| printing(architecture, "_Z21ncclDevKernel_Generic", bytes, symbol);
        assert_ends(with(limit).path(), &[], "success", "");
        let (over, words) = (with(limit + 1), format!("on {architecture} takes {}", limit + 1));
        assert_ends(over.path(), &[], "fail", &words);
        assert_ends(over.path(), &[("CCLCHECK_STACK_LIMIT", "700")], "success", "");
    }
}

#[test]
fn what_is_missing_is_a_skip_with_the_reason() {
    let folder = tempfile::tempdir().unwrap();
    assert_ends(folder.path(), &[("CCLCHECK_CODE_OBJECTS", "")], "skip", "needs RCCL");
    assert_ends(folder.path(), &[], "skip", "no code object (*.co)");
    std::fs::write(folder.path().join("a.co"), "").unwrap();
    assert_ends(folder.path(), &[("PATH", "/nowhere")], "skip", "llvm-readelf is neither");
    assert_ends(printing("gfx942", "other", 9000, "").path(), &[], "skip", "holds a kernel named");
    assert_ends(scripted("true").path(), &[], "skip", "holds a kernel named");
}

#[test]
fn what_cannot_be_read_fails() {
    assert_ends(Path::new("/nowhere"), &[], "fail", "CCLCHECK_CODE_OBJECTS: /nowhere");
    assert_ends(scripted("true").path(), &[("CCLCHECK_STACK_LIMIT", "x")], "fail", "not a number");
    for (script, words) in [
        ("echo not an object >&2; exit 1", "not an object"),
        ("printf '  ---\\namdhsa.kernels:\\n'", "cut short"),
        ("printf '  ---\\namdhsa.kernels: [{.name: ncclDevKernel}]\\n...'", "missing field"),
        ("sleep 100", "was stopped after"),
    ] {
        assert_ends(scripted(script).path(), &[], "fail", words);
    }
}

#[test]
#[ignore = "needs llc and llvm-readelf; ci/hip.sh runs it"]
fn real_code_objects_are_read() {
    for (name, words, status, message) in [
        ("ncclDevKernel_Generic", 80, "success", ""),
        ("ncclDevKernel_Generic", 170, "fail", "over 640"),
        ("ncclDevKernel_LL128", 100, "fail", "over 360"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let source = folder.path().join("kernel.ll");
        let code = format!(
            "define amdgpu_kernel void @{name}(i32 %index) {{
               %stack = alloca i32, i32 {words}, addrspace(5)
               %place = getelementptr i32, i32 addrspace(5)* %stack, i32 %index
               store volatile i32 1, i32 addrspace(5)* %place
               ret void
             }}"
        );
        std::fs::write(&source, code).unwrap();
        let mut llc = Command::new("llc");
        llc.args(["-mtriple=amdgcn-amd-amdhsa", "-mcpu=gfx90a", "-filetype=obj", "-o"]);
        assert!(llc.arg(source.with_extension("co")).arg(&source).status().unwrap().success());
        assert_ends(folder.path(), &[], status, message);
    }
}
