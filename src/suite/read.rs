//! From the tree of a file to suites and tests.

mod programs;

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

pub(super) use self::programs::Combine;
use super::fields::{Fields, key_among};
use super::keys::Mapping;
use super::tree::{Kind, MAX_VALUES, Node, Problem, Source, too_many_values};
use super::values::{distinct, flag, flags, mode_and_ranks, number_in, rank_count, words};
use super::{
    DISABLED, Job, Key, Layouts, MscclSource, Place, Suite, SuiteError, Sweep, Test, parse_number,
    text, tokens,
};
use crate::model::{
    BLOCKING_VARIABLE, Check, Init, MAX_RANKS, Mode, Named, REFERENCE_FP8_VARIABLE, Requirements,
    named_enum,
};

const MAX_NAME_BYTES: usize = 200;
const MAX_SWEEPS: usize = 10_000;

named_enum! {
    pub enum CheckName: "check" {
        StackSize = "stack_size",
        Registration = "registration",
        NullQueries = "null_queries",
    }
}

/// The suites in a file's bytes. `origin` names the file in errors.
pub fn parse(origin: &str, bytes: &[u8]) -> Result<Vec<Suite>, SuiteError> {
    read(origin, bytes, |reader, documents| {
        let suites = documents.iter().map(|node| reader.suite(node));
        let mut suites = suites.collect::<Result<Vec<_>, _>>()?;
        suites[0].warnings = std::mem::take(&mut reader.warnings);
        Ok(suites)
    })
}

/// A suite of one test, `Inline.Case`, from that test's keys without a name.
pub fn inline(text: &str) -> Result<Suite, SuiteError> {
    read("--case", text.as_bytes(), |reader, documents| {
        if let Some(second) = documents.get(1) {
            return Err(second.problem("expected one test, found a second document"));
        }
        let node = &documents[0];
        let fields = node.fields(Key::span(Key::Collective, Key::Description))?;
        let sweeps = vec![reader.sweep(node, None, &overlay(&Fields::new(), fields)?)?];
        let test = Test { name: "Inline.Case".into(), place: reader.place(node), sweeps };
        Ok(Suite {
            built_in: false,
            tests: vec![test],
            warnings: std::mem::take(&mut reader.warnings),
        })
    })
}

/// A suite of one test, `Suite.Name`, that runs the function registered under that name.
pub fn function_test(name: &str) -> Result<Suite, SuiteError> {
    let origin = format!("test `{}`", name.escape_debug());
    let error = |message| SuiteError::Source { origin: origin.clone(), message };
    let (suite, test) =
        name.split_once('.').ok_or_else(|| error("expected a name like `Suite.Name`".into()))?;
    suite_name(suite).and(test_name(test)).map_err(error)?;
    let (layouts, requires) = Default::default();
    let sweeps = vec![Sweep { variant: None, layouts, requires, job: Job::Function }];
    let place = Place {
        source: Arc::new(Source { origin, text: String::new(), warnings: Vec::new() }),
        at: 0,
    };
    let tests = vec![Test { name: name.into(), place, sweeps }];
    Ok(Suite { built_in: false, tests, warnings: Vec::new() })
}

/// The documents that are not empty.
pub(super) fn documents(
    origin: &str,
    bytes: &[u8],
) -> Result<(Arc<Source>, Vec<Node>), SuiteError> {
    let text = text::decode(origin, bytes)?;
    let warnings = tokens::check(origin, &text)?;
    let source = Arc::new(Source { origin: origin.into(), text, warnings });
    let mut documents = source.documents()?;
    documents.retain(|node| !matches!(node.kind, Kind::Empty));
    Ok((source, documents))
}

/// Hands `build` the documents that are not empty, of which there is at least one.
fn read<T>(
    origin: &str,
    bytes: &[u8],
    build: impl FnOnce(&mut Reader, &[Node]) -> Result<T, Problem>,
) -> Result<T, SuiteError> {
    let (source, documents) = documents(origin, bytes)?;
    if documents.is_empty() {
        let message = "it is empty".into();
        return Err(SuiteError::At { origin: origin.into(), line: 1, column: 1, message });
    }
    let (values, sweeps, effort, names, msccl_files) = Default::default();
    let mut reader = Reader {
        source: source.clone(),
        warnings: source.warnings.clone(),
        values,
        sweeps,
        effort,
        names,
        msccl_files,
    };
    build(&mut reader, &documents).map_err(|problem| source.error(problem))
}

