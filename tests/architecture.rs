//! Holds the sources to the design: which folder may use which, and where `unsafe` may appear.

use std::collections::BTreeSet;
use std::path::Path;

/// Every folder may use itself and `model`; this is what else. `cli` wires all of them together.
const MAY_USE: &[(&str, &[&str])] = &[
    ("model", &[]),
    ("oracle", &[]),
    ("native", &[]),
    ("msccl", &[]),
    ("wire", &[]),
    ("report", &[]),
    ("stack_size", &[]),
    ("suite", &["msccl"]),
    ("config", &["suite"]),
    ("plan", &["suite"]),
    // It is a library like any other, so of `native` it knows only the two C interfaces.
    ("reference", &["msccl", "native::abi", "native::host::stream_abi"]),
    ("faults", &["native"]),
    ("worker", &["faults", "native", "oracle", "wire"]),
    // Never `native`: it must outlive whatever the library does.
    ("supervisor", &["plan", "stack_size", "wire"]),
];

/// Files and folders that call C, are called from C, or map shared memory.
const MAY_BE_UNSAFE: &[&str] = &[
    "faults/layer.rs",
    "faults/scratch.rs",
    "faults/shims.rs",
    "native/abi.rs",
    "native/cuda.rs",
    "native/hip/",
    "native/host/",
    "native/library.rs",
    "native/loader.rs",
    "native/memory.rs",
    "native/runtime.rs",
    "reference/api/",
    "reference/comm.rs",
    "reference/engine.rs",
    "reference/exports.rs",
    "reference/launch.rs",
    "reference/msccl/execution.rs",
    "reference/msccl/session.rs",
    "reference/segment.rs",
    "supervisor/pool/lifeline.rs",
    "wire/board.rs",
    "worker/heap.rs",
    "worker/msccl.rs",
    "worker/presence.rs",
];

/// Each file's name below `src`, and its code without comment lines and tests.
fn sources() -> Vec<(String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut pending, mut sources) = (vec![root.clone()], Vec::new());
    while let Some(path) = pending.pop() {
        let name = path.strip_prefix(&root).unwrap().to_str().unwrap().to_owned();
        if name.trim_end_matches(".rs").ends_with("tests") {
            continue;
        } else if path.is_dir() {
            pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if name.ends_with(".rs") {
            sources.push((name, code_of(&std::fs::read_to_string(path).unwrap())));
        }
    }
    sources
}

/// Relies on rustfmt: a module of tests ends at the first brace in the first column.
fn code_of(text: &str) -> String {
    let (mut code, mut in_tests) = (String::new(), false);
    for line in text.lines() {
        in_tests |= line.ends_with("mod tests {") && !line.starts_with(' ');
        if !in_tests && !line.trim_start().starts_with("//") {
            code += line;
            code.push('\n');
        }
        in_tests &= line != "}";
    }
    code
}

/// Consumes a path, and gives it whole; or, for `a::{b, c::d}`, each of its paths.
fn paths(text: &mut &str) -> Vec<String> {
    let is_in_path = |c: char| c.is_alphanumeric() || "_:*".contains(c);
    let stem;
    (stem, *text) = text.split_at(text.find(|c| !is_in_path(c)).unwrap_or(text.len()));
    if !text.starts_with('{') {
        return vec![stem.to_owned()];
    }
    let mut found = Vec::new();
    while !text.starts_with('}') {
        *text = text[1..].trim_start();
        let leaves = paths(text).into_iter().filter(|leaf| !leaf.is_empty());
        found.extend(leaves.map(|leaf| format!("{stem}{leaf}")));
        *text = &text[text.find([',', '}']).unwrap()..];
    }
    *text = &text[1..];
    found
}

/// What a file reaches through the crate's root, by `crate::` or by enough `super::`.
fn uses(name: &str, code: &str) -> BTreeSet<String> {
    let depth = name.trim_end_matches("/mod.rs").split('/').count();
    let roots = ["crate::".to_owned(), "super::".repeat(depth)];
    let starts = roots.iter().flat_map(|root| code.match_indices(root.as_str()));
    starts.flat_map(|(at, root)| paths(&mut &code[at + root.len()..])).collect()
}

fn breaches(name: &str, code: &str) -> Vec<String> {
    let Some((folder, _)) = name.split_once('/').filter(|(folder, _)| *folder != "cli") else {
        return Vec::new();
    };
    let Some((_, others)) = MAY_USE.iter().find(|(own, _)| *own == folder) else {
        return vec![format!("{folder} is not in MAY_USE")];
    };
    let allowed = [&[folder, "model"], *others].concat();
    let is_allowed = |path: &String| {
        allowed.iter().any(|one| format!("{path}::").starts_with(&format!("{one}::")))
    };
    let forbidden = uses(name, code).into_iter().filter(|path| !is_allowed(path));
    forbidden.map(|path| format!("src/{name} uses {path}")).collect()
}

fn is_unsafe(code: &str) -> bool {
    code.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == "unsafe")
}

#[test]
fn folders_use_only_what_the_design_allows() {
    let found: Vec<_> = sources().iter().flat_map(|(name, code)| breaches(name, code)).collect();
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn unsafe_is_exactly_where_it_is_listed() {
    let sources = sources();
    let names = sources.iter().filter(|(_, code)| is_unsafe(code)).map(|(name, _)| name.as_str());
    let entry = |name| MAY_BE_UNSAFE.iter().copied().find(|entry| str::starts_with(name, entry));
    let found: BTreeSet<_> = names.map(|name| entry(name).unwrap_or(name)).collect();
    let listed = BTreeSet::from_iter(MAY_BE_UNSAFE.iter().copied());
    let differing: Vec<_> = found.symmetric_difference(&listed).collect();
    assert!(differing.is_empty(), "unsafe but not listed, or the reverse: {differing:?}");
}

#[test]
fn a_breach_is_seen_however_it_is_written() {
    let seen = |name, text| breaches(name, &code_of(text));
    for text in [
        "use crate::native::abi;",
        "use crate::{\n    model::{Case as C, Op},\n    native::{abi},\n};",
        "fn f() { g(super::super::native::abi) }",
        "mod tests {\n    use crate::oracle;\n}\nuse crate::native::abi;",
    ] {
        assert_eq!(seen("supervisor/x.rs", text), ["src/supervisor/x.rs uses native::abi"]);
    }
    assert_eq!(seen("reference/mod.rs", "use super::native::{abi, cuda};").len(), 1);
    assert_eq!(seen("new/mod.rs", "").len(), 1);
}
