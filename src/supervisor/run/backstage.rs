//! Starts the workers of later layouts and ends those of earlier ones while cases run. On a GPU each
//! takes about a second, much of it asleep. Only one set runs cases at a time.
//!
//! It moves only when it is called, and no call waits for more than a moment.

use std::collections::VecDeque;
use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::ops::RangeBounds;
use std::time::{Duration, Instant};

use super::forecast::{Forecast, Need, need_of};
use super::pace::Pace;
use super::room::{Footprint, Room, Urgency};
use super::sets::{Dismissed, Early, Ending, Teardown, needs_quiet, with_caveat};
use crate::model::{Case, Failure, Target};
use crate::supervisor::placement::Placement;
use crate::supervisor::pool::deadlines::wait_until;
use crate::supervisor::pool::{PoolError, limits};
use crate::supervisor::probe::await_probes_end;
use crate::supervisor::settings::Settings;
use crate::supervisor::workers::Workers;

pub const MOMENT: Duration = Duration::from_millis(1);
const BETWEEN_LOOKS: Duration = Duration::from_millis(5);
/// A driver makes one context at a time, so the set that is needed sooner gets a lead.
const LEAD: Duration = Duration::from_millis(200);
/// After this, the run waits for a teardown, and its deadline begins.
const TIME_TO_END_ASIDE: Duration = Duration::from_secs(3);

/// Most failures that are listed do not come, or leave the workers alive.
const MOST_SPARES: usize = 2;

/// The sets that a layout keeps ready, in case it loses its workers.
struct Spares {
    first: Case,
    sets: usize,
    urgency: Urgency,
}

pub struct Backstage<'a> {
    target: &'a Target,
    settings: &'a Settings,
    room: Room,
    forecast: Forecast<'a>,
    /// Where the needs begin whose turn has not come yet.
    to_come: Bound<Need>,
    /// Of the workers that run the cases.
    at_work: Option<Footprint>,
    /// In the order in which they will be needed.
    early: Vec<Early>,
    ending: VecDeque<Ending>,
    dismissed: Vec<Dismissed>,
    spares: Option<Spares>,
    /// The layout's last case that is expected to fail, of those that the forecast has seen.
    doomed: Option<Case>,
    pace: Pace,
    may_overlap: bool,
    last_look: Instant,
    /// Starts that failed, and that no case came to answer for.
    pub unclaimed: Vec<(Case, Failure)>,
    pub notes: Vec<String>,
}

impl<'a> Backstage<'a> {
    pub fn new(forecast: Forecast<'a>, target: &'a Target, settings: &'a Settings) -> Self {
        Self {
            target,
            settings,
            room: Room::of_this_machine(target.runtime),
            forecast,
            to_come: Unbounded,
            at_work: None,
            early: Vec::new(),
            ending: VecDeque::new(),
            dismissed: Vec::new(),
            spares: None,
            doomed: None,
            pace: Pace::new(target.runtime),
            may_overlap: settings.allow_overlap(),
            last_look: Instant::now(),
            unclaimed: Vec::new(),
            notes: Vec::new(),
        }
    }

    pub fn may_overlap(&self) -> bool {
        self.may_overlap
    }

    /// As many of them as there is room for.
    pub fn lanes_that_fit(&self, placement: &Placement, wanted: usize) -> usize {
        (2..=wanted).rfind(|&lanes| self.room.holds_lanes(placement, lanes as u64)).unwrap_or(1)
    }

    pub fn begin_turn(&mut self, need: Need) {
        self.dismiss(|set| set.need < need);
        let doomed = self.may_overlap.then(|| self.forecast.take_doomed(&need)).flatten();
        let sets = doomed.as_ref().map_or(0, |it| it.reasons.len().min(MOST_SPARES));
        self.doomed = doomed.map(|it| it.last);
        self.want_spares(self.doomed.clone(), sets, Urgency::Ahead);
        self.to_come = Excluded(need);
    }

    /// The layout needs no more workers. `next` is the case after it, which no forecast need have.
    pub fn end_turn(&mut self, next: Option<&Case>) {
        self.spares = None;
        self.pace.end();
        let Some(next) = next else {
            self.forecast = Forecast::new(std::iter::empty(), self.target, &[]);
            return self.dismiss(|_| true);
        };
        let need = need_of(next, self.target);
        let before = std::mem::replace(&mut self.to_come, Included(need.clone()));
        self.dismiss(|set| set.need < need || before.as_ref() == Excluded(&set.need));
        self.forecast.add(next.clone());
    }