pub(super) struct Reader {
    source: Arc<Source>,
    warnings: Vec<String>,
    /// Ranges, defaults and variants multiply values as aliases do, so they are counted again.
    values: usize,
    sweeps: usize,
    effort: usize,
    names: HashMap<String, Place>,
    /// By the text that names them, so that many tests can share them.
    msccl_files: HashMap<String, Vec<MscclSource>>,
}

impl Reader {
    fn place(&self, node: &Node) -> Place {
        Place { source: self.source.clone(), at: node.at }
    }

    fn spend(&mut self, node: &Node, values: usize) -> Result<(), Problem> {
        self.values += values;
        if self.values > MAX_VALUES { Err(node.problem(too_many_values())) } else { Ok(()) }
    }

    fn suite(&mut self, node: &Node) -> Result<Suite, Problem> {
        let keys = Mapping::Suite.keys();
        let fields = node.mapping(|text| {
            let holds_anchors = ["x-", "X-", "."].iter().any(|prefix| text.starts_with(prefix));
            if holds_anchors { Ok(None) } else { key_among(text, &keys).map(Some) }
        })?;
        let name = required(node, &fields, Key::Suite)?.read(suite_name)?;
        let mut defaults = Fields::new();
        if let Some(node) = fields.get(&Key::Defaults) {
            defaults = overlay(&defaults, node.fields(&Mapping::Defaults.keys())?)?;
        }
        let tests = required(node, &fields, Key::Tests)?.items()?;
        let tests: Result<_, _> = tests.iter().map(|n| self.test(&name, n, &defaults)).collect();
        Ok(Suite { tests: tests?, built_in: false, warnings: Vec::new() })
    }

    fn test(&mut self, suite: &str, node: &Node, defaults: &Fields) -> Result<Test, Problem> {
        let fields = overlay(defaults, node.fields(&Mapping::Test.keys())?)?;
        let name_node = required(node, &fields, Key::Name)?;
        let name = name_node.read(test_name)?;
        let disabled = optional(&fields, Key::Disabled, flag)? == Some(true);
        let prefix = if disabled && !name.starts_with(DISABLED) { DISABLED } else { "" };
        let name = format!("{suite}.{prefix}{name}");
        let place = self.place(name_node);
        if let Some(first) = self.names.insert(name.clone(), place.clone()) {
            return Err(name_node.problem(format!("duplicate test `{name}`, first at {first}")));
        }
        let Some(variants) = fields.get(&Key::Variants) else {
            return Ok(Test { name, place, sweeps: vec![self.sweep(node, None, &fields)?] });
        };
        let (mut sweeps, mut labels) = (Vec::new(), HashSet::new());
        for variant in variants.items()? {
            let own = variant.fields(&Mapping::Variant.keys())?;
            let label_node = required(variant, &own, Key::Name)?;
            let label = label_node.read(test_name)?;
            if !labels.insert(label.clone()) {
                return Err(label_node.problem(format!("duplicate variant `{label}`")));
            }
            sweeps.push(self.sweep(variant, Some(label), &overlay(&fields, own)?)?);
        }
        Ok(Test { name, place, sweeps })
    }

