//! Turns what each rank does into one piece of C, in which `r` is the rank.
//!
//! Lines that differ only in their numbers become one line, or one loop.

use super::text::{block, listed};

/// C with an `@` for each of its numbers. ` + @` is left out where it would add nothing.
#[derive(Clone, Default, PartialEq)]
pub struct Line {
    text: String,
    numbers: Vec<i64>,
}

impl Line {
    pub fn new(text: impl Into<String>, numbers: impl IntoIterator<Item = i64>) -> Self {
        Self { text: text.into(), numbers: numbers.into_iter().collect() }
    }

    pub fn plain(text: impl Into<String>) -> Self {
        Self::new(text, [])
    }

    pub fn number(number: impl TryInto<i64>) -> Self {
        Self::new("@", [number.try_into().unwrap_or(i64::MAX)])
    }

    pub fn between(self, before: &str, after: &str) -> Self {
        Self { text: format!("{before}{}{after}", self.text), ..self }
    }

    pub fn list(parts: impl IntoIterator<Item = Self>) -> Self {
        Self::joined(parts, ", ")
    }

    pub fn joined(parts: impl IntoIterator<Item = Self>, joint: &str) -> Self {
        let (texts, numbers): (Vec<_>, Vec<_>) =
            parts.into_iter().map(|part| (part.text, part.numbers)).unzip();
        Self::new(texts.join(joint), numbers.concat())
    }

    pub fn call(function: &str, arguments: impl IntoIterator<Item = Self>) -> Self {
        Self::list(arguments).between(&format!("{function}("), ")")
    }

    /// The call as a statement, within one of the macros that judge its result.
    pub fn checked(self, by: &str) -> Self {
        self.between(&format!("{by}("), ");")
    }
}

pub fn merged(ranks: u32, mut lines_of: impl FnMut(u32) -> Vec<Line>) -> Vec<String> {
    let mut kinds = Vec::<Alike>::new();
    for rank in 0..ranks {
        let lines = lines_of(rank);
        let texts = |lines: &[Line]| Vec::from_iter(lines.iter().map(|it| it.text.clone()));
        match kinds.iter_mut().find(|kind| texts(&kind.0[0].1) == texts(&lines)) {
            Some(kind) => kind.0.push((rank, lines)),
            None => kinds.push(Alike(vec![(rank, lines)])),
        }
    }
    let written = |kind: &Alike| match kinds.len() {
        1 => kind.code(),
        _ => block(&format!("if ({})", kind.condition(ranks)), kind.code()),
    };
    kinds.iter().flat_map(written).collect()
}

/// For lines that do not depend on the rank.
pub fn rolled(lines: Vec<Line>) -> Vec<String> {
    Alike(vec![(0, lines)]).code()
}

/// Ranks whose lines have the same texts, in ascending order.
struct Alike(Vec<(u32, Vec<Line>)>);

impl Alike {
    fn condition(&self, ranks: u32) -> String {
        let has = |rank: &u32| self.0.iter().any(|(own, _)| own == rank);
        let (inside, outside): (Vec<_>, Vec<_>) = (0..ranks).partition(has);
        let (named, test, joint) = match outside.len() < inside.len() {
            true => (outside, "!=", " && "),
            false => (inside, "==", " || "),
        };
        Vec::from_iter(named.iter().map(|rank| format!("r {test} {rank}"))).join(joint)
    }

    fn code(&self) -> Vec<String> {
        let (mut code, mut at, count) = (Vec::new(), 0, self.0[0].1.len());
        while at < count {
            let strides = self.strides(at).filter(|it| it.iter().any(|&stride| stride != 0));
            let goes_on = |&next: &usize| strides.is_some() && self.strides(next) == strides;
            let length = 1 + (at..count).take_while(goes_on).count();
            let line = self.written(at, &strides.unwrap_or_default());
            code.push(match length {
                1 => line,
                _ => format!("for (long k = 0; k < {length}; k++) {line}"),
            });
            at += length;
        }
        code
    }

    /// By how much each number grows in the next line, if that is the same on every rank.
    fn strides(&self, at: usize) -> Option<Vec<i64>> {
        let of = |(_, lines): &(u32, Vec<Line>)| {
            let (own, next) = (&lines[at], lines.get(at + 1)?);
            let pairs = own.numbers.iter().zip(&next.numbers);
            (own.text == next.text).then(|| Vec::from_iter(pairs.map(|(own, next)| next - own)))
        };
        of(&self.0[0]).filter(|first| self.0.iter().all(|it| of(it).as_ref() == Some(first)))
    }

    fn written(&self, at: usize, strides: &[i64]) -> String {
        let mut parts = self.0[0].1[at].text.split('@');
        let mut line = parts.next().unwrap_or_default().to_owned();
        for (hole, after) in parts.enumerate() {
            let values = self.0.iter().map(|(rank, it)| (i64::from(*rank), it[at].numbers[hole]));
            let number = sum_of(&Vec::from_iter(values), strides.get(hole).copied().unwrap_or(0));
            match (line.strip_suffix(" + "), number.strip_prefix('-')) {
                (Some(start), _) if number == "0" => line = start.to_owned(),
                (Some(start), Some(rest)) => line = format!("{start} - {rest}"),
                _ => line += &number,
            }
            line += after;
        }
        line
    }
}

/// A number that has these values on these ranks, and grows by `stride` with `k`.
fn sum_of(values: &[(i64, i64)], stride: i64) -> String {
    let (first, start) = values[0];
    let slope = values.get(1).map_or(0, |(rank, value)| (value - start) / (rank - first));
    let times = |factor: i64, name: &str| match factor {
        0 => None,
        1 => Some(name.to_owned()),
        -1 => Some(format!("-{name}")),
        _ if factor.abs() < 1 << 20 => Some(format!("{factor} * {name}")),
        _ => Some(format!("{factor}L * {name}")),
    };
    let terms = if values.iter().all(|(rank, value)| start + slope * (rank - first) == *value) {
        let constant = start - slope * first;
        [times(slope, "r"), times(stride, "k"), (constant != 0).then(|| constant.to_string())]
    } else {
        let of = |rank| values.iter().find(|it| it.0 == rank).map_or(0, |it| it.1);
        let table = listed((0..=values[values.len() - 1].0).map(of));
        [Some(format!("BY_RANK({table})")), times(stride, "k"), None]
    };
    let sum = Vec::from_iter(terms.into_iter().flatten()).join(" + ").replace("+ -", "- ");
    if sum.is_empty() { "0".to_owned() } else { sum }
}
