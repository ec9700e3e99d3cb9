//! Standalone.StackSize, through the real binary.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

/// The case's line, and the exit code.
fn check(folder: &Path, variables: &[(&str, &str)]) -> (Value, Option<i32>) {
    let json = tempfile::NamedTempFile::new().unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_cclcheck"))
        .args(["run", "--library", "reference", "--suite", "rccl", "StackSize"])
        .arg("--json")
        .arg(json.path())
        .env("CCLCHECK_CODE_OBJECTS", folder)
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

/// A folder with one ELF file, whose note holds `metadata` but for its last `cut` bytes.
fn with_note(metadata: &Value, cut: usize, symbol: &str) -> tempfile::TempDir {
    let (folder, note) = (tempfile::tempdir().unwrap(), rmp_serde::to_vec(metadata).unwrap());
    let (source, length) = (folder.path().join("below/object.s"), note.len() - cut);
    let bytes = Vec::from_iter(note[..length].iter().map(u8::to_string)).join(",");
    let text = format!(
        "function{symbol}:\n.section .note,\"a\",%note\n.long 7,{length},32\n\
         .asciz \"AMDGPU\"\n.balign 4\n.byte {bytes}\n.balign 4\n"
    );
    std::fs::create_dir(source.parent().unwrap()).unwrap();
    std::fs::write(&source, text).unwrap();
    let mut cc = Command::new("cc");
    cc.args(["-c", "-o"]).arg(source.with_extension("co")).arg(&source);
    assert!(cc.status().unwrap().success());
    folder
}

fn with_kernel(architecture: &str, name: &str, bytes: u32, symbol: &str) -> tempfile::TempDir {
    let kernel = json!({".name": name, ".private_segment_fixed_size": bytes});
    let target = format!("amdgcn-amd-amdhsa--{architecture}:xnack-");
    with_note(&json!({"amdhsa.kernels": [kernel], "amdhsa.target": target}), 0, symbol)
}

#[test]
fn limits_are_applied_to_the_byte() {
    for (architecture, symbol, limit) in
        [("gfx942", "RING_LL128", 640), ("gfx90a", "RING_LL", 640), ("gfx90a", "RING_LL128", 360)]
    {
        let with = |bytes| with_kernel(architecture, "_Z21ncclDevKernel_Generic", bytes, symbol);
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
    assert_ends(
        with_kernel("gfx942", "other", 9000, "").path(),
        &[],
        "skip",
        "holds a kernel named",
    );
    assert_ends(with_note(&json!({}), 0, "").path(), &[], "skip", "holds a kernel named");
}

#[test]
fn what_cannot_be_read_fails() {
    assert_ends(Path::new("/nowhere"), &[], "fail", "CCLCHECK_CODE_OBJECTS: /nowhere");
    let sizeless = json!({"amdhsa.kernels": [{".name": "ncclDevKernel"}]});
    assert_ends(with_note(&sizeless, 3, "").path(), &[], "fail", "cannot read its metadata");
    let folder = with_note(&sizeless, 0, "");
    assert_ends(folder.path(), &[], "fail", "missing field");
    assert_ends(folder.path(), &[("CCLCHECK_STACK_LIMIT", "x")], "fail", "not a number");
    std::fs::write(folder.path().join("a.co"), "text").unwrap();
    assert_ends(folder.path(), &[], "fail", "a.co: not a code object");
}

#[test]
#[ignore = "needs llc; ci/hip.sh runs it"]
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
