//! XML in any of the three dialects to an [`Algorithm`].

use std::fmt;
use std::ops::RangeInclusive;

use roxmltree::{Document, Node};

use super::algorithm::*;
use super::markup::{self, Fault, Lines, MAX_BYTES};
use crate::model::{Collective, Named, byte_size, nearest, unknown_word};

const MAX_RANKS: i64 = 1024;
/// Executors keep offsets in 16 bits, so they could address no more.
const MAX_CHUNKS: i64 = 1 << 15;
const ANY_INT: RangeInclusive<i64> = i32::MIN as i64..=i32::MAX as i64;

pub(super) const COLLECTIVES: [(&str, Option<Collective>); 13] = [
    ("allreduce", Some(Collective::AllReduce)),
    ("allgather", Some(Collective::AllGather)),
    ("reducescatter", Some(Collective::ReduceScatter)),
    ("reduce_scatter", Some(Collective::ReduceScatter)),
    ("alltoall", Some(Collective::AllToAll)),
    ("reduce", Some(Collective::Reduce)),
    ("broadcast", Some(Collective::Broadcast)),
    ("gather", Some(Collective::Gather)),
    ("scatter", Some(Collective::Scatter)),
    ("send", Some(Collective::SendRecv)),
    ("recv", Some(Collective::SendRecv)),
    ("alltoallv", Some(Collective::AllToAllV)),
    ("custom", None),
];

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub struct ReadError {
    pub origin: String,
    pub line: Option<u32>,
    pub message: String,
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map_or(String::new(), |line| format!(":{line}"));
        write!(f, "{}{line}: {}", self.origin, self.message)
    }
}

/// Refuses what is no algorithm at all. Whether it is a sound one is for the checker to say.
pub fn read(origin: &str, bytes: &[u8]) -> Result<Algorithm, ReadError> {
    let error = |line, message| ReadError { origin: origin.to_owned(), line, message };
    if bytes.len() > MAX_BYTES {
        return Err(error(
            None,
            format!("the file is larger than {}", byte_size(MAX_BYTES as u64)),
        ));
    }
    parse(origin, bytes).map_err(|(line, message)| error(Some(line), message))
}

fn parse(origin: &str, bytes: &[u8]) -> Result<Algorithm, Fault> {
    let mut lines = Lines::new(bytes);
    let text = str::from_utf8(bytes)
        .map_err(|error| (lines.at(error.valid_up_to()), "the text is not UTF-8".to_owned()))?;
    let warnings = markup::scan(text)?;
    let document = Document::parse(text).map_err(|error| {
        (error.pos().row, format!("bad XML: {}", clip(&error.to_string(), 200)))
    })?;
    Reader { lines, warnings }.algorithm(origin, document.root_element())
}

fn clip(text: &str, length: usize) -> String {
    let cut = text.char_indices().nth(length);
    cut.map_or_else(|| text.to_owned(), |(end, _)| format!("{}...", &text[..end]))
}

struct Reader<'a> {
    lines: Lines<'a>,
    warnings: Vec<Warning>,
}