    fn sweep(
        &mut self,
        node: &Node,
        variant: Option<String>,
        fields: &Fields,
    ) -> Result<Sweep, Problem> {
        self.sweeps += 1;
        if self.sweeps > MAX_SWEEPS {
            return Err(node.problem(format!("over the limit of {MAX_SWEEPS} tests and variants")));
        }
        for (_, value) in fields.range(..=Key::Requires) {
            self.spend(node, size(value))?;
        }
        let skip = optional(fields, Key::Skip, |reason| Ok(Job::Skip(reason.to_owned())))?;
        let job = match skip.or(optional(fields, Key::Check, check)?) {
            None if fields.contains_key(&Key::Steps) => Job::Steps(Arc::new(self.steps(fields)?)),
            None => Job::Programs(Arc::new(self.template(node, fields)?)),
            Some(job) => {
                let (own, end, lack) = match job {
                    Job::Check(_) => (Key::Check, Key::Ranks, "makes no calls"),
                    Job::StackSize => (Key::Check, Key::Requires, "runs no ranks"),
                    _ => (Key::Skip, Key::Requires, "runs nothing"),
                };
                if let Some((key, node)) = fields.range(..end).find(|(key, _)| **key != own) {
                    return Err(node.problem(format!("a `{own}` {lack}, so no `{key}`")));
                }
                job
            }
        };
        let requires = fields.get(&Key::Requires).map(|node| requirements(node)).transpose()?;
        let requires = Arc::new(requires.unwrap_or_default());
        let msccl = fields.get(&Key::Msccl).map(|node| self.msccl(node)).transpose()?;
        Ok(Sweep { variant, layouts: layouts(fields, msccl.unwrap_or_default())?, requires, job })
    }

    fn msccl(&mut self, node: &Node) -> Result<Vec<MscclSource>, Problem> {
        let folder = Path::new(&self.source.origin).parent().unwrap_or(Path::new(""));
        let (mut sources, mut by_name) = (Vec::new(), HashMap::new());
        for leaf in node.leaves()? {
            let named = match self.msccl_files.entry(leaf.text()?.to_owned()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(leaf.read(|it| MscclSource::all_in(it, folder))?),
            };
            for source in named {
                let name = source.name();
                match by_name.insert(name.clone(), source.clone()) {
                    None => sources.push(source.clone()),
                    Some(other) if other == *source => {}
                    Some(_) => {
                        let clash = format!("two files are called `{name}`");
                        return Err(node.problem(clash + ", so their cases would share ids"));
                    }
                }
            }
        }
        self.spend(node, sources.len()).map(|()| sources)
    }
}

fn check(text: &str) -> Result<Job, String> {
    Ok(match CheckName::from_name(text)? {
        CheckName::StackSize => Job::StackSize,
        CheckName::Registration => Job::Check(Check::Registration),
        CheckName::NullQueries => Job::Check(Check::NullQueries),
    })
}

fn size(node: &Node) -> usize {
    match &node.kind {
        Kind::Empty => 1,
        Kind::Text(text) => 1 + text.len() / 64,
        Kind::List(items) => items.iter().map(size).sum(),
        Kind::Map(entries) => entries.iter().map(|e| size(&e.key).max(size(&e.value))).sum(),
    }
}

/// `own` on top of `base`. Of two keys that say the same thing, the inner level's counts.
fn overlay<'a>(base: &Fields<'a>, own: Fields<'a>) -> Result<Fields<'a>, Problem> {
    let mut fields = base.clone();
    let rivals =
        [(Key::Groups, Key::Calls), (Key::Layouts, Key::Ranks), (Key::Layouts, Key::Modes)];
    for (one, other) in rivals {
        match (own.get(&one), own.get(&other)) {
            (Some(_), Some(node)) => {
                return Err(node.problem(format!("give `{one}` or `{other}`, not both")));
            }
            (Some(_), None) => drop(fields.remove(&other)),
            (None, Some(_)) if one == Key::Groups => drop(fields.remove(&one)),
            _ => {}
        }
    }
    fields.extend(own);
    Ok(fields)
}

fn required<'a>(node: &Node, fields: &Fields<'a>, key: Key) -> Result<&'a Node, Problem> {
    fields.get(&key).copied().ok_or_else(|| node.problem(format!("`{key}` is missing")))
}

