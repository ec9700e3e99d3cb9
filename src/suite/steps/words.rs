//! The words of steps, their keys, and the values that those take.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::status::{ERROR_NAMES, Status};
use crate::model::{
    Collective, MAX_RANKS, Manner, Named, Peer, RankSet, fold, named_enum, nearest, unknown_word,
};
use crate::suite::number::duration_with_unit;
use crate::suite::tree::{Kind, Node, Problem};
use crate::suite::values::{number_in, unknown};

pub const DEFAULT_STREAM: &str = "default";
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

named_enum! {
    /// Besides the names of the collectives.
    pub enum Verb: "step" {
        Send = "send",
        Recv = "recv",
        Put = "put",
        Signal = "signal",
        Wait = "wait",
        Group = "group",
        Fill = "fill",
        Check = "check",
        Copy = "copy",
        Delay = "delay",
        Sleep = "sleep",
        After = "after",
        Sync = "sync",
        Capture = "capture",
        Launch = "launch",
        EndGraph = "end_graph",
        Register = "register",
        Deregister = "deregister",
        NewStream = "new_stream",
        EndStream = "end_stream",
        Init = "init",
        Split = "split",
        Shrink = "shrink",
        Grow = "grow",
        Suspend = "suspend",
        Resume = "resume",
        Revoke = "revoke",
        Destroy = "destroy",
        Abort = "abort",
    }
}

impl Verb {
    /// Whether it is a call with a peer.
    pub fn is_call(self) -> bool {
        matches!(self, Self::Send | Self::Recv | Self::Put | Self::Signal | Self::Wait)
    }
}

named_enum! {
    /// The value of `thread` and of `device`.
    pub enum Whose: "value" {
        Own = "own",
        Other = "other",
    }
}

named_enum! {
    pub enum Field: "key" {
        From = "from",
        To = "to",
        Count = "count",
        Counts = "counts",
        Op = "op",
        Root = "root",
        Peer = "peer",
        Shape = "shape",
        Zeros = "zeros",
        Inexact = "inexact",
        Edges = "edges",
        NullUnused = "null_unused",
        Bias = "bias",
        Scalar = "scalar",
        Comm = "comm",
        Stream = "stream",
        Ranks = "ranks" | "rank",
        BadArgument = "bad_argument",
        Expect = "expect",
        Id = "id",
        Buffer = "buffer",
        Time = "time",
        Leader = "leader",
        As = "as",
        Graph = "graph",
        Steps = "steps",
        Calls = "calls",
        Colors = "colors" | "colours",
        Keys = "keys",
        Datatype = "datatype",
        Memory = "memory",
        Skew = "skew",
        AtEnd = "at_end",
        Lost = "lost",
        Thread = "thread",
        Device = "device",
        Config = "config",
        Ids = "ids",
        All = "all",
        Without = "without",
        With = "with",
        Abort = "abort",
    }
}

#[derive(Clone, Copy)]
pub enum Word {
    Collective(Collective),
    Verb(Verb),
}

/// A step's word, and what follows it.
pub fn word_and_value(step: &Node) -> Result<(Word, Option<&Node>), Problem> {
    let (word, value) = match &step.kind {
        Kind::Map(entries) if let [entry] = &entries[..] => (&entry.key, Some(&entry.value)),
        Kind::Map(entries) if let Some(second) = entries.get(1) => {
            return Err(second.key.problem("a step has one word, as in `fill: a`; start the next with `- `, and put a step's own keys in braces"));
        }
        _ => (step, None),
    };
    let read = |text: &str| {
        let verb = Verb::named(text).map(Word::Verb);
        verb.or_else(|| Collective::named(text).map(Word::Collective)).ok_or_else(|| {
            let collectives = Collective::ALL.iter().map(|it| it.name());
            unknown(
                "step",
                text,
                &Vec::from_iter(collectives.chain(Verb::ALL.iter().map(|it| it.name()))),
            )
        })
    };
    Ok((word.read(read)?, value.filter(|value| !matches!(value.kind, Kind::Empty))))
}

/// The keys of one step or buffer.
pub struct Keys<'a> {
    owner: &'a Node,
    values: BTreeMap<Field, &'a Node>,
}

impl<'a> Keys<'a> {
    /// A value that is no mapping stands for the first key allowed.
    pub fn new(
        owner: &'a Node,
        value: Option<&'a Node>,
        allowed: &[Field],
    ) -> Result<Self, Problem> {
        let valid = || Vec::from_iter(allowed.iter().map(|field| field.name()));
        let field = |text: &str| match Field::from_name(text) {
            Ok(field) if allowed.contains(&field) => Ok(Some(field)),
            Ok(_) => Err(format!("`{text}` does not belong here (valid: {})", valid().join(", "))),
            Err(_) => Err(unknown_word("key", text, nearest(text, valid()), &valid())),
        };
        let values = match (value, allowed.first()) {
            (None, _) => BTreeMap::new(),
            (Some(value), None) => return Err(value.problem("this step takes no value")),
            (Some(value @ Node { kind: Kind::Map(_), .. }), _) => value.mapping(field)?,
            (Some(value), Some(&main)) => [(main, value)].into(),
        };
        Ok(Self { owner, values })
    }

