//! Which sets of workers the run is going to need. It is only a guess, and decides no verdict.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::Peekable;
use std::sync::Arc;

use super::judge::Judge;
use crate::model::{Case, ExpectedFailure, Layout, Target, Work};
use crate::supervisor::skip::eligibility;
use crate::supervisor::switches::Registration;

/// What the cases that share a set of workers have in common. A plan's are in ascending order.
pub type Need = (Arc<Layout>, Registration);

pub fn need_of(case: &Case, target: &Target) -> Need {
    (case.layout.clone(), Registration::of(case, target))
}

pub struct Forecast<'a> {
    target: &'a Target,
    samples: Peekable<Box<dyn Iterator<Item = Case> + 'a>>,
    /// Each with the first case that can run.
    needs: BTreeMap<Need, Case>,
    judge: Judge<'a>,
    doomed: BTreeMap<Need, Doomed<'a>>,
}

/// The samples that are expected to fail on one set of workers, and so to end them.
pub struct Doomed<'a> {
    pub last: Case,
    pub reasons: BTreeSet<&'a str>,
}

impl<'a> Forecast<'a> {
    /// `samples` are some cases of each layout, in the order of the run.
    pub fn new(
        samples: impl Iterator<Item = Case> + 'a,
        target: &'a Target,
        expected: &'a [ExpectedFailure],
    ) -> Self {
        let samples: Box<dyn Iterator<Item = Case>> = Box::new(samples);
        let (judge, needs, doomed) =
            (Judge::new(target, expected), BTreeMap::new(), BTreeMap::new());
        Self { target, samples: samples.peekable(), needs, judge, doomed }
    }

    pub fn add(&mut self, case: Case) {
        let need = need_of(&case, self.target);
        // A lone rank outlives a refusal.
        let reasons =
            if case.layout.ranks > 1 { self.judge.reasons_to_fail(&case) } else { Vec::new() };
        if (!reasons.is_empty() || !self.needs.contains_key(&need))
            && case.work != Work::StackSize
            && eligibility::skip_reason(&case, self.target).is_none()
        {
            if !reasons.is_empty() {
                let mut all = self.doomed.remove(&need).map(|it| it.reasons).unwrap_or_default();
                all.extend(reasons);
                self.doomed.insert(need.clone(), Doomed { last: case.clone(), reasons: all });
            }
            self.needs.entry(need).or_insert(case);
        }
    }

    pub fn take_doomed(&mut self, need: &Need) -> Option<Doomed<'a>> {
        while let Some(case) = self.samples.next_if(|case| case.layout <= need.0) {
            self.add(case);
        }
        self.doomed.remove(need)
    }

    /// The first case of the earliest need that `is_open`. Those before that are forgotten.
    pub fn next(&mut self, is_open: impl Fn(&Need) -> bool) -> Option<&Case> {
        loop {
            while let Some(entry) = self.needs.first_entry().filter(|it| !is_open(it.key())) {
                entry.remove();
            }
            let earliest = self.needs.keys().next().map(|(layout, _)| layout.clone());
            let is_due = |case: &Case| earliest.is_none_or(|it| case.layout <= it);
            match self.samples.next_if(is_due) {
                Some(case) if is_open(&need_of(&case, self.target)) => self.add(case),
                Some(_) => {}
                None => return self.needs.values().next(),
            }
        }
    }
}
