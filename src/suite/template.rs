//! The calls of a test and its axes; one value of each axis makes a program of them.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Chosen, Key, Place, Setting};
use crate::model::{Call, Collective, Group, Program};

#[derive(Clone, Debug)]
pub struct Template {
    pub groups: Vec<GroupTemplate>,
    pub axes: BTreeMap<Key, Vec<Setting>>,
    pub latency_limit: Option<Duration>,
    pub pairwise: bool,
    /// The axes that follow from the MSCCL file, as the test names no collective.
    pub open: Vec<Key>,
    /// The highest root or peer given by number, for which some rank count must have room.
    pub highest_rank: Option<(Key, u32, Place)>,
}

#[derive(Clone, Debug)]
pub struct GroupTemplate {
    pub graph: Option<bool>,
    /// What each call sets itself. It takes the rest from the axes.
    pub calls: Vec<Vec<Setting>>,
}

/// A call with some of its settings made.
pub struct Draft {
    pub call: Call,
    /// A bit for each key whose value came from the axes and had an effect.
    pub inherited: u32,
    /// The call itself asks for something that it cannot do.
    pub contradicts: bool,
}

impl Template {
    pub fn values(&self, key: Key) -> &[Setting] {
        self.axes.get(&key).map_or(&[], Vec::as_slice)
    }

    pub fn own_settings(&self) -> impl Iterator<Item = &[Setting]> {
        self.groups.iter().flat_map(|group| &group.calls).map(Vec::as_slice)
    }

    /// Every call with its collective and the settings of `keys`, which are in ascending order.
    pub(super) fn drafts<'a>(
        &'a self,
        chosen: &'a Chosen,
        keys: &'a [Key],
        ranks: u32,
    ) -> impl Iterator<Item = Draft> + 'a {
        self.own_settings().zip(0..).map(move |(own, index)| {
            let call = Call::new(Collective::AllReduce);
            let mut draft = Draft { call, inherited: 0, contradicts: false };
            for &key in [Key::Collective].iter().chain(keys) {
                if let Some(setting) = own.iter().find(|setting| setting.key() == key) {
                    let taken = setting.apply(&mut draft.call, index, ranks);
                    let moves_output = matches!(setting, Setting::OutputOffset(1..))
                        && draft.call.collective != Collective::Barrier;
                    draft.contradicts |= !taken && (setting.is_demand() || moves_output);
                } else if let Some(setting) = chosen.get(key) {
                    let taken = setting.apply(&mut draft.call, index, ranks);
                    draft.inherited |= u32::from(taken) << key as u32;
                }
            }
            draft
        })
    }

    pub fn program(&self, chosen: &Chosen, ranks: u32) -> Program {
        let mut calls = self.drafts(chosen, Key::of_call(), ranks).map(|draft| draft.call);
        let groups = self.groups.iter().map(|group| Group {
            calls: calls.by_ref().take(group.calls.len()).collect(),
            graph: group.graph.unwrap_or(chosen.get(Key::Graph) == Some(Setting::Graph(true))),
        });
        let mut program = Program::of(groups.collect());
        program.repeats = Self::default_repeats(&program);
        program.latency_limit = self.latency_limit;
        for setting in chosen.iter() {
            match setting {
                Setting::Memory(memory) => program.memory = memory,
                Setting::Register(register) => program.register = register,
                Setting::Ordered(ordered) => program.ordered = ordered,
                Setting::Late(late) => program.late = late,
                Setting::Split(split) => program.split = split,
                Setting::BadArgument(argument) => program.bad_argument = argument,
                Setting::LeakCheck(check) => program.leak_check = check,
                Setting::Repeats(repeats) => program.repeats = repeats,
                _ => {}
            }
        }
        program
    }

    /// A graph is replayed, since a first launch hides state that a replay does not advance.
    pub fn default_repeats(program: &Program) -> u32 {
        if program.groups.iter().any(|group| group.graph) { 3 } else { 1 }
    }
}
