//! YAML text to a small tree of bounded size, whose nodes can be traced back to the text.
//!
//! serde_yaml gives positions only with errors. So each node carries its number in the order of
//! the walk, and its position is found by walking again and failing at that number.

use std::fmt;
use std::sync::Arc;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::SuiteError;

/// Limits on a file once its aliases and ranges are expanded.
pub const MAX_VALUES: usize = 200_000;
const MAX_TEXT_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub struct Node {
    pub at: usize,
    pub kind: Kind,
}

#[derive(Clone)]
pub enum Kind {
    Empty,
    /// Any scalar, as it was written: `2.20` stays `2.20`.
    Text(String),
    List(Vec<Node>),
    /// Its own entries, then those of its merge keys; the first of a name counts.
    Map(Vec<Entry>),
}

#[derive(Clone)]
pub struct Entry {
    pub key: Node,
    pub value: Node,
    /// The mapping it was written in, which tells a duplicate from an override.
    pub written_in: usize,
}

/// What is wrong with a node.
pub struct Problem {
    pub at: usize,
    pub message: String,
}

impl Node {
    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem { at: self.at, message: message.into() }
    }
}

pub struct Source {
    pub origin: String,
    pub text: String,
    pub warnings: Vec<String>,
}

/// A node of a suite file, kept for errors that only show when the run is planned.
#[derive(Clone)]
pub struct Place {
    pub(super) source: Arc<Source>,
    pub(super) at: usize,
}

impl Place {
    pub fn error(&self, message: String) -> SuiteError {
        self.source.error(Problem { at: self.at, message })
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (line, column) = self.source.position(self.at);
        write!(f, "{}:{line}:{column}", self.source.origin)
    }
}

impl fmt::Debug for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node {} of {}", self.at, self.source.origin)
    }
}

impl Source {
    /// One tree for each `---` document.
    pub fn documents(&self) -> Result<Vec<Node>, SuiteError> {
        // Only the first walk can tell which nodes are scalars; the second asks for their text.
        let mut first = Walk::default();
        first.documents(&self.text).map_err(|error| self.walk_error(&mut first, error))?;
        let mut second = Walk { is_scalar: first.is_scalar, ..Walk::default() };
        second.documents(&self.text).map_err(|error| self.walk_error(&mut second, error))
    }

    pub fn error(&self, problem: Problem) -> SuiteError {
        self.error_at(self.position(problem.at), &problem.message)
    }

    fn error_at(&self, (line, column): (usize, usize), message: &str) -> SuiteError {
        let visible = |c: char| if c.is_control() { c.escape_debug().collect() } else { vec![c] };
        let message = message.chars().take(1000).flat_map(visible).collect();
        SuiteError::At { origin: self.origin.clone(), line, column, message }
    }

    fn position(&self, at: usize) -> (usize, usize) {
        let stopped = Walk { stop_at: Some(at), ..Walk::default() }.documents(&self.text).err();
        stopped.and_then(|error| error.location()).map_or((1, 1), |at| (at.line(), at.column()))
    }

    fn walk_error(&self, walk: &mut Walk, error: serde_yaml::Error) -> SuiteError {
        if let Some(problem) = walk.problem.take() {
            return self.error(problem);
        }
        let Some(location) = error.location() else {
            let message = format!("aliases expand too far: {error}");
            return self.error(Problem { at: walk.visited.saturating_sub(2), message });
        };
        let (line, column) = (location.line(), location.column());
        let text = self.text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
        if let Some(tab) = text.chars().take_while(|c| " \t-".contains(*c)).position(|c| c == '\t')
        {
            return self.error_at((line, tab + 1), "a tab indents this line; YAML needs spaces");
        }
        // The parser finds out only on a later line that a key had no space after it.
        let mut lines = self.text.lines().zip(1..=line);
        if let Some(place) = lines.find_map(|(text, line)| {
            Some((line, text[..text.find(":\u{a0}")?].chars().count() + 2))
        }) {
            return self.error_at(place, "this is a no-break space; YAML needs a plain one");
        }
        let cause = error.to_string().replacen(&format!(" at line {line} column {column}"), "", 1);
        self.error_at((line, column), &format!("not valid YAML: {cause}"))
    }
}

