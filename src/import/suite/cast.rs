//! Which of the job's ranks play in the suite, and what becomes of its communicators.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::import::job::Job;
use crate::model::{Making, WORLD, set_of};

/// A job may make communicators without end.
const MOST_FAMILIES_TRIED: usize = 64;

pub struct Cast {
    /// The job's ranks that are kept, in ascending order. Their positions are the suite's ranks.
    pub kept: Vec<u32>,
    /// By communicator.
    pub teams: Vec<Team>,
    /// The first is the world.
    pub families: Vec<Family>,
}

/// What is left of a communicator.
#[derive(Default)]
pub struct Team {
    /// Each with its rank in the job's communicator, and its rank in the suite.
    pub members: Vec<(u32, u32)>,
    pub family: usize,
}

/// Communicators of one size that share no rank, and so can come from one split.
pub struct Family {
    pub name: String,
    comms: Vec<usize>,
    pub ranks: BTreeSet<u32>,
}

impl Team {
    /// `own` is a rank in the job's communicator.
    pub fn position(&self, own: u32) -> Option<u32> {
        self.members.binary_search_by_key(&own, |member| member.0).ok().map(|it| it as u32)
    }

    /// The next rank that is kept stands in for a root that is not.
    pub fn root(&self, own: u32) -> u32 {
        self.members.partition_point(|member| member.0 < own).min(self.members.len() - 1) as u32
    }

    pub fn ranks(&self) -> impl Iterator<Item = u32> + '_ {
        self.members.iter().map(|member| member.1)
    }
}

impl Cast {
    pub fn new(job: &Job, size: u32) -> Self {
        let kept = choose(job, size);
        let world = Family { name: "world".to_owned(), comms: Vec::new(), ranks: BTreeSet::new() };
        let (mut families, mut alike) = (vec![world], HashMap::<_, Vec<usize>>::new());
        let mut teams = Vec::from_iter(job.comms.iter().map(|_| Team::default()));
        // The names must not depend on whose lines came first.
        let mut comms = Vec::from_iter(job.comms.iter().enumerate());
        comms.sort_by_key(|(_, comm)| (std::cmp::Reverse(comm.members.len()), &comm.members));
        for (number, comm) in comms {
            let own = (0..)
                .zip(&comm.members)
                .filter_map(|(own, rank)| Some((own, kept.binary_search(rank).ok()? as u32)));
            let mut team = Team { members: own.collect(), family: WORLD };
            // A communicator that has lost all but one rank no longer does what it did.
            if team.members.len() < comm.members.len().min(kept.len()).min(2) {
                continue;
            }
            if !(families[WORLD].comms.is_empty()
                && comm.members.iter().copied().eq(job.all_ranks()))
            {
                let kin = alike.entry((comm.pattern(), comm.is_child, &comm.name)).or_default();
                let is_apart = |&family: &usize| {
                    team.ranks().all(|rank| !families[family].ranks.contains(&rank))
                };
                let recent = &kin[kin.len().saturating_sub(MOST_FAMILIES_TRIED)..];
                team.family = recent.iter().copied().find(is_apart).unwrap_or(families.len());
                if team.family == families.len() {
                    kin.push(team.family);
                    let name = name_of(comm.name.as_deref(), team.family);
                    families.push(Family { name, comms: Vec::new(), ranks: BTreeSet::new() });
                }
            }
            families[team.family].comms.push(number);
            families[team.family].ranks.extend(team.ranks());
            teams[number] = team;
        }
        Self { kept, teams, families }
    }

    /// Steps can only init a communicator of all ranks, so any other is split from the world.
    pub fn making(&self, job: &Job, family: usize) -> Making {
        let comms = &self.families[family].comms;
        if !job.comms[comms[0]].is_child
            && self.teams[comms[0]].ranks().eq(0..self.kept.len() as u32)
        {
            return Making::Init;
        }
        let mut colors = vec![None; self.kept.len()];
        for (color, team) in (0..).zip(comms.iter().map(|&comm| &self.teams[comm])) {
            let is_sorted = team.ranks().is_sorted();
            (0..).zip(team.ranks()).for_each(|(key, rank)| {
                colors[rank as usize] = Some((color, if is_sorted { 0 } else { key }))
            });
        }
        Making::Split { parent: WORLD, colors }
    }
}

fn name_of(given: Option<&str>, number: usize) -> String {
    let word = given.unwrap_or_default().chars().filter(|&c| c.is_ascii_alphanumeric() || c == '_');
    let word = String::from_iter(word.skip_while(char::is_ascii_digit).take(40));
    if word.is_empty() { format!("comm{number}") } else { format!("{word}_{number}") }
}

/// Adds one rank after another, each time the one that does most for the communicators and the
/// pairs of messages that have the fewest ranks so far. A mesh thus stays a mesh.
fn choose(job: &Job, size: u32) -> Vec<u32> {
    if size as usize == job.ranks.len() {
        return job.all_ranks().collect();
    }
    let mut circles = set_of(job.comms.iter().map(|comm| comm.members.clone()));
    let mut seen = vec![false; job.catalogue.shapes.len()];
    for call in
        (0..job.event_count() as u32).map(|id| job.call(id)).filter(|it| it.shape.kind.is_message())
    {
        if !std::mem::replace(&mut seen[call.event.shape as usize], true) {
            let peer = job.comms[call.seating.comm].members[call.shape.other.unwrap_or(0) as usize];
            circles.insert(vec![call.rank.min(peer), call.rank.max(peer)]);
        }
    }
    let mut circles = Vec::from_iter(circles.into_iter().map(|members| (members, 0u32)));
    let mut of_rank = BTreeMap::<u32, Vec<usize>>::new();
    for (number, (members, _)) in circles.iter().enumerate() {
        members.iter().for_each(|&rank| of_rank.entry(rank).or_default().push(number));
    }
    let (mut gains, mut kept) = (vec![0u64; job.ranks.len()], BTreeSet::new());
    let worth = |kept: u32| (1u64 << 32).checked_div(kept.into()).unwrap_or(0);
    while kept.len() < size as usize {
        let others = job.all_ranks().filter(|rank| !kept.contains(rank));
        let best = others.min_by_key(|&rank| {
            (job.source(rank).is_none(), std::cmp::Reverse(gains[rank as usize]))
        });
        let best = best.expect("the job has more ranks");
        kept.insert(best);
        for &circle in of_rank.get(&best).into_iter().flatten() {
            let (members, count) = &mut circles[circle];
            members.iter().for_each(|&rank| {
                gains[rank as usize] = gains[rank as usize] + worth(*count + 1) - worth(*count)
            });
            *count += 1;
        }
    }
    kept.into_iter().collect()
}
