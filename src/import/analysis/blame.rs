//! Follows each chain of waits to its start. A rank that misses a call because it is held up in
//! another is no suspect.

use indexmap::IndexMap;

use super::habits::Habits;
use super::{Fault, Order, Problem, evidence, vote};
use crate::import::job::{EventId, Job};
use crate::model::{Location, Suspect, SuspectKind, set_of};

type Accused = (SuspectKind, Vec<u32>);

struct Inquiry<'a> {
    job: &'a Job,
    order: &'a Order,
    habits: Habits<'a>,
    /// Each with the faults that it began.
    accused: IndexMap<Accused, Vec<usize>>,
    /// By fault, the number of the accused at the start of its chain.
    starts: Vec<Option<usize>>,
}

pub fn suspects(job: &Job, order: &Order) -> Vec<Suspect> {
    let mut inquiry = Inquiry {
        job,
        order,
        habits: Habits::new(job),
        accused: IndexMap::new(),
        starts: vec![None; order.faults.len()],
    };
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
        suspects
            .insert(0, Suspect { kind: SuspectKind::Absent, ranks, sites: Vec::new(), evidence });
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
        if self.has_wrong_peer(fault.parties[0]) {
            return Some((SuspectKind::Mismatch, vec![self.job.rank_of(fault.parties[0])]));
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

    /// Whether it is its rank's first message with that peer, while an old peer waits for just such a one.
    fn has_wrong_peer(&self, id: EventId) -> bool {
        let (job, own) = (self.job, self.job.call(id));
        let is_first = |id: EventId| {
            let way = |id| job.call(id).shape;
            let way = |id| (way(id).seat, way(id).kind, way(id).other);
            !(job.events_of(job.rank_of(id)).start..id).rev().any(|earlier| way(earlier) == way(id))
        };
        let awaits_it = |fault: &Fault| {
            let other = fault.parties[0];
            (fault.problem == Problem::Absent && fault.ranks == [own.rank])
                && (job.call(other).shape.kind != own.shape.kind && vote::agree(job, [id, other]))
                && !is_first(other)
        };
        own.shape.kind.is_message() && is_first(id) && self.order.faults.iter().any(awaits_it)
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

    /// Ranks wait for each other in different calls. One that has left its habits is wrong, or else
    /// one that is missing where most of a communicator's ranks are.
    fn break_circle(&mut self, circle: &[usize]) {
        let (job, faults) = (self.job, &self.order.faults);
        let held_at = |rank: u32| self.order.stuck(job, rank).next();
        let is_in_circle =
            |rank: &u32| self.hindrance(*rank).is_some_and(|it| circle.contains(&it));
        let absent = circle.iter().flat_map(|&it| faults[it].ranks.iter().copied());
        let absent = set_of(absent.filter(is_in_circle));
        let strays = || {
            let mut strays =
                vote::strays(job, &Vec::from_iter(job.all_ranks().filter_map(held_at)))?;
            strays.retain(|&id| absent.contains(&job.rank_of(id)));
            (!strays.is_empty()).then_some(strays)
        };
        let calls = Vec::from_iter(absent.iter().copied().filter_map(held_at));
        let accused = match self.habits.out_of_line(&calls).or_else(strays) {
            Some(odd) => (SuspectKind::Absent, odd.into_iter().map(|id| job.rank_of(id)).collect()),
            None if circle.len() == 1 => (SuspectKind::Absent, Vec::from_iter(absent)),
            None => (SuspectKind::Mismatch, Vec::from_iter(absent)),
        };
        self.accuse(accused, circle);
    }
}
