//! Tells the ranks that caused a failure from those that only suffered it.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::model::{
    Digest, Failure, Function, Named, Origin, Phase, Promise, RankState, Symptom, clipped,
    rank_list, status,
};
use crate::wire::{Status, is_sanitizer_report};

pub type Causes = BTreeMap<u32, Symptom>;

/// Which of a worker's ranks answer for its death or its suspension.
pub fn ranks_at_work(ranks: Range<u32>, statuses: &[Status]) -> Vec<u32> {
    let those = |has: fn(&Status) -> bool| -> Vec<u32> {
        ranks.clone().filter(|&rank| has(&statuses[rank as usize])).collect()
    };
    [those(|status| status.dying), those(|status| status.attended)]
        .into_iter()
        .find(|ranks| !ranks.is_empty())
        .unwrap_or_else(|| ranks.collect())
}

/// The ranks that the others are waiting for.
pub fn hung_ranks(statuses: &[Status], one_thread: bool) -> Vec<u32> {
    let narrow = |ranks: Vec<u32>, keep: &dyn Fn(&Status) -> bool| {
        let kept: Vec<u32> =
            ranks.iter().copied().filter(|&rank| keep(&statuses[rank as usize])).collect();
        if kept.is_empty() { ranks } else { kept }
    };
    let furthest_behind = |ranks: Vec<u32>| {
        let least = ranks.iter().map(|&rank| statuses[rank as usize].step).min();
        narrow(ranks, &|status| Some(status.step) == least)
    };
    let all = (0..statuses.len() as u32).collect();
    // One thread loads the library for all of a worker's ranks.
    if one_thread || statuses.iter().all(|status| status.phase == Phase::Load) {
        // While it waits, the thread goes round its ranks; otherwise it is stuck on the one in hand.
        let waiting = statuses.iter().any(|status| status.phase == Phase::Wait)
            && !statuses.iter().any(|status| status.attended && status.phase == Phase::Check);
        let all_began = statuses.iter().all(|status| status.phase != Phase::Enqueue);
        if !(waiting && all_began) {
            return narrow(all, &|status| status.attended);
        }
    }
    // Init waits for every rank, so one that is outside it has not arrived.
    narrow(furthest_behind(all), &|status| status.phase == Phase::Init && !status.inside_call)
}

/// Drops the errors that a library gives because a peer has gone.
pub fn without_echoes(mut causes: Causes) -> Causes {
    let died = |symptom: &Symptom| {
        matches!(symptom, Symptom::Crashed { .. } | Symptom::Exited { .. } | Symptom::Harness(_))
    };
    let any_died = causes.values().any(died);
    let is_echo = |symptom: &Symptom| match symptom {
        Symptom::CallFailed(error) if error.origin == Origin::Library => {
            let lost_peer =
                error.code == status::SYSTEM_ERROR || error.call == Function::GetAsyncError.name();
            error.code == status::REMOTE_ERROR || (any_died && lost_peer)
        }
        _ => false,
    };
    if !causes.values().all(is_echo) {
        causes.retain(|_, symptom| !is_echo(symptom));
    }
    causes
}

/// A sanitizer's report outweighs whatever else became of a worker, which no expected failure may
/// then hide.
pub fn heed_sanitizers(failure: &mut Failure) {
    for log in &failure.logs {
        let Some(line) = log.tail.lines().find(|line| is_sanitizer_report(line)) else { continue };
        let is_cause =
            |rank: &&u32| matches!(failure.ranks[**rank as usize].state, RankState::Cause(_));
        let causes = Vec::from_iter(log.ranks.iter().filter(is_cause).copied());
        let promise = Promise::SatisfiesSanitizers;
        for &rank in if causes.is_empty() { &log.ranks[..1] } else { &causes } {
            let report = &mut failure.ranks[rank as usize];
            if let RankState::Cause(other @ (Symptom::WrongData(_) | Symptom::Hung)) = &report.state
            {
                failure.notes.push(format!("rank {rank} also: {}", report.describe(other)));
            }
            report.state = RankState::Cause(Symptom::Broken { promise, detail: clipped(line) });
        }
    }
}

pub fn state_of(rank: u32, causes: &Causes, statuses: &[Status]) -> RankState {
    if let Some(symptom) = causes.get(&rank) {
        return RankState::Cause(symptom.clone());
    }
    let status = &statuses[rank as usize];
    let cause_step = causes.keys().map(|&cause| statuses[cause as usize].step).min().unwrap_or(0);
    // A rank that is idle but no further than the cause has not begun the case.
    let finished = matches!(status.phase, Phase::Idle | Phase::Exit) && status.step > cause_step;
    if finished { RankState::Passed } else { RankState::Cancelled }
}

/// The ranks whose rounded results differ from most others' in their communicator.
pub fn dissenters(digests: &[(u32, Digest)]) -> Causes {
    let mut teams: BTreeMap<(u32, u64), BTreeMap<u64, Vec<u32>>> = BTreeMap::new();
    for (rank, digest) in digests {
        let camps = teams.entry((digest.call, digest.part)).or_default();
        camps.entry(digest.hash).or_default().push(*rank);
    }
    let mut causes = Causes::new();
    for ((call, _), camps) in teams {
        let mut camps: Vec<Vec<u32>> = camps.into_values().collect();
        camps.iter_mut().for_each(|camp| camp.sort());
        camps.sort_by_key(|camp| (std::cmp::Reverse(camp.len()), camp[0]));
        let detail = format!(
            "the result of call {call} is within the error bound, but its bits differ from those on {}",
            rank_list(&camps[0])
        );
        for &rank in camps[1..].iter().flatten() {
            let (promise, detail) = (Promise::RanksAgree, detail.clone());
            causes.insert(rank, Symptom::Broken { promise, detail });
        }
    }
    causes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::CallError;

    fn at(phase: Phase, step: u64, inside_call: bool) -> Status {
        Status { phase, step, inside_call, attended: true, ..Status::AT_START }
    }

    #[test]
    fn the_rank_that_never_arrived_is_the_cause() {
        let stuck_in_call = [at(Phase::Wait, 9, false), at(Phase::Enqueue, 8, true)];
        assert_eq!(hung_ranks(&stuck_in_call, false), [1]);
        let outside_init = [at(Phase::Init, 3, false), at(Phase::Init, 3, true)];
        assert_eq!(hung_ranks(&outside_init, false), [0]);
        assert_eq!(hung_ranks(&[at(Phase::Wait, 9, false); 2], false), [0, 1]);
    }

    #[test]
    fn a_remote_error_is_a_cause_only_when_nothing_else_is() {
        let (origin, call, message) = (Origin::Library, "ncclSend".to_owned(), String::new());
        let remote = Symptom::CallFailed(CallError { origin, call, code: 6, message });
        let both = Causes::from([(0, remote.clone()), (1, Symptom::Crashed { signal: 11 })]);
        assert_eq!(without_echoes(both).into_keys().collect::<Vec<_>>(), [1]);
        assert_eq!(without_echoes(Causes::from([(0, remote)])).len(), 1);
    }

    #[test]
    fn digests_are_compared_within_a_communicator_only() {
        let digest = |rank, part, hash| (rank, Digest { call: 0, part, hash });
        assert!(dissenters(&[digest(0, 0, 5), digest(1, 1, 6), digest(2, 0, 5)]).is_empty());
        let odd_one = dissenters(&[digest(0, 0, 7), digest(1, 0, 5), digest(2, 0, 5)]);
        assert_eq!(odd_one.into_keys().collect::<Vec<_>>(), [0]);
    }
}
