//! Holds the sources to the design: which folder may use which, and where `unsafe` may appear.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::LazyLock;

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use rayon::prelude::*;
use syn::visit::{self, Visit};
use syn::{Item, UseTree};

/// Every folder may use itself and `model`; this is what else. `cli` wires all of them together.
const MAY_USE: &[(&str, &[&str])] = &[
    ("model", &[]),
    ("program", &[]),
    ("oracle", &["program"]),
    ("export", &["oracle", "program"]),
    ("health", &[]),
    ("import", &["program"]),
    ("native", &[]),
    ("msccl", &[]),
    ("wire", &[]),
    ("report", &[]),
    ("stack_size", &[]),
    ("suite", &["msccl", "program"]),
    ("config", &["suite"]),
    ("plan", &["program", "suite"]),
    // It is a library like any other, so of `native` it knows only the two C interfaces, and
    // the host's memory for ncclMemAlloc.
    ("reference", &["msccl", "native::abi", "native::host::stream_abi", "native::host::Fenced"]),
    ("faults", &["native"]),
    ("worker", &["faults", "native", "oracle", "program", "wire"]),
    // Never `native`: it must outlive whatever the library does.
    ("supervisor", &["plan", "program", "stack_size", "wire"]),
];

/// In these, and in every folder below them, imports lead one way.
const WITHOUT_CIRCLES: &[&str] = &["cli", "supervisor", "worker"];

/// Files and folders that call C, are called from C, or map shared memory.
const MAY_BE_UNSAFE: &[&str] = &[
    "faults/layer.rs",
    "faults/scratch.rs",
    "faults/shims.rs",
    "faults/shims/",
    "faults/watch.rs",
    "native/abi.rs",
    "native/cuda.rs",
    "native/handles.rs",
    "native/hip/",
    "native/host/",
    "native/library.rs",
    "native/loader.rs",
    "native/mapping.rs",
    "native/memory.rs",
    "native/naps.rs",
    "native/runtime.rs",
    "reference/api/",
    "reference/comm.rs",
    "reference/engine.rs",
    "reference/exports.rs",
    "reference/launch.rs",
    "reference/msccl/execution.rs",
    "reference/msccl/session.rs",
    "reference/segment.rs",
    "reference/spool.rs",
    "supervisor/pool/lifeline.rs",
    "wire/board.rs",
    "worker/measure/heap.rs",
    "worker/msccl.rs",
    "worker/presence.rs",
    "worker/stack.rs",
];

/// One file, without its tests.
#[derive(Default)]
struct Source {
    /// Below `src`.
    name: String,
    module: Vec<String>,
    /// Each path that it names, from the crate's root. Other crates' seem to lie in its own module.
    paths: BTreeSet<Vec<String>>,
    is_unsafe: bool,
}

impl Source {
    fn new(name: &str, text: &str) -> Self {
        let module = name.trim_end_matches(".rs").trim_end_matches("/mod").split('/');
        let module = module.map(str::to_owned).collect();
        let mut source = Self { name: name.to_owned(), module, ..Self::default() };
        for item in syn::parse_file(text).expect(name).items {
            if !matches!(&item, Item::Mod(module) if module.ident == "tests") {
                source.visit_item(&item);
                source.scan(item.into_token_stream(), false);
            }
        }
        source
    }

    fn note(&mut self, written: &[String]) {
        let mut path = self.module.clone();
        for segment in written {
            match segment.as_str() {
                "crate" => path.clear(),
                "super" => drop(path.pop()),
                "self" => {}
                _ => path.push(segment.clone()),
            }
        }
        self.paths.insert(path);
    }

    fn note_tree(&mut self, stem: &[String], tree: &UseTree) {
        let with = |name: &syn::Ident| [stem, &[name.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.note_tree(&with(&path.ident), &path.tree),
            UseTree::Group(group) => group.items.iter().for_each(|it| self.note_tree(stem, it)),
            UseTree::Name(leaf) => self.note(&with(&leaf.ident)),
            UseTree::Rename(leaf) => self.note(&with(&leaf.ident)),
            UseTree::Glob(_) => self.note(stem),
        }
    }

    /// Finds `unsafe`, and the paths in a macro's arguments, which have no syntax tree.
    fn scan(&mut self, tokens: TokenStream, is_in_macro: bool) {
        let (mut paths, mut colons) = (Vec::<Vec<String>>::new(), 0);
        for token in tokens {
            match (&token, paths.last_mut()) {
                (TokenTree::Group(group), _) => self.scan(group.stream(), is_in_macro),
                (TokenTree::Ident(word), _) if word == "unsafe" => self.is_unsafe = true,
                (TokenTree::Ident(word), Some(path)) if colons == 2 => path.push(word.to_string()),
                (TokenTree::Ident(word), _) => paths.push(vec![word.to_string()]),
                _ => {}
            }
            let is_colon = matches!(token, TokenTree::Punct(it) if it.as_char() == ':');
            colons = if is_colon { colons + 1 } else { 0 };
        }
        paths.iter().filter(|path| is_in_macro && path.len() > 1).for_each(|path| self.note(path));
    }

    fn breaches(&self) -> Vec<String> {
        let Some((folder, _)) = self.name.split_once('/').filter(|it| it.0 != "cli") else {
            return Vec::new();
        };
        let Some((_, others)) = MAY_USE.iter().find(|(own, _)| *own == folder) else {
            return vec![format!("{folder} is not in MAY_USE")];
        };
        let allowed = [&[folder, "model"], *others].concat();
        let is_allowed = |path: &String| {
            allowed.iter().any(|one| format!("{path}::").starts_with(&format!("{one}::")))
        };
        let forbidden = self.paths.iter().map(|it| it.join("::")).filter(|it| !is_allowed(it));
        forbidden.map(|path| format!("src/{} uses {path}", self.name)).collect()
    }
}

impl Visit<'_> for Source {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.note_tree(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        // A lone word is a local name, or the `super` of `pub(super)`.
        if path.segments.len() > 1 {
            self.note(&Vec::from_iter(path.segments.iter().map(|it| it.ident.to_string())));
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.scan(call.tokens.clone(), true);
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        self.module.push(item.ident.to_string());
        visit::visit_item_mod(self, item);
        self.module.pop();
    }
}

