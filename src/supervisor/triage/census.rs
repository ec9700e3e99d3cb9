//! Counts the cases of a run by their traits, which tells what sets the failing ones apart.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use crate::model::{
    Action, BufferRole, Call, Case, CommChange, Failure, Init, Making, Memory, Op, Program,
    StreamId, Symptom, WrongData, counted, set_of,
};

pub const SCALING: &str = "op avg or PreMulSum";
pub const BAD_ARGUMENT: &str = "a bad argument";

const WORDS: usize = 8;
const MOST_PROFILES: usize = 100_000;
const ROOTS_TOLD_APART: u32 = 16;

/// A set of the traits that a [`Census`] has numbered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Traits([u64; WORDS]);

impl Traits {
    pub fn shared_with(self, other: Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] & other.0[word]))
    }

    pub fn joined_with(self, other: Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] | other.0[word]))
    }

    pub fn are_all_in(self, other: Self) -> bool {
        self.shared_with(other) == self
    }

    pub fn len(self) -> u32 {
        self.0.iter().map(|word| word.count_ones()).sum()
    }

    /// Each as a set of its own.
    pub fn each(self) -> impl Iterator<Item = Self> {
        (0..64 * WORDS).map(Self::only).filter(move |one| one.are_all_in(self))
    }

    fn only(number: usize) -> Self {
        Self(std::array::from_fn(|word| u64::from(word == number / 64) << (number % 64)))
    }
}

/// A case, or the part of it that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Profile {
    pub traits: Traits,
    /// Of its largest call, from [`rough`].
    pub bytes: u64,
}

/// The three leading bits, as counts alone can be a million different values.
pub fn rough(bytes: u64) -> u64 {
    let dropped = bytes.checked_ilog2().unwrap_or(0).saturating_sub(2);
    bytes >> dropped << dropped
}

#[derive(Clone, Copy, Default)]
struct Count {
    executed: u64,
    passed: u64,
}

#[derive(Default)]
pub struct Census {
    numbers: HashMap<String, usize>,
    counts: HashMap<Profile, Count>,
    pub executed: u64,
    /// The cases that came when there was no room for their profiles.
    uncounted: u64,
}

impl Census {
    pub fn profile(&mut self, case: &Case) -> Profile {
        self.profile_of(case, &Vec::from_iter(case.program().into_iter().flat_map(Program::calls)))
    }

    pub fn profile_of(&mut self, case: &Case, calls: &[&Call]) -> Profile {
        let mut traits = Traits::default();
        for name in names(case, calls) {
            let next = self.numbers.len();
            if next < 64 * WORDS || self.numbers.contains_key(&name) {
                let number = *self.numbers.entry(name).or_insert(next);
                traits.0[number / 64] |= 1 << (number % 64);
            }
        }
        Profile { traits, bytes: rough(calls.iter().map(|call| bytes_of(call)).max().unwrap_or(0)) }
    }

    pub fn note(&mut self, case: &Case, has_passed: bool) {
        let profile = self.profile(case);
        if self.counts.len() < MOST_PROFILES || self.counts.contains_key(&profile) {
            let count = self.counts.entry(profile).or_default();
            count.executed += 1;
            count.passed += u64::from(has_passed);
            self.executed += 1;
        } else {
            self.uncounted += 1;
        }
    }

    /// Takes the cases that were counted as a sample of all.
    pub fn scaled(&self, cases: u64) -> u64 {
        cases + cases.saturating_mul(self.uncounted) / self.executed.max(1)
    }

    pub fn name(&self, one: Traits) -> &str {
        let found = self.numbers.iter().find(|(_, number)| Traits::only(**number) == one);
        found.map_or("", |(name, _)| name)
    }

    fn with(&self, traits: Traits) -> impl Iterator<Item = (&Profile, &Count)> {
        self.counts.iter().filter(move |(profile, _)| traits.are_all_in(profile.traits))
    }

    pub fn executed_with(&self, traits: Traits) -> u64 {
        self.with(traits).map(|(_, count)| count.executed).sum()
    }

    pub fn executed_within(&self, bytes: RangeInclusive<u64>) -> u64 {
        let bytes = rough(*bytes.start())..=*bytes.end();
        let within = self.counts.iter().filter(|(profile, _)| bytes.contains(&profile.bytes));
        within.map(|(_, count)| count.executed).sum()
    }

    pub fn has_passed(&self, traits: Traits, bytes: RangeInclusive<u64>) -> bool {
        self.with(traits).any(|(profile, count)| count.passed > 0 && bytes.contains(&profile.bytes))
    }
}

pub fn bytes_of(call: &Call) -> u64 {
    call.count.saturating_mul(call.datatype.bytes())
}

/// Those that made data wrong; for other failures, all.
pub fn suspect_calls<'a>(case: &'a Case, failure: &Failure) -> Vec<&'a Call> {
    let calls = case.program().map_or(&[][..], |program| &program.calls);
    let mut wrong = Vec::new();
    for (_, symptom) in failure.causes() {
        let Symptom::WrongData(of_rank) = symptom else { continue };
        let is_own = |data: &&WrongData| !of_rank.iter().any(|it| is_handed_on(calls, it, data));
        wrong.extend(of_rank.iter().filter(is_own).map(|data| data.call));
    }
    (0..)
        .zip(calls)
        .filter(|(index, _)| wrong.is_empty() || wrong.contains(index))
        .map(|(_, call)| call)
        .collect()
}

