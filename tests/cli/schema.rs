//! Keeps `suites/suite.schema.json` true. The reader's errors list what it accepts at each place,
//! and the schema must say the same.

use std::collections::BTreeSet;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use crate::sandbox::{Expect, Sandbox};

const WRONG: &str = "zzzzzzzzzzzz";

/// Each kind of mapping: where the schema defines it, and a suite with `@` among its keys.
const MAPPINGS: [(&str, &str); 8] = [
    ("", "{suite: S, tests: {name: T, calls: reduce}, @}"),
    ("/$defs/defaults", "{suite: S, defaults: {@}, tests: {name: T, calls: reduce}}"),
    ("/$defs/test", "{suite: S, tests: [{name: T, calls: reduce, @}]}"),
    ("/$defs/variant", "{suite: S, tests: [{name: T, calls: reduce, variants: [{name: V, @}]}]}"),
    ("/$defs/group_mapping", "{suite: S, tests: [{name: T, groups: [{calls: reduce, @}]}]}"),
    ("/$defs/call", "{suite: S, tests: [{name: T, calls: [{collective: reduce, @}]}]}"),
    ("/$defs/range", "{suite: S, tests: [{name: T, calls: reduce, counts: {from: 1, to: 2, @}}]}"),
    ("/$defs/requirements", "{suite: S, tests: [{name: T, calls: reduce, requires: {@}}]}"),
];

fn schema() -> Value {
    serde_json::from_str(&Sandbox::new().cclcheck("schema").exits(0)).unwrap()
}

/// The keys of a mapping, with those that it takes from another definition.
fn keys(schema: &Value, pointer: &str) -> BTreeSet<String> {
    let mapping = schema.pointer(pointer).unwrap();
    let own = mapping["properties"].as_object().into_iter().flat_map(|keys| keys.keys().cloned());
    own.chain(mapping["$ref"].as_str().into_iter().flat_map(|base| keys(schema, &base[1..])))
        .collect()
}

/// What the reader offers in place of the mistake in `suite`.
fn offered(suite: &str) -> Option<BTreeSet<String>> {
    let output = Sandbox::with_suite(suite).cclcheck("list --suite suite.yaml").output().unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    let (valid, _) = error.split_once("(valid: ")?.1.split_once(')')?;
    Some(valid.split(", ").map(str::to_owned).collect())
}

/// For each key that takes only fixed words, a suite that gives it a wrong one, and the right ones.
fn wrong_words(schema: &Value) -> Vec<(String, String, BTreeSet<String>)> {
    let mut found = Vec::new();
    for (pointer, suite) in [MAPPINGS[2], MAPPINGS[7]] {
        for key in keys(schema, pointer) {
            let suite = suite.replace('@', &format!("{key}: {WRONG}"));
            let words = offered(&suite).filter(|words| {
                !["true", "a number"].iter().any(|other_kind| words.contains(*other_kind))
            });
            found.extend(words.map(|words| (key, suite, words)));
        }
    }
    found
}

#[test]
fn the_schema_has_exactly_the_readers_keys() {
    let schema = schema();
    for (pointer, suite) in MAPPINGS {
        // A call takes one value, so its keys are written in the singular.
        let is_call = pointer.contains("call") || pointer.contains("group");
        let spelt = |key: String| match key.strip_suffix('s') {
            Some(singular) if is_call && !["calls", "bias", "zeros"].contains(&&*key) => {
                singular.to_owned()
            }
            _ => key,
        };
        let read = offered(&suite.replace('@', &format!("{WRONG}: 1"))).unwrap();
        let (read, described) = (read.into_iter().map(spelt).collect(), keys(&schema, pointer));
        let differing: Vec<_> = described.symmetric_difference(&read).collect();
        assert!(
            differing.is_empty(),
            "only one of the reader and suites/suite.schema.json#{pointer} has {differing:?}"
        );
    }
}

#[test]
fn the_schema_has_exactly_the_readers_words() {
    let schema = schema();
    let mut unmatched: BTreeSet<_> = schema["$defs"].as_object().unwrap().keys().cloned().collect();
    for (key, _, words) in wrong_words(&schema) {
        let name = format!("{key}_word");
        let listed = BTreeSet::deserialize(&schema["$defs"][&name]["enum"]).unwrap_or_default();
        assert_eq!(listed, words, "suites/suite.schema.json#/$defs/{name}, and the reader's words");
        unmatched.remove(&name);
    }
    unmatched.retain(|name| name.ends_with("_word"));
    assert!(unmatched.is_empty(), "the reader has no words for {unmatched:?}");
}

/// The documents of a YAML text, as an editor sees them.
fn documents(yaml: &str) -> Vec<Value> {
    let read = |document| {
        let mut value = serde_yaml::Value::deserialize(document).unwrap();
        value.apply_merge().unwrap();
        serde_json::to_value(value).unwrap()
    };
    serde_yaml::Deserializer::from_str(yaml).map(read).filter(|value| !value.is_null()).collect()
}

/// For each document, what a real validator has against it.
fn complaints(schema: &Value, documents: &[Value]) -> Vec<Option<String>> {
    const SCRIPT: &str = "
import json, jsonschema
schema, documents = json.load(open('input.json'))
kind = jsonschema.validators.validator_for(schema)
kind.check_schema(schema)
errors = [jsonschema.exceptions.best_match(kind(schema).iter_errors(one)) for one in documents]
print(json.dumps([error and f'{list(error.absolute_path)}: {error.message}' for error in errors]))";
    let sandbox = Sandbox::new();
    sandbox.write("input.json", &serde_json::json!([schema, documents]).to_string());
    serde_json::from_str(&sandbox.program("/usr/bin/python3").args(["-c", SCRIPT]).exits(0))
        .unwrap()
}

fn texts_in(folder: &str, extension: &str) -> Vec<String> {
    let entries = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).read_dir().unwrap();
    let paths = entries.map(|entry| entry.unwrap().path());
    let paths = paths.filter(|path| path.extension().is_some_and(|own| own == extension));
    paths.map(|path| std::fs::read_to_string(path).unwrap()).collect()
}

#[test]
#[ignore = "needs Debian's python3-jsonschema"]
fn the_built_in_suites_and_the_docs_examples_validate() {
    let mut suites = texts_in("suites", "yaml");
    let built_in = suites.len();
    for page in [texts_in("docs", "md"), texts_in(".", "md")].concat() {
        let blocks = page.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next());
        suites.extend(blocks.filter(|block| block.contains("suite:")).map(str::to_owned));
    }
    assert!(built_in >= 3 && suites.len() > built_in);
    suites.extend(MAPPINGS.map(|(_, suite)| suite.replace('@', "")));
    let documents: Vec<Value> = suites.iter().flat_map(|suite| documents(suite)).collect();
    for (document, complaint) in documents.iter().zip(complaints(&schema(), &documents)) {
        assert_eq!(complaint, None, "in the suite {}", document["suite"]);
    }
}

#[test]
#[ignore = "needs Debian's python3-jsonschema"]
fn a_misspelt_key_or_word_does_not_validate() {
    let schema = schema();
    let wrong_keys = MAPPINGS.map(|(_, suite)| suite.replace('@', &format!("{WRONG}: 1")));
    let suites = wrong_words(&schema).into_iter().map(|(_, suite, _)| suite).chain(wrong_keys);
    let documents: Vec<Value> = suites.flat_map(|suite| documents(&suite)).collect();
    for (document, complaint) in documents.iter().zip(complaints(&schema, &documents)) {
        assert!(complaint.is_some(), "the schema accepts {document}");
    }
}
