//! Mappings read by key.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::LazyLock;

use super::Key;
use super::tree::{Entry, Kind, Node, Problem};
use crate::model::{Named, fold, nearest, unknown_word};

impl Key {
    fn spellings(self) -> impl Iterator<Item = &'static str> {
        std::iter::once(self.name()).chain(self.aliases().iter().copied())
    }

    /// `steps` and `step` are two keys, which never stand in the same mapping.
    fn find(text: &str, allowed: &[Self]) -> Option<Self> {
        fn singular(text: &str) -> String {
            let text = fold(text);
            text.strip_suffix('s').unwrap_or(&text).to_owned()
        }
        static KEYS: LazyLock<HashMap<String, Key>> = LazyLock::new(|| {
            let spellings = |&key: &Key| key.spellings().map(move |word| (singular(word), key));
            Key::ALL.iter().flat_map(spellings).collect()
        });
        let is_steps = |key| key == Self::Step && !allowed.contains(&key);
        KEYS.get(&singular(text)).map(|&key| if is_steps(key) { Self::Steps } else { key })
    }
}

pub type Fields<'a> = BTreeMap<Key, &'a Node>;

impl Node {
    pub fn text(&self) -> Result<&str, Problem> {
        match &self.kind {
            Kind::Text(text) => Ok(text),
            _ => Err(self.mismatch("a single value")),
        }
    }

    /// The items of a list that is not empty. Anything else is a list of one.
    pub fn items(&self) -> Result<&[Node], Problem> {
        match &self.kind {
            Kind::List(items) if items.is_empty() => {
                Err(self.problem("the list is empty, so nothing would run"))
            }
            Kind::List(items) => Ok(items),
            _ => Ok(std::slice::from_ref(self)),
        }
    }

    /// Like [`Self::items`], with lists inside the list spliced in, as aliases need.
    pub fn leaves(&self) -> Result<Vec<&Node>, Problem> {
        let mut leaves = Vec::new();
        for item in self.items()? {
            match item.kind {
                Kind::List(_) => leaves.extend(item.leaves()?),
                _ => leaves.push(item),
            }
        }
        Ok(leaves)
    }

    /// A mapping by the names that `name` gives its keys. Keys with no name are left out.
    pub fn mapping<'a, K: Ord + Clone>(
        &'a self,
        name: impl Fn(&'a str) -> Result<Option<K>, String>,
    ) -> Result<BTreeMap<K, &'a Node>, Problem> {
        let Kind::Map(entries) = &self.kind else {
            return Err(self.mismatch("a mapping of `key: value`"));
        };
        let (mut values, mut written) = (BTreeMap::new(), BTreeSet::new());
        for Entry { key, value, written_in } in entries {
            let text = key.text()?;
            let Some(name) = name(text).map_err(|message| key.problem(message))? else { continue };
            if !written.insert((name.clone(), written_in)) {
                return Err(key.problem(format!("duplicate key `{text}`")));
            }
            if matches!(value.kind, Kind::Empty) {
                return Err(key.problem(format!("`{text}` has no value")));
            }
            values.entry(name).or_insert(value);
        }
        Ok(values)
    }

    pub fn fields(&self, allowed: &[Key]) -> Result<Fields<'_>, Problem> {
        self.mapping(|text| key_among(text, allowed).map(Some))
    }

    fn mismatch(&self, expected: &str) -> Problem {
        let found = match &self.kind {
            Kind::Empty => "nothing".into(),
            Kind::Text(text) => format!("`{text}`"),
            Kind::List(_) => "a list".into(),
            Kind::Map(_) => "a mapping".into(),
        };
        self.problem(format!("expected {expected}, found {found}"))
    }
}

pub fn key_among(text: &str, allowed: &[Key]) -> Result<Key, String> {
    let valid = || allowed.iter().map(|key| key.name()).collect::<Vec<_>>();
    match Key::find(text, allowed) {
        Some(key) if allowed.contains(&key) => Ok(key),
        Some(_) => Err(format!("`{text}` does not belong here (valid: {})", valid().join(", "))),
        None => {
            let near = nearest(text, allowed.iter().flat_map(|key| key.spellings()));
            Err(unknown_word(
                "key",
                text,
                near.and_then(|it| Key::find(it, allowed)).map(Key::name),
                &valid(),
            ))
        }
    }
}