    pub fn get(&self, field: Field) -> Option<&'a Node> {
        self.values.get(&field).copied()
    }

    pub fn required(&self, field: Field) -> Result<&'a Node, Problem> {
        self.get(field).ok_or_else(|| self.owner.problem(format!("`{field}` is missing")))
    }

    pub fn read<T>(
        &self,
        field: Field,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, Problem> {
        self.get(field).map(|node| node.read(parse)).transpose()
    }

    pub fn ranks(&self, ranks: u32) -> Result<RankSet, Problem> {
        let Some(node) = self.get(Field::Ranks) else { return Ok(RankSet::All) };
        let is_all = node.text().is_ok_and(|text| fold(text) == "all");
        Ok(if is_all { RankSet::All } else { RankSet::Only(rank_list(node, ranks)?) })
    }

    pub fn manner(&self) -> Result<Manner, Problem> {
        let is_other = |field| Ok(self.read(field, Whose::from_name)? == Some(Whose::Other));
        Ok(Manner {
            other_thread: is_other(Field::Thread)?,
            other_device: is_other(Field::Device)?,
        })
    }
}

/// In ascending order.
pub fn rank_list(node: &Node, ranks: u32) -> Result<Vec<u32>, Problem> {
    let mut named = node.read_list(|text| ranks_in(text, ranks))?;
    named.sort_unstable();
    Ok(named)
}

fn ranks_in(text: &str, ranks: u32) -> Result<Vec<u32>, String> {
    Ok(match (fold(text).as_str(), text.split_once('-')) {
        ("all", _) => (0..ranks).collect(),
        ("even", _) => (0..ranks).step_by(2).collect(),
        ("odd", _) => (1..ranks).step_by(2).collect(),
        ("first" | "last", _) => vec![rank(text, ranks)?],
        (word, _) if word.starts_with(char::is_alphabetic) => {
            return Err(unknown(
                "set of ranks",
                text,
                &["all", "even", "odd", "first", "last", "a number", "0-3"],
            ));
        }
        (_, Some((first, last))) if !first.is_empty() => {
            (rank(first.trim(), ranks)?..=rank(last.trim(), ranks)?).collect()
        }
        _ => vec![rank(text, ranks)?],
    })
}

pub fn rank(text: &str, ranks: u32) -> Result<u32, String> {
    match fold(text).as_str() {
        "first" => Ok(0),
        "last" => Ok(ranks.saturating_sub(1)),
        word if word.starts_with(char::is_alphabetic) => {
            Err(unknown("rank", text, &["first", "last", "a number"]))
        }
        _ => number_in(text, 0..=MAX_RANKS),
    }
}

pub fn peer(text: &str, ranks: u32) -> Result<Peer, String> {
    let relative = ["previous", "self", "next"];
    match relative.iter().position(|&word| word == fold(text)) {
        Some(position) => Ok(Peer::Ahead(position as i32 - 1)),
        None => rank(text, ranks).map(Peer::Rank).map_err(|_| {
            unknown("peer", text, &[&relative[..], &["first", "last", "a number"]].concat())
        }),
    }
}

pub fn pause(text: &str) -> Result<Duration, String> {
    let time = Some(duration_with_unit(text)?).filter(|&time| time <= LONGEST_PAUSE);
    time.ok_or_else(|| format!("`{text}` is above the limit of {LONGEST_PAUSE:?}"))
}

pub fn error(text: &str) -> Result<Vec<Status>, String> {
    let word = fold(text);
    let is_it = |(name, code): &&(&str, Status)| {
        fold(name) == word.trim_start_matches("nccl") || code.to_string() == text
    };
    let code = ERROR_NAMES.iter().find(is_it).map(|&(_, code)| vec![code]);
    code.ok_or_else(|| unknown("error", text, &ERROR_NAMES.map(|(name, _)| name)))
}

pub fn name(text: &str) -> Result<String, String> {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if text == DEFAULT_STREAM {
        return Err(format!("`{text}` stands for the default stream, and can name nothing else"));
    }
    match is_plain && text.len() <= 64 && text.starts_with(|c: char| !c.is_ascii_digit()) {
        true => Ok(text.to_owned()),
        false => Err(format!(
            "`{text}` is no name: use up to 64 letters, digits and `_`, and no digit first"
        )),
    }
}
