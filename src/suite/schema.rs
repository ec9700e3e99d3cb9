//! The JSON Schema of suite files, and the shapes of value that the table of keys names.

pub use serde_json::Value as Json;
use serde_json::json;

use super::keys::{DEFAULTS, Key, Mapping};
use crate::model::{Mode, Named};

pub enum Takes {
    One(Json),
    /// One value, what stands for several, or a list of both that may hold lists.
    List {
        one: Json,
        several: Json,
    },
}

pub fn suite_schema() -> Json {
    let keys = Key::ALL.iter().map(|&key| (key.name(), of_key(key)));
    let mappings = Mapping::ALL.iter().map(|&place| (place.name(), of_mapping(place)));
    json!({
        "$schema": "https://json-schema.org/draft/2019-09/schema",
        "title": "cclcheck suite",
        "description": "One document of a suite file, in the canonical spellings. \
                        cclcheck itself accepts more spellings, and checks more rules.",
        "allOf": [Mapping::Suite.defined()],
        "$defs": Json::from_iter(mappings.chain(keys)),
    })
}

fn of_key(key: Key) -> Json {
    let (about, takes) = key.described();
    let mut schema = match takes {
        Takes::One(one) => one,
        Takes::List { one, several } => {
            let list = json!({"type": "array", "minItems": 1, "items": defined(key.name())});
            any([one, several, list].into_iter().filter(|choice| *choice != false))
        }
    };
    let default = DEFAULTS.iter().find(|(value, _)| value.key() == key);
    let default = default.map_or(String::new(), |(value, _)| format!(" Default: {value}."));
    schema["description"] = format!("{}{default}", about.trim()).into();
    schema
}

fn of_mapping(place: Mapping) -> Json {
    let is_call = matches!(place, Mapping::Call | Mapping::Group);
    let mut schema = mapping(place.keys().into_iter().map(|key| match key.described() {
        (_, Takes::List { one, .. }) if is_call && key != Key::Calls => (key.singular(), one),
        _ => (key.name(), defined(key.name())),
    }));
    match place {
        Mapping::Suite => {
            schema["required"] = json!([Key::Suite, Key::Tests]);
            schema["patternProperties"] = json!({r"^(x-|\.)": true});
        }
        Mapping::Test | Mapping::Variant => schema["required"] = json!([Key::Name]),
        Mapping::Range => {
            schema["required"] = json!([Key::From, Key::To]);
            schema["not"] = json!({"required": [Key::Step, Key::Factor]});
        }
        _ => {}
    }
    schema
}

impl Mapping {
    pub fn defined(self) -> Json {
        defined(self.name())
    }
}

pub fn defined(name: &str) -> Json {
    json!({"$ref": format!("#/$defs/{name}")})
}

pub fn mapping(keys: impl Iterator<Item = (&'static str, Json)>) -> Json {
    json!({"type": "object", "properties": Json::from_iter(keys), "additionalProperties": false})
}

pub fn list(one: Json) -> Takes {
    Takes::List { one, several: false.into() }
}

pub fn any(choices: impl IntoIterator<Item = Json>) -> Json {
    json!({"anyOf": Json::from_iter(choices)})
}

pub fn anything() -> Json {
    json!({})
}

pub fn among(words: &[&str]) -> Json {
    json!({"enum": words})
}

pub fn word<T: Named>() -> Json {
    among(&Vec::from_iter(T::ALL.iter().map(|value| value.name())))
}

pub fn flag() -> Json {
    json!({"type": "boolean"})
}

pub fn text() -> Json {
    json!({"type": ["string", "number", "boolean"]})
}

pub fn matching(pattern: &str) -> Json {
    json!({"type": "string", "pattern": format!("^({pattern})$")})
}

/// YAML takes a name of digits alone for a number.
pub fn name(pattern: &str) -> Json {
    any([json!({"type": "integer", "minimum": 0}), matching(pattern)])
}

pub fn number() -> Json {
    name(r"[0-9][0-9_]*(\.[0-9]+)?([KMGT]i?|e[0-9]+)?|0x[0-9a-fA-F]+")
}

pub fn number_or(words: &[&str]) -> Json {
    any([number(), among(words)])
}

pub fn layout() -> Json {
    let modes = Vec::from_iter(Mode::ALL.iter().map(|mode| mode.name()));
    matching(&format!("({})/(r[0-9]+|max)", modes.join("|")))
}

pub fn variables() -> Json {
    json!({
        "type": "object",
        "propertyNames": matching("[A-Za-z0-9_]+"),
        "additionalProperties": any([text(), json!({"type": "array", "minItems": 1})]),
    })
}
