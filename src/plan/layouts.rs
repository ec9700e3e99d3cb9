//! The modes and rank counts that a test gets, from its own, the selection and the machine.

use std::collections::BTreeSet;

use super::Selection;
use super::id::IdLayout;
use crate::model::{Init, Layout, MAX_RANKS, Mode, map_of, set_of};
use crate::suite::{Layouts, RankCount};

const DEFAULT_MODES: [Mode; 2] = [Mode::Single, Mode::Processes];
const MOST_GPUS_SWEPT: u32 = 16;
/// The top of the sweep where there are too few GPUs to set it.
const RANKS_WITHOUT_GPUS: u32 = 4;
/// Processes on one GPU take about 7 ms a call for each rank.
const MOST_RANKS_SAMPLED: u32 = 3;

pub struct Machine<'a> {
    pub selection: &'a Selection,
    pub gpus: Option<u32>,
}

impl Machine<'_> {
    /// Whether the user said anything about rank counts.
    pub fn ranks_are_chosen(&self) -> bool {
        let Selection { ranks, min_gpus, max_gpus, .. } = self.selection;
        ranks.is_some() || min_gpus.is_some() || max_gpus.is_some()
    }

    pub fn modes(&self, own: &Layouts) -> Vec<Mode> {
        let listed = own.modes.as_deref().unwrap_or(&DEFAULT_MODES);
        match &self.selection.modes {
            None => listed.to_vec(),
            Some(selected) if !own.pinned => selected.clone(),
            Some(selected) => {
                let both: Vec<_> =
                    listed.iter().copied().filter(|m| selected.contains(m)).collect();
                if both.is_empty() { listed[..1].to_vec() } else { both }
            }
        }
    }

    /// The layouts of a test, before its `blocking` and `env` axes multiply them.
    pub fn usual(&self, own: &Layouts, built_in: bool) -> BTreeSet<Layout> {
        let selection = self.selection;
        let replaced = !own.pinned && (selection.ranks.is_some() || selection.modes.is_some());
        let pairs = own.pairs.as_ref().filter(|_| !replaced);
        let mut layouts = BTreeSet::new();
        for mode in self.modes(own) {
            let listed = match pairs {
                Some(pairs) => Some(pairs.iter().filter(|p| p.0 == mode).map(|p| p.1).collect()),
                None => own.ranks.clone(),
            };
            for count in self.counts(own, listed, mode, built_in) {
                if built_in && self.would_crawl(own, mode, count) {
                    continue;
                }
                let layout = Layout::new(mode, count);
                layouts.insert(Layout { ranks_per_gpu: own.ranks_per_gpu, ..layout.clone() });
                let most = selection.max_ranks_per_gpu.filter(|_| can_share(own)).unwrap_or(1);
                layouts.extend((2..=most.min(MAX_RANKS / count)).map(|ranks_per_gpu| Layout {
                    ranks: count * ranks_per_gpu,
                    ranks_per_gpu,
                    ..layout.clone()
                }));
            }
        }
        layouts
    }

    /// Processes take turns on a shared GPU, at milliseconds a call. A built-in test that does not
    /// list that mode is too wide for it.
    fn would_crawl(&self, own: &Layouts, mode: Mode, ranks: u32) -> bool {
        mode == Mode::Processes
            && self.gpus.is_some_and(|gpus| ranks > gpus)
            && own.modes.as_ref().is_some_and(|modes| !modes.contains(&mode))
    }

    /// Where a test gets a sample of its cases, if the library would skip all that have several ranks.
    pub fn for_sample(&self, own: &Layouts, bases: &BTreeSet<Layout>) -> Option<BTreeSet<Layout>> {
        let Selection { shares_only_across_processes, modes, .. } = self.selection;
        let is_allowed =
            !own.pinned && modes.as_ref().is_none_or(|it| it.contains(&Mode::Processes));
        let gpus = self.gpus.filter(|_| *shares_only_across_processes && is_allowed)?;
        let several = || bases.iter().filter(|base| base.ranks > 1);
        let fewest = several().map(|base| base.ranks).min()?;
        let as_processes = |base: &Layout| Layout {
            mode: Mode::Processes,
            ranks: fewest.min(MOST_RANKS_SAMPLED),
            ..base.clone()
        };
        several()
            .all(|base| base.mode != Mode::Processes && base.ranks > gpus)
            .then(|| set_of(several().map(as_processes)))
    }

    /// The layout that an id names, unless the selection or the test rules it out.
    pub fn named(&self, own: &Layouts, id: &IdLayout) -> Option<Layout> {
        let IdLayout { mode, ranks, ranks_per_gpu, .. } = *id;
        let layout = Layout { ranks_per_gpu, ..Layout::new(mode, ranks) };
        let count = if can_share(own) { ranks / ranks_per_gpu } else { ranks };
        let selection = Selection {
            modes: self.selection.modes.clone().or(Some(vec![mode])),
            ranks: self.selection.ranks.clone().or(Some(vec![count.max(1)])),
            max_ranks_per_gpu: Some(ranks_per_gpu),
            ..self.selection.clone()
        };
        let selected = Machine { selection: &selection, gpus: self.gpus }.usual(own, false);
        selected.contains(&layout).then_some(layout)
    }

    fn counts(
        &self,
        own: &Layouts,
        listed: Option<Vec<RankCount>>,
        mode: Mode,
        built_in: bool,
    ) -> Vec<u32> {
        let unselected = Selection::default();
        let selection = if own.pinned { &unselected } else { self.selection };
        if let Some(ranks) = &selection.ranks {
            return ranks.clone();
        }
        let machine = Machine { selection, gpus: self.gpus };
        // Processes take turns on a shared GPU, at milliseconds a call.
        let most = match self.gpus {
            Some(gpus) if mode == Mode::Processes && !machine.ranks_are_chosen() => gpus.max(2),
            _ => MAX_RANKS,
        };
        let sweep = machine.default_sweep().into_iter().map(|count| count.min(most));
        let sweep: Vec<u32> = sweep.filter(|&count| machine.allows(count)).collect();
        let Some(listed) = listed else { return sweep };
        let counts = |count| match count {
            RankCount::Max => Vec::from_iter(sweep.last().copied()),
            RankCount::Each => sweep.clone(),
            RankCount::Exactly(count) if built_in => vec![count.min(most)],
            RankCount::Exactly(count) => vec![count],
        };
        listed.into_iter().flat_map(counts).filter(|&count| machine.allows(count)).collect()
    }

    fn default_sweep(&self) -> Vec<u32> {
        let Selection { min_gpus, max_gpus, .. } = *self.selection;
        let several = self.gpus.filter(|&gpus| gpus > 1);
        let top = several.map_or(RANKS_WITHOUT_GPUS, |gpus| gpus.min(MOST_GPUS_SWEPT));
        let top = max_gpus.unwrap_or(top.max(min_gpus.unwrap_or(0)));
        (min_gpus.unwrap_or(top.min(2))..=top).collect()
    }

    fn allows(&self, count: u32) -> bool {
        let Selection { min_gpus, max_gpus, pow2_gpus, .. } = *self.selection;
        (min_gpus.unwrap_or(1)..=max_gpus.unwrap_or(MAX_RANKS)).contains(&count)
            && (!pow2_gpus || count.is_power_of_two())
    }
}