fn optional<T>(
    fields: &Fields,
    key: Key,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<Option<T>, Problem> {
    fields.get(&key).map(|node| node.read(parse)).transpose()
}

fn list<T: Clone + Eq + std::hash::Hash>(
    fields: &Fields,
    key: Key,
    parse: impl Fn(&str) -> Result<Vec<T>, String>,
) -> Result<Option<Vec<T>>, Problem> {
    fields.get(&key).map(|node| node.read_list(parse)).transpose()
}

fn test_name(text: &str) -> Result<String, String> {
    if text.is_empty() || text.len() > MAX_NAME_BYTES {
        return Err(format!("a name has 1 to {MAX_NAME_BYTES} bytes"));
    }
    match text.chars().find(|&c| c == '/' || c.is_whitespace() || c.is_control()) {
        Some(c) => Err(format!("name `{text}` goes into case ids, which cannot hold {c:?}")),
        None => Ok(text.into()),
    }
}

fn suite_name(text: &str) -> Result<String, String> {
    if text.contains('.') {
        return Err(format!("suite name `{text}` cannot hold '.', which ends it in `Suite.Name`"));
    }
    test_name(text)
}

fn layouts(fields: &Fields, msccl: Vec<MscclSource>) -> Result<Layouts, Problem> {
    let modes = list(fields, Key::Modes, words)?;
    let ranks = list(fields, Key::Ranks, |text| Ok(vec![rank_count(text)?]))?;
    let pairs = list(fields, Key::Layouts, |text| Ok(vec![mode_and_ranks(text)?]))?;
    let inherited_whole = modes.is_none() && ranks.is_none();
    Ok(Layouts {
        modes: modes
            .or_else(|| Some(distinct(pairs.as_ref()?.iter().map(|pair| pair.0))))
            .or_else(|| (!msccl.is_empty()).then(|| Mode::ALL.to_vec())),
        msccl,
        ranks: ranks.or_else(|| Some(distinct(pairs.as_ref()?.iter().map(|pair| pair.1)))),
        pairs: pairs.filter(|_| inherited_whole),
        ranks_per_gpu: optional(fields, Key::RanksPerGpu, |text| number_in(text, 1..=MAX_RANKS))?
            .unwrap_or(1),
        blocking: list(fields, Key::Blocking, flags)?.unwrap_or(vec![true]),
        inits: list(fields, Key::Init, words)?.unwrap_or(vec![Init::PerRank]),
        env: fields.get(&Key::Env).map(|node| environment(node)).transpose()?.unwrap_or_default(),
        pinned: optional(fields, Key::Pinned, flag)?.unwrap_or(false),
    })
}

fn environment(node: &Node) -> Result<BTreeMap<String, Vec<String>>, Problem> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let variables = node.mapping(|name| match name {
        BLOCKING_VARIABLE => Err(format!("use the key `blocking` instead of `{name}`")),
        REFERENCE_FP8_VARIABLE => Err(format!("`{name}` can only be set for the whole run")),
        _ if !name.is_empty() && name.chars().all(is_plain) => Ok(Some(name)),
        _ => Err(format!("`{name}` is not a variable's name")),
    })?;
    let value = |leaf: &Node| match leaf.text()? {
        text if text.contains('\0') => Err(leaf.problem("a variable cannot hold a NUL")),
        text => Ok(text.to_owned()),
    };
    let variable = |(name, node): (&str, &Node)| {
        let values: Result<Vec<_>, _> = node.leaves()?.into_iter().map(value).collect();
        Ok((name.to_owned(), distinct(values?)))
    };
    variables.into_iter().map(variable).collect()
}

fn requirements(node: &Node) -> Result<Requirements, Problem> {
    let fields = node.fields(&Mapping::Requirements.keys())?;
    let prefixes = |key| list(&fields, key, |text| Ok(vec![text.to_ascii_lowercase()]));
    let at_least = |key| optional(&fields, key, |text| number_in(text, 0..=MAX_RANKS));
    Ok(Requirements {
        libraries: list(&fields, Key::Libraries, words)?.unwrap_or_default(),
        min_version: optional(&fields, Key::MinVersion, str::parse)?,
        architectures: prefixes(Key::Architectures)?.unwrap_or_default(),
        excluded_architectures: prefixes(Key::ExcludedArchitectures)?.unwrap_or_default(),
        min_gpus: at_least(Key::MinGpus)?.unwrap_or(0),
        max_gpus: at_least(Key::MaxGpus)?,
        min_ranks: at_least(Key::MinRanks)?.unwrap_or(0),
        min_memory: optional(&fields, Key::MinMemory, parse_number)?.unwrap_or(0),
        fp8: optional(&fields, Key::Fp8, Named::from_name)?,
    })
}