    /// The workers for this case, once they are ready.
    pub fn claim(
        &mut self,
        case: &Case,
        placement: &Placement,
    ) -> Option<Result<Workers, PoolError>> {
        self.at_work = None;
        let (need, settings) = (need_of(case, self.target), self.settings);
        self.dismiss(|set| {
            set.need == need && !Workers::are_alike(&set.first, case, placement, settings)
        });
        let Some(own) = self.early.iter_mut().find(|set| set.need == need) else {
            if self.make_room(Some(&Footprint::new(case, placement))) {
                self.spawn(case.clone(), placement);
            } else {
                std::thread::sleep(MOMENT);
            }
            return None;
        };
        own.urge();
        own.advance(MOMENT);
        if own.is_starting() {
            self.start_another();
            return None;
        }
        let own = self.early.extract_if(.., |set| set.need == need).next()?;
        match own.workers {
            Ok(workers) => {
                await_probes_end();
                self.room.note_resident(&own.footprint, workers.workers().resident_bytes());
                self.at_work = Some(own.footprint);
                self.pace.begin_with(case);
                Some(Ok(workers.into_workers()))
            }
            Err(PoolError::Failed(failure))
                if own.had_company
                    && let Some(lack) = limits::shortage(&failure) =>
            {
                self.stop_overlapping(&lack);
                None
            }
            // A second try could hide a start that fails only now and then.
            Err(error) => Some(Err(with_caveat(error, own.had_company))),
        }
    }

    fn stop_overlapping(&mut self, lack: &str) {
        if std::mem::take(&mut self.may_overlap) {
            self.notes.push(format!(
                "workers could not start beside others, so from then on each set started alone: {lack}"
            ));
        }
    }

    /// A layout that has lost its workers to a case may well do so again, unless that was the last
    /// to be expected.
    pub fn keep_spare_for(&mut self, case: Option<&Case>) {
        let case = case.filter(|case| self.doomed.as_ref() != Some(case));
        self.want_spares(case.cloned(), 1, Urgency::Now);
    }

    fn want_spares(&mut self, first: Option<Case>, sets: usize, urgency: Urgency) {
        let first = first.filter(|_| self.settings.sabotage.is_empty());
        self.spares = first.map(|first| Spares { first, sets, urgency });
    }

    /// Whether the case can be sent as things are.
    pub fn is_clear_for(&mut self, case: &Case) -> bool {
        self.at_work.iter_mut().for_each(|footprint| footprint.grow_for(case));
        self.pace.go_on_to(case);
        self.fits(None, Urgency::Now, true) && (!needs_quiet(case) || self.is_quiet())
    }

    /// The same, but it sends sets away and urges them on, so no other case may be running.
    pub fn clear_for(&mut self, case: &Case) -> bool {
        self.is_clear_for(case) || (self.make_room(None) && (!needs_quiet(case) || self.quieten()))
    }

    /// Whether nothing is starting or ending any more.
    pub fn quieten(&mut self) -> bool {
        self.early.iter_mut().for_each(Early::urge);
        self.urge_endings();
        self.is_quiet()
    }

    fn is_quiet(&self) -> bool {
        !self.early.iter().any(Early::is_starting) && !self.is_any_leaving()
    }

    pub fn has_company(&self) -> bool {
        !self.early.is_empty() || self.is_any_leaving()
    }

    fn is_any_leaving(&self) -> bool {
        self.ending.iter().any(|set| set.outcome.is_none()) || !self.dismissed.is_empty()
    }

    fn urge_endings(&mut self) {
        self.ending.iter_mut().for_each(|set| set.workers.urge());
    }

    fn footprints(&self, with_leaving: bool) -> Vec<&Footprint> {
        let early = self.early.iter().filter(|set| set.workers.is_ok()).map(|set| &set.footprint);
        let ending = self.ending.iter().filter(|set| set.outcome.is_none());
        let leaving =
            ending.map(|set| &set.footprint).chain(self.dismissed.iter().map(|set| &set.footprint));
        self.at_work.iter().chain(early).chain(leaving.filter(|_| with_leaving)).collect()
    }

    fn fits(&self, more: Option<&Footprint>, urgency: Urgency, with_leaving: bool) -> bool {
        let mut sets = self.footprints(with_leaving);
        sets.extend(more);
        (self.may_overlap || sets.len() <= 1) && self.room.holds(&sets, urgency)
    }

    /// Sends away the sets that are needed last, and says whether enough have gone.
    fn make_room(&mut self, more: Option<&Footprint>) -> bool {
        while !self.fits(more, Urgency::Now, false)
            && let Some(last) = self.early.iter().rfind(|set| set.workers.is_ok())
        {
            let need = last.need.clone();
            self.forecast.add(last.first.clone());
            self.dismiss(|set| set.need == need);
        }
        let fits = self.fits(more, Urgency::Now, true);
        if !fits {
            self.urge_endings();
        }
        fits
    }