static SOURCES: LazyLock<Vec<Source>> = LazyLock::new(|| {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let paths = walkdir::WalkDir::new(&root).into_iter().map(|entry| entry.unwrap().into_path());
    let read = |path: std::path::PathBuf| {
        let name = path.strip_prefix(&root).unwrap().to_str().unwrap();
        let is_test = name.strip_suffix(".rs")?.split('/').any(|part| part.ends_with("tests"));
        (!is_test).then(|| Source::new(name, &std::fs::read_to_string(&path).unwrap()))
    };
    Vec::from_iter(paths).into_par_iter().filter_map(read).collect()
});

/// The imports that are part of a circle among one folder's files, its `mod.rs` and its folders.
fn circles(sources: &[Source], top: &str) -> Vec<String> {
    let inside = || sources.iter().filter(|source| source.module[0] == top);
    let mut edges = BTreeSet::new();
    for Source { module: from, paths, .. } in inside() {
        for path in paths {
            let files = inside().map(|source| &source.module).filter(|it| path.starts_with(it));
            let Some(to) = files.max().filter(|to| *to != from) else { continue };
            let shared = from.iter().zip(to).take_while(|(left, right)| left == right).count();
            let entry = |module: &[String]| {
                let name = module.get(shared).map_or("mod.rs", String::as_str);
                format!("{}/{name}", from[..shared].join("/"))
            };
            edges.insert((entry(from), entry(to)));
        }
    }
    loop {
        let before = edges.clone();
        edges.retain(|(from, to)| {
            before.iter().any(|it| it.1 == *from) && before.iter().any(|it| it.0 == *to)
        });
        if edges == before {
            return edges.iter().map(|(from, to)| format!("{from} uses {to}")).collect();
        }
    }
}

#[test]
fn folders_use_only_what_the_design_allows() {
    let found: Vec<_> = SOURCES.iter().flat_map(Source::breaches).collect();
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn imports_lead_in_no_circle() {
    let found: Vec<_> = WITHOUT_CIRCLES.iter().flat_map(|top| circles(&SOURCES, top)).collect();
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn unsafe_is_exactly_where_it_is_listed() {
    let names = SOURCES.iter().filter(|it| it.is_unsafe).map(|it| it.name.as_str());
    let entry = |name| MAY_BE_UNSAFE.iter().copied().find(|entry| str::starts_with(name, entry));
    let found: BTreeSet<_> = names.map(|name| entry(name).unwrap_or(name)).collect();
    let listed = BTreeSet::from_iter(MAY_BE_UNSAFE.iter().copied());
    let differing: Vec<_> = found.symmetric_difference(&listed).collect();
    assert!(differing.is_empty(), "unsafe but not listed, or the reverse: {differing:?}");
}

#[test]
fn a_breach_is_seen_however_it_is_written() {
    let seen = |name, text| Source::new(name, text).breaches();
    for text in [
        "use crate::native::abi;",
        "use crate::{model::{Case as C, Op}, native::{abi::{self}}};",
        "fn f() { g(super::super::native::abi) }",
        "fn f() { g!(a::b, [crate::native::abi]) }",
        "mod inner { use super::super::super::native::abi::*; }",
        "mod tests { use crate::oracle; } use crate::native::abi;",
    ] {
        assert_eq!(seen("supervisor/x.rs", text), ["src/supervisor/x.rs uses native::abi"]);
    }
    assert_eq!(seen("reference/mod.rs", "use super::native::{abi, cuda};").len(), 1);
    assert_eq!(seen("new/mod.rs", "").len(), 1);
}

#[test]
fn a_circle_is_seen_through_a_folder_and_through_a_mod_file() {
    let seen = |text| {
        let files = [
            ("t/mod.rs", "pub use a::A;"),
            ("t/a.rs", "use super::b::B;"),
            ("t/b/c.rs", text),
            ("t/b/mod.rs", ""),
        ];
        circles(&files.map(|(name, text)| Source::new(name, text)), "t")
    };
    assert_eq!(seen("use crate::model::A;"), [""; 0]);
    assert_eq!(seen("use crate::t::a::A;"), ["t/a uses t/b", "t/b uses t/a"]);
    assert_eq!(seen("use crate::t::A;").len(), 3);
}