impl Reader<'_> {
    fn algorithm(mut self, origin: &str, node: Node) -> Result<Algorithm, Fault> {
        let algo = self.element(node);
        if !node.has_tag_name("algo") {
            let found = clip(node.tag_name().name(), 40);
            return Err((algo.line, format!("the first element must be <algo>, not <{found}>")));
        }
        let (word, collective) = algo.word("coll", &COLLECTIVES, |(word, _)| word)?;
        let ranks = algo.number("ngpus", 1..=MAX_RANKS)? as u32;
        let bytes = |name| Ok(algo.optional(name, 0..=i64::MAX)?.map(|bytes| bytes as u64));
        let mut algorithm = Algorithm {
            origin: origin.to_owned(),
            line: algo.line,
            name: node.attribute("name").map(|name| clip(name, 255)),
            collective_word: word.to_owned(),
            collective,
            protocol: algo.named("proto")?,
            ranks,
            chunks_per_loop: algo.number("nchunksperloop", 1..=MAX_CHUNKS)? as u32,
            channels: algo.number("nchannels", 0..=1024)? as u32,
            in_place: algo.number("inplace", ANY_INT)? != 0,
            out_of_place: algo.optional("outofplace", ANY_INT)?.map(|value| value != 0),
            min_bytes: bytes("minBytes")?,
            max_bytes: bytes("maxBytes")?,
            threads: algo.optional("nthreads", 0..=1 << 16)?.map(|threads| threads as u32),
            gpus: Vec::new(),
            warnings: Vec::new(),
        };
        for node in children(node, "gpu") {
            let gpu = self.gpu(node, ranks)?;
            if algorithm.gpus.iter().any(|other| other.rank == gpu.rank) {
                return Err((gpu.line, format!("a second <gpu> has the id {}", gpu.rank)));
            }
            algorithm.gpus.push(gpu);
        }
        algorithm.gpus.sort_by_key(|gpu| gpu.rank);
        algorithm.warnings = self.warnings;
        Ok(algorithm)
    }

    fn gpu(&mut self, node: Node, ranks: u32) -> Result<Gpu, Fault> {
        let gpu = self.element(node);
        let rank = gpu.number("id", 0..=i64::from(ranks) - 1)? as u32;
        let chunks = |name| gpu.number(name, 0..=MAX_CHUNKS).map(|chunks| chunks as u32);
        let (input_chunks, output_chunks, scratch_chunks) =
            (chunks("i_chunks")?, chunks("o_chunks")?, chunks("s_chunks")?);
        if let Some(copy) = children(node, "copy").next() {
            let message = "executors ignore <copy>: write a step of the type `cpy`".to_owned();
            let line = self.lines.at(copy.range().start);
            self.warnings.push(Warning { line, message, is_refused: false });
        }
        let blocks = children(node, "tb").map(|node| self.block(node, rank, ranks));
        let mut blocks = blocks.collect::<Result<Vec<_>, _>>()?;
        blocks.sort_by_key(|(id, _)| *id);
        for (expected, (id, block)) in (0..).zip(&blocks) {
            if *id != expected {
                let fault = if *id < expected { "comes twice" } else { "leaves a gap" };
                let message =
                    format!("the <tb> id {id} {fault}: rank {rank} needs {expected} next");
                return Err((block.line, message));
            }
        }
        let blocks = blocks.into_iter().map(|(_, block)| block).collect();
        Ok(Gpu { line: gpu.line, rank, input_chunks, output_chunks, scratch_chunks, blocks })
    }

    fn block(&mut self, node: Node, rank: u32, ranks: u32) -> Result<(i64, Block), Fault> {
        let tb = self.element(node);
        let peer = |name| match u32::try_from(tb.number(name, -1..=i64::from(ranks) - 1)?) {
            Ok(peer) if peer == rank => {
                Err((tb.line, format!("`{name}` is {rank}, the block's own rank")))
            }
            peer => Ok(peer.ok()),
        };
        let (id, send, recv) = (tb.number("id", 0..=1023)?, peer("send")?, peer("recv")?);
        let channel = tb.number("chan", 0..=1023)? as u32;
        let steps = children(node, "step").map(|node| self.step(node)).collect::<Result<_, _>>()?;
        Ok((id, Block { line: tb.line, send, recv, channel, steps }))
    }

    fn step(&mut self, node: Node) -> Result<Step, Fault> {
        let step = self.element(node);
        let location = |buffer, offset| -> Result<_, Fault> {
            let offset = step.number(offset, -1..=MAX_CHUNKS - 1)? as i32;
            Ok(Location { buffer: step.named(buffer)?, offset })
        };
        let kind = step.named("type")?;
        let count = match kind {
            StepKind::Nop => step.number("cnt", ANY_INT).map(|_| 0)?,
            _ => step.number("cnt", 0..=MAX_COUNT.into())? as u32,
        };
        let awaited_block = u32::try_from(step.number("depid", -1..=1023)?).ok();
        let awaited_step = step.number("deps", -1..=i16::MAX.into())? as i32;
        Ok(Step {
            line: step.line,
            label: step.number("s", 0..=i16::MAX.into())? as u32,
            kind,
            source: location("srcbuf", "srcoff")?,
            destination: location("dstbuf", "dstoff")?,
            count,
            dependence: awaited_block.map(|block| Dependence { block, step: awaited_step }),
            publishes: step.number("hasdep", 0..=1)? == 1,
        })
    }

    fn element<'a>(&mut self, node: Node<'a, 'a>) -> Element<'a> {
        Element { node, line: self.lines.at(node.range().start) }
    }
}