#[derive(Default)]
struct Walk {
    visited: usize,
    text_bytes: usize,
    is_scalar: Vec<bool>,
    stop_at: Option<usize>,
    problem: Option<Problem>,
}

impl Walk {
    fn documents(&mut self, text: &str) -> Result<Vec<Node>, serde_yaml::Error> {
        serde_yaml::Deserializer::from_str(text)
            .map(|document| self.deserialize(document))
            .collect()
    }

    fn fail<E: de::Error>(&mut self, at: usize, message: String) -> E {
        self.problem = Some(Problem { at, message });
        E::custom("stopped")
    }

    fn scalar<E: de::Error>(&mut self, text: &str) -> Result<Kind, E> {
        let at = self.visited - 1;
        self.is_scalar[at] = true;
        self.text_bytes += text.len();
        if self.text_bytes > MAX_TEXT_BYTES {
            return Err(self.fail(at, "aliases expand beyond the limit of 16 MiB".into()));
        }
        Ok(Kind::Text(text.to_owned()))
    }
}

impl<'de> DeserializeSeed<'de> for &mut Walk {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        let at = self.visited;
        if self.stop_at == Some(at) {
            return deserializer.deserialize_any(Refuse);
        }
        if at == MAX_VALUES {
            return Err(self.fail(at, too_many_values()));
        }
        self.visited += 1;
        if self.is_scalar.len() == at {
            self.is_scalar.push(false);
        }
        let kind = if self.is_scalar[at] {
            deserializer.deserialize_str(self)?
        } else {
            deserializer.deserialize_any(self)?
        };
        Ok(Node { at, kind })
    }
}

pub fn too_many_values() -> String {
    format!("with aliases and ranges expanded, the file exceeds the limit of {MAX_VALUES} values")
}

macro_rules! visit_as_scalar {
    ($($method:ident($type:ty)),+) => {$(
        fn $method<E: de::Error>(self, _: $type) -> Result<Kind, E> {
            self.scalar("")
        }
    )+};
}

impl<'de> Visitor<'de> for &mut Walk {
    type Value = Kind;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value, a list or a mapping")
    }

    visit_as_scalar!(visit_bool(bool), visit_f64(f64), visit_i64(i64), visit_u64(u64));
    visit_as_scalar!(visit_i128(i128), visit_u128(u128));

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Kind, E> {
        self.scalar(text)
    }

    fn visit_unit<E>(self) -> Result<Kind, E> {
        Ok(Kind::Empty)
    }

    fn visit_none<E>(self) -> Result<Kind, E> {
        Ok(Kind::Empty)
    }

    fn visit_enum<A: de::EnumAccess<'de>>(self, _: A) -> Result<Kind, A::Error> {
        Err(self.fail(self.visited - 1, "`!` starts a YAML tag; quote the value".into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Kind, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(&mut *self)? {
            items.push(item);
        }
        Ok(Kind::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Kind, A::Error> {
        let written_in = self.visited - 1;
        let (mut entries, mut merged) = (Vec::new(), None);
        while let Some(key) = map.next_key_seed(&mut *self)? {
            let value = map.next_value_seed(&mut *self)?;
            if !matches!(&key.kind, Kind::Text(text) if text == "<<") {
                entries.push(Entry { key, value, written_in });
            } else if merged.replace(value).is_some() {
                return Err(self.fail(key.at, "duplicate key `<<`; write `<<: [*a, *b]`".into()));
            }
        }
        let merged = match merged {
            Some(Node { kind: Kind::List(nodes), .. }) => nodes,
            other => other.into_iter().collect(),
        };
        for node in merged {
            match node.kind {
                Kind::Map(more) => entries.extend(more),
                _ => return Err(self.fail(node.at, "`<<` merges only mappings".into())),
            }
        }
        Ok(Kind::Map(entries))
    }
}

/// Accepts nothing, which makes the parser say where it is.
struct Refuse;

impl Visitor<'_> for Refuse {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("nothing")
    }
}
