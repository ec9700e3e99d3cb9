//! The JSON Schema of steps and buffers, from the lists that their readers use.

use serde_json::json;

use super::builder::BUFFER_FIELDS;
use super::words::{Field, Verb, Whose};
use super::{calls, other_steps};
use crate::model::{BadArgument, Collective, ConfigField, Datatype, Memory, Named, Op, Shape};
use crate::suite::schema::{Json, any, anything, defined, flag, mapping, number, word};

/// A word alone, or a mapping from one word to its keys.
pub fn step() -> Json {
    let collectives =
        Collective::ALL.iter().map(|&it| (it.name(), keys(&calls::fields_of(it, None))));
    let verbs = Verb::ALL.iter().map(|&verb| match verb {
        _ if verb.is_call() => {
            (verb.name(), keys(&calls::fields_of(Collective::SendRecv, Some(verb))))
        }
        _ => (verb.name(), keys(other_steps::fields_of(verb))),
    });
    let mut with_keys = mapping(collectives.chain(verbs));
    (with_keys["minProperties"], with_keys["maxProperties"]) = (1.into(), 1.into());
    any([word::<Collective>(), word::<Verb>(), with_keys])
}

pub fn buffers() -> Json {
    json!({"type": ["string", "array", "object"], "additionalProperties": keys(BUFFER_FIELDS)})
}

/// A value that is no mapping stands for the first key.
fn keys(fields: &[Field]) -> Json {
    let nothing = json!({"type": "null"});
    let Some(&first) = fields.first() else { return nothing };
    let alone = json!({"not": {"type": "object"}, "allOf": [value(first)]});
    any([mapping(fields.iter().map(|&field| (field.name(), value(field)))), alone, nothing])
}

/// A key that is not named here may hold anything, and its reader judges it.
fn value(field: Field) -> Json {
    match field {
        Field::Steps | Field::Calls => defined("steps"),
        Field::Count | Field::Skew | Field::Id | Field::Ids => number(),
        Field::Inexact
        | Field::Edges
        | Field::NullUnused
        | Field::Lost
        | Field::AtEnd
        | Field::All
        | Field::Abort => flag(),
        Field::Thread | Field::Device => word::<Whose>(),
        Field::Config => mapping(ConfigField::ALL.iter().map(|field| (field.name(), anything()))),
        Field::Op => word::<Op>(),
        Field::Shape => word::<Shape>(),
        Field::Datatype => word::<Datatype>(),
        Field::Memory => word::<Memory>(),
        Field::BadArgument => word::<BadArgument>(),
        _ => anything(),
    }
}