    /// Starts the set that will be needed next, if there is room for it.
    pub fn start_another(&mut self) {
        let holds_back = |set: &Early| match set.is_starting() {
            true => set.since.elapsed() < LEAD,
            // Its case would only have to wait for the new ones.
            false => needs_quiet(&set.first),
        };
        if !self.may_overlap || self.early.iter().any(holds_back) {
            return;
        }
        let sets_for = |need: &Need| self.early.iter().filter(|set| set.need == *need).count();
        let is_open =
            |need: &Need| (self.to_come.as_ref(), Unbounded).contains(need) && sets_for(need) == 0;
        let spares = self.spares.as_ref().filter(|Spares { first, sets, urgency }| {
            sets_for(&need_of(first, self.target)) < *sets
                && (*urgency == Urgency::Now || self.pace.is_calm())
        });
        let spare = spares.map(|it| (it.first.clone(), it.urgency));
        let starting = self.early.iter().filter(|set| set.is_starting()).count();
        if !self.pace.allows_another(starting, if spare.is_some() { 0 } else { self.early.len() }) {
            return;
        }
        let Some((first, urgency)) =
            spare.or_else(|| Some((self.forecast.next(is_open)?.clone(), Urgency::Ahead)))
        else {
            return;
        };
        if let Ok(placement) = Placement::for_case(&first, self.target)
            && self.fits(Some(&Footprint::new(&first, &placement)), urgency, true)
        {
            self.spawn(first, &placement);
        }
    }

    fn spawn(&mut self, first: Case, placement: &Placement) {
        let had_company = !self.footprints(true).is_empty();
        let set =
            Early { had_company, ..Early::spawn(first, placement, self.target, self.settings) };
        self.early.insert(self.early.partition_point(|it| it.need <= set.need), set);
        self.note_company();
    }

    fn note_company(&mut self) {
        if self.footprints(true).len() > 1 {
            let living = self.early.iter_mut().filter(|set| set.workers.is_ok());
            living.for_each(|set| set.had_company = true);
            self.ending.iter_mut().for_each(|set| set.had_company = true);
        }
    }

    fn dismiss(&mut self, is_unwanted: impl Fn(&Early) -> bool) {
        for mut set in self.early.extract_if(.., |set| is_unwanted(set)) {
            set.advance(Duration::ZERO);
            match set.workers.map_err(|error| with_caveat(error, set.had_company)) {
                Ok(workers) => {
                    self.dismissed.push(Dismissed::new(workers.into_workers(), set.footprint));
                }
                Err(PoolError::Failed(failure)) if limits::shortage(&failure).is_none() => {
                    self.unclaimed.push((set.first, failure));
                }
                Err(_) => {}
            }
        }
    }

    /// Begins the teardown of the workers that have run the cases.
    pub fn end(&mut self, workers: Workers) {
        let footprint = self.at_work.take().expect("the workers were claimed");
        self.ending.push_back(Ending::new(workers, footprint));
        self.note_company();
    }

    /// The workers that ran the cases are gone without a teardown.
    pub fn forget_workers(&mut self) {
        self.at_work = None;
    }

    pub fn is_a_teardown_late(&self) -> bool {
        self.ending.front().is_some_and(|set| set.since.elapsed() >= TIME_TO_END_ASIDE)
    }

    /// Waits a moment for the oldest teardown.
    pub fn press_teardown(&mut self) {
        if let Some(oldest) = self.ending.front_mut() {
            oldest.workers.urge();
            oldest.advance(MOMENT);
        }
    }

    /// The oldest teardown if it is over, with the cases that its workers had passed.
    pub fn take_teardown(&mut self) -> Option<(Teardown, Vec<Case>)> {
        let outcome = self.ending.front_mut()?.outcome.take()?;
        let oldest = self.ending.pop_front()?;
        let history = oldest.workers.workers().history.iter().filter(|_| outcome.is_err());
        let history = history.cloned().collect();
        Some((outcome, history))
    }

    /// Hears what every set has to say, unless it has only just done so. Says whether it has.
    pub fn look(&mut self) -> bool {
        if self.last_look.elapsed() < BETWEEN_LOOKS {
            return false;
        }
        self.early.iter_mut().for_each(|set| set.advance(Duration::ZERO));
        self.ending.iter_mut().for_each(|set| set.advance(Duration::ZERO));
        self.dismissed.retain(|set| !set.has_had_its_time());
        self.last_look = Instant::now();
        true
    }

    /// For a run that stops. They all leave side by side.
    pub fn dismiss_early_sets(&mut self) {
        self.may_overlap = false;
        for Early { workers, footprint, .. } in self.early.drain(..) {
            self.dismissed.extend(workers.map(|it| Dismissed::new(it.into_workers(), footprint)));
        }
    }
}

impl Drop for Backstage<'_> {
    fn drop(&mut self) {
        self.dismiss_early_sets();
        wait_until(Duration::MAX, || self.dismissed.iter().all(Dismissed::has_had_its_time));
    }
}