/// Whether the selection may put several of the test's ranks on each GPU.
fn can_share(own: &Layouts) -> bool {
    !own.pinned && own.ranks_per_gpu == 1
}

/// In the other modes the thread that makes a communicator is the one that uses it.
fn inits<'a>(own: &'a Layouts, base: &Layout) -> &'a [Init] {
    match base.mode == Mode::Threads && base.ranks > 1 {
        true => &own.inits,
        false if own.inits.contains(&Init::PerRank) => &[Init::PerRank],
        false => &[],
    }
}

/// How many layouts [`variations`] makes of one.
pub fn variation_count(own: &Layouts, base: &Layout) -> usize {
    let plain = own.blocking.len() * inits(own, base).len();
    own.env.values().fold(plain, |count, values| count.saturating_mul(values.len()))
}

/// `base` with every combination of the test's `blocking`, `init` and `env` axes.
pub fn variations(own: &Layouts, base: &Layout) -> impl Iterator<Item = Layout> {
    (0..variation_count(own, base)).map(move |mut number| {
        let mut digit = |size: usize| {
            let digit = number % size;
            number /= size;
            digit
        };
        let blocking = own.blocking[digit(own.blocking.len())];
        let init = inits(own, base)[digit(inits(own, base).len())];
        let env = own.env.iter().map(|(name, all)| (name.clone(), all[digit(all.len())].clone()));
        let env = map_of(base.env.clone().into_iter().chain(env));
        Layout { blocking, init, env, ..base.clone() }
    })
}
