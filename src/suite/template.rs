//! The calls of a test and its axes; one value of each axis makes an outline of them.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Chosen, Key, Pick, Place, Setting};
use crate::model::{Call, Collective, Route};
use crate::program::{Outline, OutlinedCall, OutlinedGroup};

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
    pub outlined: OutlinedCall,
    /// A bit for each key whose value came from the axes and had an effect.
    pub inherited: u32,
    /// The call itself asks for something that it cannot do.
    pub contradicts: bool,
    /// Lists of roots and peers have only met by chance, and no send to oneself was asked for.
    pub is_stray_pair: bool,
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
            let outlined = Call::new(Collective::AllReduce).into();
            let mut draft =
                Draft { outlined, inherited: 0, contradicts: false, is_stray_pair: false };
            for &key in [Key::Collective].iter().chain(keys) {
                if let Some(setting) = own.iter().find(|setting| setting.key() == key) {
                    let taken = setting.apply(&mut draft.outlined, None, ranks);
                    let moves_output = matches!(setting, Setting::OutputOffset(1..))
                        && draft.outlined.call.collective != Collective::Barrier;
                    draft.contradicts |= !taken && (setting.is_demand() || moves_output);
                } else if let Some(setting) = chosen.get(key) {
                    let taken = setting.apply(&mut draft.outlined, Some(index), ranks);
                    draft.inherited |= u32::from(taken) << key as u32;
                }
            }
            let call = &mut draft.outlined.call;
            if let Route::Pair(peer) = &mut call.route {
                let own = |key| own.iter().find(|it| it.key() == key);
                let is_one_number = |key| {
                    let values = own(key).map_or(self.values(key), std::slice::from_ref);
                    matches!(values, [value] if matches!(value.pick(), Some(Pick::Rank(_))))
                };
                if own(Key::Peer).copied().or(chosen.get(Key::Peer))
                    == Some(Setting::Peer(Some(Pick::Own)))
                {
                    *peer = call.root;
                } else {
                    draft.is_stray_pair = *peer == call.root
                        && !(is_one_number(Key::Root) && is_one_number(Key::Peer));
                }
            }
            draft
        })
    }

    pub fn outline(&self, chosen: &Chosen, ranks: u32) -> Outline {
        let mut calls = self.drafts(chosen, Key::of_call(), ranks).map(|draft| draft.outlined);
        let groups = self.groups.iter().map(|group| OutlinedGroup {
            calls: calls.by_ref().take(group.calls.len()).collect(),
            graph: group.graph.unwrap_or(chosen.get(Key::Graph) == Some(Setting::Graph(true))),
        });
        let mut outline = Outline::of(groups.collect());
        outline.repeats = Self::default_repeats(&outline);
        outline.latency_limit = self.latency_limit;
        for setting in chosen.iter() {
            match setting {
                Setting::Memory(memory) => outline.memory = memory,
                Setting::Register(register) => outline.register = register,
                Setting::Ordered(ordered) => outline.ordered = ordered,
                Setting::Late(late) => outline.late = late,
                Setting::Split(split) => outline.split = split,
                Setting::BadArgument(argument) => outline.bad_argument = argument,
                Setting::LeakCheck(check) => outline.leak_check = check,
                Setting::Repeats(repeats) => outline.repeats = repeats,
                _ => {}
            }
        }
        outline
    }

    /// A graph is replayed, since a first launch hides state that a replay does not advance.
    pub fn default_repeats(outline: &Outline) -> u32 {
        if outline.groups.iter().any(|group| group.graph) { 3 } else { 1 }
    }
}