/// Like the executors, this passes over elements of other names, and knows no namespaces.
fn children<'a>(node: Node<'a, 'a>, name: &'a str) -> impl Iterator<Item = Node<'a, 'a>> {
    let has_prefix = |child: &Node| {
        let tag = &child.document().input_text()[child.range()];
        tag.chars().take_while(|&c| !c.is_whitespace() && c != '>').any(|c| c == ':')
    };
    node.children().filter(move |child| child.has_tag_name(name) && !has_prefix(child))
}

struct Element<'a> {
    node: Node<'a, 'a>,
    line: u32,
}

impl Element<'_> {
    fn find(&self, name: &str) -> Option<&str> {
        // The executors drop every attribute after the 16th.
        let mut attributes = self.node.attributes().take(16);
        let found = attributes.find(|found| found.name() == name && found.namespace().is_none());
        found.map(|attribute| attribute.value())
    }

    fn text(&self, name: &str) -> Result<&str, Fault> {
        self.find(name).ok_or_else(|| {
            let among = if self.node.has_attribute(name) { " among its first 16" } else { "" };
            let tag = self.node.tag_name().name();
            (self.line, format!("<{tag}> lacks the attribute `{name}`{among}"))
        })
    }

    fn number(&self, name: &str, range: RangeInclusive<i64>) -> Result<i64, Fault> {
        let text = self.text(name)?;
        c_integer(text).filter(|value| range.contains(value)).ok_or_else(|| {
            let (text, low, high) = (clip(text, 40), range.start(), range.end());
            let limits =
                if range == ANY_INT { String::new() } else { format!(" from {low} to {high}") };
            (self.line, format!("`{name}` must be a number{limits}, not `{text}`"))
        })
    }

    fn optional(&self, name: &str, range: RangeInclusive<i64>) -> Result<Option<i64>, Fault> {
        self.node.has_attribute(name).then(|| self.number(name, range)).transpose()
    }

    /// Only the exact spelling will do, as in the executors.
    fn word<T: Copy>(
        &self,
        name: &str,
        values: &[T],
        spelling: impl Fn(T) -> &'static str,
    ) -> Result<T, Fault> {
        let text = self.text(name)?;
        values.iter().copied().find(|&value| spelling(value) == text).ok_or_else(|| {
            let valid: Vec<_> = values.iter().map(|&value| spelling(value)).collect();
            let text = clip(text, 40);
            (self.line, unknown_word(name, &text, nearest(&text, valid.iter().copied()), &valid))
        })
    }

    fn named<T: Named>(&self, name: &str) -> Result<T, Fault> {
        self.word(name, T::ALL, T::name)
    }
}

/// C's `strtol` with base 0, except that junk is refused where C would make it 0.
fn c_integer(text: &str) -> Option<i64> {
    let text = text.trim_matches(' ');
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (digits, radix) = match digits.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&digits[2..], 16),
        [b'0', ..] => (digits, 8),
        _ => (digits, 10),
    };
    let value =
        i64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with(['-', '+']))?;
    Some(if text.starts_with('-') { -value } else { value })
}
