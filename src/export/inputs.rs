//! What the fills hold, as C functions. Integers are random bits, so that they wrap and have both
//! signs. Floats are whole numbers, so small that no order of reduction rounds unless it is meant to.

use super::lines::{Line, merged};
use super::subject::Subject;
use super::text::{braced, listed};
use crate::model::{Action, Call, Datatype, Named, Op};
use crate::program::{Purpose, Reduction};

pub fn c_type(datatype: Datatype) -> String {
    match datatype.name().split_at(1) {
        _ if datatype.is_float() => "double".to_owned(),
        ("u", bits) => format!("uint{bits}_t"),
        (_, bits) => format!("int{bits}_t"),
    }
}

/// A value as the bits that memory holds.
pub fn encoded(datatype: Datatype, value: Line) -> Line {
    if datatype.is_float() { Line::call(datatype.name(), [value]) } else { value }
}

fn largest_scalar(datatype: Datatype) -> u64 {
    1 << datatype.precision().map_or(6, |bits| (bits / 3).min(6))
}

/// It follows from how many such calls the rank has made, on which all ranks of a team agree.
pub fn host_scalar(subject: &Subject, index: usize, rank: u32, own: u32) -> Line {
    let (earlier, call) = (&subject.program.calls[..index], &subject.program.calls[index]);
    let is_alike = |it: &&Call| {
        (it.op, it.comm) == (call.op, call.comm) && it.is_matched() && it.on.contains(rank)
    };
    let number = earlier.iter().filter(is_alike).count() + call.comm + own as usize;
    Line::new(format!("scalar(@, {})", largest_scalar(call.datatype)), [number as i64])
}

/// How a float reduction rounds, if it does.
pub struct Rounding {
    /// The inputs that are not zero: so few that a missing one shows.
    active: u64,
    /// By how many units in the last place the result may be off.
    pub units: u64,
}

impl Rounding {
    pub fn of(call: &Call, terms: u64) -> Option<Self> {
        let (precision, is_average) = (call.datatype.precision()?, call.op == Op::Avg);
        if call.edges || !(call.inexact || (is_average && !terms.is_power_of_two())) {
            return None;
        }
        let active = terms.min((1u64 << (precision / 2) >> 2).max(3));
        let roundings = if is_average { active + 2 } else { active };
        let units = match active {
            _ if is_average && call.datatype.is_fp8() => u64::from(terms > 64),
            ..=3 if !is_average => active.saturating_sub(2),
            _ => roundings + 1,
        };
        // The model works in doubles, and so rounds as much as the library.
        Some(Self { active, units: units * if call.datatype == Datatype::F64 { 2 } else { 1 } })
    }
}

pub fn terms_of(reduction: &Reduction) -> u64 {
    (reduction.team.len() + reduction.biases.len().min(1)) as u64
}

pub struct Fill<'a> {
    subject: &'a Subject<'a>,
    step: usize,
    id: u32,
    datatype: Datatype,
}

impl<'a> Fill<'a> {
    pub fn at(subject: &'a Subject, step: usize) -> Option<Self> {
        let Action::Fill { id, view, .. } = subject.program.steps[step].action else { return None };
        Some(Self { subject, step, id, datatype: subject.program.buffers[view.buffer].datatype })
    }

    fn purposes(&self) -> impl Iterator<Item = Purpose> {
        (0..self.subject.layout.ranks).map(|it| self.subject.flow().recipes.purpose(self.step, it))
    }

    pub fn name(&self) -> String {
        format!("input{}", self.step)
    }

    pub fn value(&self, rank: u32, shift: i64) -> Line {
        Line::new(format!("{}(@, i + @)", self.name()), [rank.into(), shift])
    }

    /// Data that is only moved is random bits.
    pub fn bits(&self, rank: u32, shift: i64) -> Line {
        match self.purposes().all(|purpose| purpose == Purpose::Moved) {
            true => Line::new(format!("noise({}, @, i + @)", self.id), [rank.into(), shift]),
            false => encoded(self.datatype, self.value(rank, shift)),
        }
    }

    pub fn definition(&self) -> Vec<String> {
        let purposes = Vec::from_iter(self.purposes());
        let mut lines = merged(self.subject.layout.ranks, |it| self.body(purposes[it as usize]));
        let head = format!("static {} {}(int r, long i)", c_type(self.datatype), self.name());
        if !super::text::words(&lines.concat()).contains(&"r") {
            lines.insert(0, "(void)r;".to_owned());
        }
        match &lines[..] {
            [only] => return vec![format!("{head} {{ {only} }}")],
            [first, ..] if first.starts_with("if") => lines.push("return 0;".to_owned()),
            _ => {}
        }
        braced(&head, lines)
    }

    fn body(&self, purpose: Purpose) -> Vec<Line> {
        let (recipes, calls) = (&self.subject.flow().recipes, &self.subject.program.calls);
        let giving = |value: String| vec![Line::plain(format!("return {value};"))];
        let own_bits = format!("noise({}, r, i)", self.id);
        let (reduction, position, bits) = match purpose {
            Purpose::Input(number, own) => (&recipes.reductions[number], own as usize, own_bits),
            Purpose::Bias(number) => {
                let reduction = &recipes.reductions[number];
                (reduction, reduction.team.len(), format!("noise({}, -1, i)", self.id))
            }
            Purpose::Scalar(..) => return giving(self.device_scalar()),
            Purpose::Moved | Purpose::Folded => return giving(self.folded(&own_bits)),
        };
        let (call, terms) = (&calls[reduction.call], terms_of(reduction));
        let Some(precision) = self.datatype.precision() else {
            return giving(if call.op == Op::Prod { format!("{bits} | 1") } else { bits });
        };
        let (common, mut lines) = (format!("noise({}, -2, i)", self.id), Vec::new());
        let value = if call.edges {
            lines.push(Line::plain(edge_pairs(call, terms)));
            let others = match call.op {
                Op::Min | Op::Max => "pair[1]",
                Op::Prod => "-1.0",
                _ => "-0.0",
            };
            let kind = format!("{common} % (sizeof pairs / sizeof *pairs)");
            lines.push(Line::plain(format!("const double *pair = pairs[{kind}];")));
            format!("turn < 2 ? pair[turn] : {others}")
        } else {
            float_input(call, terms, 1 << precision, &bits, &common)
        };
        if value.contains("turn") {
            lines.push(Line::new(format!("long turn = (i + @) % {terms};"), [position as i64]));
        }
        [lines, giving(value)].concat()
    }

