//! When more workers may start beside the cases.
//!
//! CUDA's driver makes and ends things in turn for all processes. So a start holds up any case that
//! connects, allocates or registers meanwhile, and costs least beside a sweep that does none of that.

use super::sets::needs_quiet;
use crate::model::{Case, Memory, Program, RuntimeKind, WORLD};

/// More would only take longer each.
const MOST_STARTING: usize = 3;
/// Outside a calm stretch.
const MOST_AHEAD: usize = 2;

pub struct Pace {
    has_serial_driver: bool,
    stretch: Stretch,
}

#[derive(PartialEq)]
enum Stretch {
    /// The test of this name is the workers' first, or it has other memory than they start with.
    BusyFor(String),
    Calm,
    /// Suites put the tests that make communicators together, after their sweeps.
    Busy,
}

impl Pace {
    pub fn new(runtime: RuntimeKind) -> Self {
        Self { has_serial_driver: runtime == RuntimeKind::Cuda, stretch: Stretch::Busy }
    }

    pub fn begin_with(&mut self, first: &Case) {
        self.stretch = Stretch::BusyFor(first.test().to_owned());
    }

    pub fn go_on_to(&mut self, case: &Case) {
        if self.stretch == Stretch::Busy {
            return;
        }
        let makes = |it: &Program| it.makings().next().is_some() || it.uses_up(WORLD);
        let allocates = |it: &Program| {
            it.has_register_step() || it.buffers.iter().any(|it| it.memory != Memory::Device)
        };
        if needs_quiet(case) || case.program().is_none_or(makes) {
            self.end();
        } else if case.program().is_some_and(allocates) {
            self.begin_with(case);
        } else if matches!(&self.stretch, Stretch::BusyFor(test) if test != case.test()) {
            self.stretch = Stretch::Calm;
        }
    }

    pub fn end(&mut self) {
        self.stretch = Stretch::Busy;
    }

    pub fn is_calm(&self) -> bool {
        !self.has_serial_driver || self.stretch == Stretch::Calm
    }

    /// `ahead` counts the sets that will be needed before it, and `starting` those that are not ready.
    pub fn allows_another(&self, starting: usize, ahead: usize) -> bool {
        !self.has_serial_driver
            || (starting < MOST_STARTING && (self.is_calm() || ahead < MOST_AHEAD))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::{Plan, Selection};

    #[test]
    fn only_later_sweeps_are_calm() {
        let text = "{suite: T, defaults: {collective: all_reduce, counts: [1, 2], ranks: 2, modes: threads},
            tests: [{name: First}, {name: Sweep}, {name: Window, memory: window}, {name: Again},
                    {name: Managed, memory: managed},
                    {name: Split, split: whole}, {name: Late}]}";
        let suites = crate::suite::parse("t", text.as_bytes()).unwrap();
        let cases = Vec::from_iter(Plan::new(suites, &Selection::default(), None).unwrap().cases());
        let (mut pace, mut calm) = (Pace::new(RuntimeKind::Cuda), Vec::new());
        pace.begin_with(&cases[0]);
        for case in &cases {
            pace.go_on_to(case);
            assert!(pace.allows_another(1, 1) && !pace.allows_another(MOST_STARTING, 0));
            calm.extend(pace.allows_another(0, 9).then(|| case.test()));
        }
        assert_eq!(calm, ["T.Sweep", "T.Sweep", "T.Again", "T.Again"]);
        assert!(Pace::new(RuntimeKind::Hip).allows_another(9, 9));
    }
}
