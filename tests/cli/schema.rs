//! Holds the generated schema to a real validator.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use crate::sandbox::{Expect, Sandbox};

/// Keys of a test, with `@` among the keys of each kind of mapping that it can hold.
const TESTS: [&str; 10] = [
    "calls: reduce, @",
    "calls: reduce, variants: [{name: V, @}]",
    "groups: [{calls: reduce, @}]",
    "calls: [{collective: reduce, @}]",
    "calls: reduce, counts: {from: 1, to: 2, @}",
    "calls: reduce, requires: {@}",
    "buffers: {a: {count: 4Ki, @}}, key: 7, steps: [{fill: a}, sync, {all_reduce: a}]",
    "buffers: [a], setup: {fill: {to: a, @}}, steps: {all_reduce: a}",
    "buffers: {a: f16}, steps: [{fill: a}, {all_reduce: {from: a, to: a, op: max, @}}]",
    "buffers: [a, b], steps: [{fill: a}, {group: [{send: {from: a, peer: next, @}}, {recv: {to: b, peer: previous}}]}]",
];

fn suite_of(test: &str) -> String {
    format!("{{suite: S, tests: [{{name: T, {test}}}]}}")
}

/// A suite for each kind of mapping, with `extra` among its keys.
fn suites_with(extra: &str) -> Vec<String> {
    let outer = ["@", "defaults: {@}"]
        .map(|keys| format!("{{suite: S, tests: {{name: T, calls: reduce}}, {keys}}}"));
    TESTS.map(suite_of).iter().chain(&outer).map(|suite| suite.replace('@', extra)).collect()
}

fn schema() -> Value {
    serde_json::from_str(&Sandbox::new().cclcheck("schema").exits(0)).unwrap()
}

#[test]
fn every_reference_has_its_definition() {
    let schema = schema();
    for rest in schema.to_string().split(r##""$ref":"#"##).skip(1) {
        let pointer = rest.split('"').next().unwrap();
        assert!(schema.pointer(pointer).is_some(), "nothing is at {pointer}");
    }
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
    suites.extend(suites_with(""));
    let documents: Vec<Value> = suites.iter().flat_map(|suite| documents(suite)).collect();
    for (document, complaint) in documents.iter().zip(complaints(&schema(), &documents)) {
        assert_eq!(complaint, None, "in the suite {}", document["suite"]);
    }
}

#[test]
#[ignore = "needs Debian's python3-jsonschema"]
fn a_misspelt_key_or_word_does_not_validate() {
    let schema = schema();
    let wrong_words = [
        "collective: redcue",
        "calls: reduce, modes: [single, [thraeds]]",
        "calls: {collective: reduce, op: all}",
        "steps: snyc",
        "steps: {flil: a}",
        "steps: {reduce: {from: a, op: mxa}}",
        "steps: {capture: {as: g, steps: [{flil: a}]}}",
    ];
    let suites = wrong_words.map(suite_of).into_iter().chain(suites_with("cuont: 1"));
    let documents: Vec<Value> = suites.flat_map(|suite| documents(&suite)).collect();
    for (document, complaint) in documents.iter().zip(complaints(&schema, &documents)) {
        assert!(complaint.is_some(), "the schema accepts {document}");
    }
}