    /// It differs from the host's scalars, and from those of the fills before it.
    fn device_scalar(&self) -> String {
        let on_host = self.subject.program.calls().filter(|it| it.op == Op::PreMulHost).count();
        let earlier = (0..self.step).filter_map(|step| Fill::at(self.subject, step));
        let is_scalar = |fill: &Fill| fill.purposes().any(|it| matches!(it, Purpose::Scalar(..)));
        let (number, most) =
            (on_host + earlier.filter(is_scalar).count(), largest_scalar(self.datatype));
        format!("scalar({number} + r + i + repetition, {most})")
    }

    fn folded(&self, bits: &str) -> String {
        let recipes = &self.subject.flow().recipes;
        let place = Datatype::ALL.iter().position(|&it| it == self.datatype).unwrap_or(0);
        let most = 1u64 << recipes.magnitudes.get(place).unwrap_or(&1);
        match (self.datatype.is_float(), recipes.folds_products) {
            (true, true) => format!("positive({bits}, {most})"),
            (true, false) => format!("whole({bits}, {most})"),
            (false, true) => format!("{bits} | 1"),
            (false, false) => bits.to_owned(),
        }
    }
}

/// Whole numbers up to `exact` fit the type. `common` is the same on all ranks, and `turn` is not.
fn float_input(call: &Call, terms: u64, exact: u64, bits: &str, common: &str) -> String {
    let among = |active: u64, value: String| match active < terms {
        true => format!("turn < {active} ? {value} : 0"),
        false => value,
    };
    let sign = format!("whole({common}, 1)");
    match (call.op, Rounding::of(call, terms)) {
        // Then only 1/n rounds.
        (Op::Avg, Some(_)) if call.datatype.is_fp8() => {
            among(3, format!("(turn < 2 ? 1 : -1) * {sign}"))
        }
        (_, Some(Rounding { active, .. })) => {
            among(active, format!("{sign} * ({0} + positive({bits}, {0}))", exact / 2))
        }
        (Op::Min | Op::Max, _) => format!("whole({bits}, {exact})"),
        (Op::Prod, _) => format!("whole({bits}, turn == 0 ? {exact} : turn < 3 ? 2 : 1)"),
        (op, _) => {
            let room = exact / if op.is_premul() { largest_scalar(call.datatype) } else { 1 };
            let active = terms.min(room);
            among(active, format!("whole({bits}, {})", room / active))
        }
    }
}

/// Pairs that give signed zeros, subnormals, infinities and NaN in any order. The libraries
/// disagree on infinities in fp8, and on NaN and on ties of zeros in a min or a max.
fn edge_pairs(call: &Call, terms: u64) -> String {
    let highest = match call.datatype {
        Datatype::E4M3 => 7,
        Datatype::E5M2 | Datatype::F16 => 15,
        Datatype::F64 => 1023,
        _ => 127,
    };
    let mantissa = call.datatype.precision().unwrap_or(1) as i32 - 1;
    let (finite, infinite) = match call.op {
        Op::Min | Op::Max => (
            "0.0 -T, -0.0 T, 0.0 T, -0.0 -T, T 3*T, -T -3*T, T -L, -0.0 1",
            "INFINITY H, T -INFINITY, INFINITY INFINITY, -INFINITY -INFINITY",
        ),
        Op::Prod => {
            ("0.0 -1, -0.0 -1, T -T, 3*T 2, -L 0.5, NAN 1", "INFINITY -1, INFINITY 0.0, H -H")
        }
        Op::Avg => (
            "-0.0 -0.0, 0.0 -0.0, R*T 0.0, -3*R*T -0.0, NAN 1",
            "INFINITY 1, INFINITY -INFINITY, -INFINITY -INFINITY",
        ),
        _ => (
            "-0.0 -0.0, T -T, T 2*T, -3*T T, L -T, NAN 1",
            "INFINITY 1, INFINITY -INFINITY, H H, -H -H",
        ),
    };
    let factor = |word: &str| {
        let (sign, name) = word.split_at(usize::from(word.starts_with('-')));
        match name {
            "T" => format!("{sign}0x1p{}", 1 - highest - mantissa),
            "L" => format!("{sign}0x1p{}", 1 - highest),
            "H" => format!("{sign}0x1p{highest}"),
            "R" => format!("{sign}{terms}"),
            _ => word.to_owned(),
        }
    };
    let value = |product: &str| Vec::from_iter(product.split('*').map(factor)).join(" * ");
    let pairs = finite.split(", ").chain(infinite.split(", ").filter(|_| !call.datatype.is_fp8()));
    let pairs = listed(pairs.map(|pair| format!("{{{}}}", listed(pair.split(' ').map(value)))));
    format!("static const double pairs[][2] = {{{pairs}}};")
}