/// Whether the later call read the earlier one's output, and its own is wrong in just that way.
fn is_handed_on(calls: &[Call], earlier: &WrongData, later: &WrongData) -> bool {
    let call = |data: &WrongData| calls.get(data.call as usize);
    let written = call(earlier).and_then(|call| call.output);
    let relabelled = WrongData { call: later.call, place: later.place.clone(), ..earlier.clone() };
    earlier.call < later.call
        && earlier.buffer == BufferRole::Output
        && written.is_some_and(|view| call(later).is_some_and(|it| it.input == Some(view)))
        && relabelled == *later
}

/// Whether the case has all these traits if only these of its calls count. They must meet in one
/// call, unless they name several collectives or types.
pub fn has_traits(case: &Case, calls: &[&Call], wanted: &[String]) -> bool {
    let have_all = |calls: &[&Call]| {
        let names = names(case, calls);
        wanted.iter().all(|wanted| names.contains(wanted))
    };
    let repeats = |kind| wanted.iter().filter(|it| it.starts_with(kind)).count() > 1;
    let is_of_one = calls.len() > 1 && !repeats("collective ") && !repeats("type ");
    have_all(calls) && (!is_of_one || calls.chunks(1).any(have_all))
}

fn names(case: &Case, calls: &[&Call]) -> Vec<String> {
    let layout = &case.layout;
    let mut names = match case.program() {
        Some(program) => calls
            .iter()
            .flat_map(|call| of_call(call, program))
            .chain(of_program(program))
            .collect(),
        None => vec![format!("the test {}", case.test())],
    };
    names.extend([counted(layout.ranks.into(), "rank"), format!("mode {}", layout.mode)]);
    names.extend(holding(&[
        (!layout.blocking, "a non-blocking communicator"),
        (layout.init == Init::Together, "communicators made by one thread"),
        (layout.msccl.is_some(), "an MSCCL file"),
    ]));
    names.extend(layout.env.iter().map(|(name, value)| format!("{name}={value}")));
    names
}

fn of_program(program: &Program) -> Vec<String> {
    let mut names = holding(&[
        (program.has_graph(), "a graph"),
        (program.has_group(), "a group of calls"),
        (program.steps.iter().any(|step| step.manner.other_thread), "another thread"),
        (program.steps.iter().any(|step| step.manner.other_device), "another current device"),
        (program.calls().any(|call| call.stream == StreamId::Null), "the default stream"),
        (program.calls().any(|call| call.is_lost), "a lost call"),
        (program.calls().any(Call::is_one_sided), "a one-sided call"),
        (!program.configs.is_empty(), "a config"),
        (program.repeats > 1, "repeats"),
        (program.calls().any(Call::must_fail), BAD_ARGUMENT),
        (program.latency_limit.is_some(), "a latency limit"),
        (program.own_windows, "a window for each buffer"),
        (program.has_buffer_at_end(), "a buffer that ends its allocation"),
    ]);
    let of_step = |action: &Action| match action {
        Action::Copy { .. } => Some("input written on the stream"),
        Action::Sleep { .. } => Some("a late rank"),
        Action::Register { .. } => Some("a registration"),
        Action::NewStream { .. } => Some("a new stream"),
        Action::NewComm { making: Making::Split { .. }, .. } => Some("a split"),
        Action::NewComm { making: Making::Shrink { .. }, .. } => Some("a shrink"),
        Action::NewComm { making: Making::Grow { .. }, .. } => Some("a grow"),
        Action::NewComm { .. } => Some("a new communicator"),
        Action::ChangeComm { change: CommChange::Revoke, .. } => Some("a revoke"),
        Action::ChangeComm { .. } => Some("a suspend"),
        _ => None,
    };
    names.extend(set_of(program.actions().filter_map(of_step)).into_iter().map(str::to_owned));
    let memories = program.buffers.iter().map(|it| it.memory).filter(|&it| it != Memory::Device);
    names.extend(set_of(memories).iter().map(|memory| format!("{memory} memory")));
    names.extend(
        program.calls().filter_map(|call| Some(format!("the bad argument {}", call.bad_argument?))),
    );
    names.extend(program.leak_check.map(|check| format!("a leak check of {check}")));
    names
}

fn of_call(call: &Call, program: &Program) -> Vec<String> {
    let collective = call.collective;
    let mut names = vec![format!("collective {collective}"), format!("type {}", call.datatype)];
    names.extend(collective.reduces().then(|| format!("op {}", call.op)));
    let has_root = collective.has_root() && call.root < ROOTS_TOLD_APART;
    names.extend(has_root.then(|| format!("root {}", call.root)));
    names.extend(holding(&[
        (call.datatype.is_fp8(), "an fp8 type"),
        (call.op == Op::Avg || call.op.is_premul(), SCALING),
        (call.count % 2 == 1, "an odd count"),
        (bytes_of(call) > 16 << 20, "a call above 16 MiB"),
        (call.is_in_place() && collective.has_placement(), "in-place buffers"),
        (!call.is_in_place() && collective.has_placement(), "out-of-place buffers"),
        (program.skew_of(call.input) > 0, "a misaligned input"),
        (!call.is_in_place() && program.skew_of(call.output) > 0, "a misaligned output"),
        (call.stream > StreamId::MAIN, "several streams"),
        (call.stream > StreamId::Kept(1), "more than two streams"),
        (call.inexact, "inexact floats"),
        (call.edges, "floats at the edges"),
        (call.bias.is_some(), "a bias"),
    ]));
    names
}

fn holding(flags: &[(bool, &str)]) -> Vec<String> {
    flags.iter().filter(|(holds, _)| *holds).map(|(_, name)| (*name).to_owned()).collect()
}
