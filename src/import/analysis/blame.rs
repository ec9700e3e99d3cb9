//! Follows each chain of waits to its start. A rank that misses a call because it is held up in
//! another is no suspect.

use indexmap::IndexMap;

use super::{Fault, Order, Problem, evidence};
use crate::import::job::Job;
use crate::model::{Location, Suspect, SuspectKind};

type Accused = (SuspectKind, Vec<u32>);

struct Inquiry<'a> {
    job: &'a Job,
    order: &'a Order,
    /// Each with the faults that it began.
    accused: IndexMap<Accused, Vec<usize>>,
    /// By fault, the number of the accused at the start of its chain.
    starts: Vec<Option<usize>>,
}

pub fn suspects(job: &Job, order: &Order) -> Vec<Suspect> {
    let mut inquiry =
        Inquiry { job, order, accused: IndexMap::new(), starts: vec![None; order.faults.len()] };
    for (number, fault) in order.faults.iter().enumerate() {
        if let Some(accused) = inquiry.plain_cause(fault) {
            inquiry.accuse(accused, &[number]);
        }
    }
    (0..order.faults.len()).for_each(|fault| inquiry.follow(fault));
    let waits = evidence::waits(job, order, &inquiry.starts);
    let suspect = |(number, ((kind, ranks), faults)): (usize, (Accused, Vec<usize>))| {
        let faults = Vec::from_iter(faults.into_iter().map(|it| &order.faults[it]));
        let own_waits =
            waits.iter().filter(|(start, _)| *start == number).map(|(_, line)| line.clone());
        let evidence = evidence::of_suspect(job, &ranks, &faults, own_waits.collect());
        Suspect { kind, sites: sites(job, &ranks), ranks, evidence }
    };
    let mut suspects = Vec::from_iter(inquiry.accused.into_iter().enumerate().map(suspect));
    let ranks = Vec::from_iter(job.all_ranks().filter(|&rank| job.source(rank).is_none()));
    if !ranks.is_empty() {
        let evidence = evidence::of_missing(job, &ranks);
        suspects.push(Suspect { kind: SuspectKind::Absent, ranks, sites: Vec::new(), evidence });
    }
    suspects
}

fn sites(job: &Job, ranks: &[u32]) -> Vec<Location> {
    let site = |&rank: &u32| {
        let host = job.source(rank)?.host.clone()?;
        Some(Location { host, device: job.ranks[rank as usize].device, bus_id: None })
    };
    ranks.iter().map(site).collect::<Option<_>>().unwrap_or_default()
}

impl Inquiry<'_> {
    /// The fault that holds a rank up first.
    fn hindrance(&self, rank: u32) -> Option<usize> {
        self.order.cause(self.order.stuck(self.job, rank).next()?)
    }

    fn plain_cause(&self, fault: &Fault) -> Option<Accused> {
        if fault.problem != Problem::Absent {
            return Some((SuspectKind::Mismatch, fault.ranks.clone()));
        }
        let idle = Vec::from_iter(
            fault.ranks.iter().copied().filter(|&rank| self.hindrance(rank).is_none()),
        );
        if 2 * idle.len() > fault.ranks.len() + fault.parties.len() {
            // Most ranks had nothing more to do, so it is the call that is one too many.
            let mut callers = Vec::from_iter(fault.parties.iter().map(|&id| self.job.rank_of(id)));
            callers.sort_unstable();
            return Some((SuspectKind::Mismatch, callers));
        }
        (!idle.is_empty()).then_some((SuspectKind::Absent, idle))
    }

    fn accuse(&mut self, accused: Accused, faults: &[usize]) {
        let entry = self.accused.entry(accused);
        faults.iter().for_each(|&fault| self.starts[fault] = Some(entry.index()));
        entry.or_default().extend(faults);
    }

    /// Every absent rank of a fault that has no start yet is held up itself.
    fn follow(&mut self, mut fault: usize) {
        let mut chain = indexmap::IndexSet::new();
        while self.starts[fault].is_none() && chain.insert(fault) {
            let next =
                self.order.faults[fault].ranks.iter().filter_map(|&rank| self.hindrance(rank));
            fault = next
                .min_by_key(|&it| (self.starts[it].is_none(), chain.contains(&it)))
                .unwrap_or(fault);
        }
        if let Some(first) = chain.get_index_of(&fault) {
            self.break_circle(&Vec::from_iter(chain.iter().skip(first).copied()));
        }
        for link in chain {
            self.starts[link] = self.starts[fault];
        }
    }

    /// Ranks wait for each other in different calls. The call that most of its ranks made is right.
    fn break_circle(&mut self, circle: &[usize]) {
        let faults = &self.order.faults;
        let turnout = |&fault: &usize| {
            let Fault { parties, ranks, .. } = &faults[fault];
            (parties.len() * 1_000_000 / (parties.len() + ranks.len()), parties.len())
        };
        let best = circle.iter().map(turnout).max();
        let right = Vec::from_iter(circle.iter().filter(|it| Some(turnout(it)) == best));
        let is_in_circle =
            |rank: &u32| self.hindrance(*rank).is_some_and(|it| circle.contains(&it));
        let mut ranks = Vec::from_iter(
            right.iter().flat_map(|&&it| faults[it].ranks.iter().copied()).filter(is_in_circle),
        );
        ranks.sort_unstable();
        ranks.dedup();
        let kind = if right.len() == 1 { SuspectKind::Absent } else { SuspectKind::Mismatch };
        self.accuse((kind, ranks), circle);
    }
}
