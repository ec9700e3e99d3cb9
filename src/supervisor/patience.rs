//! When to stop trying. Each failure costs fresh workers and each hang a whole timeout, so a
//! library that is broken everywhere would otherwise take hours.

use std::time::Duration;

use crate::model::ErrCode;

const FAILED_STARTS_IN_A_ROW: u32 = 3;
const HANGS_IN_A_ROW_FOR_A_TEST: u32 = 4;
const HANGS_IN_A_ROW_FOR_A_LAYOUT: u32 = 6;
const FAILURES_FOR_A_TEST: u32 = 64;
/// Once failures have cost this much, a test ends at its first in each layout. At twice this, a
/// layout does.
const TIME_FOR_FAILURES: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Patience {
    time_lost: Duration,
    layout: InLayout,
}

#[derive(Default)]
struct InLayout {
    failed_starts: u32,
    hangs: u32,
    given_up: Option<String>,
    test: String,
    test_failures: u32,
    test_given_up: Option<String>,
}

impl Patience {
    pub fn next_layout(&mut self) {
        self.layout = InLayout::default();
    }

    pub fn reason_to_give_up(&self, test: &str) -> Option<String> {
        let for_test = self.layout.test_given_up.as_ref().filter(|_| self.layout.test == test);
        self.layout.given_up.as_ref().or(for_test).cloned()
    }

    pub fn passed(&mut self) {
        (self.layout.failed_starts, self.layout.hangs) = (0, 0);
    }

    pub fn failed(&mut self, test: &str, code: ErrCode, at_start: bool, cost: Duration) {
        self.time_lost += cost;
        let layout = &mut self.layout;
        if layout.test != test {
            (layout.test, layout.test_failures, layout.test_given_up) = (test.to_owned(), 0, None);
        }
        layout.test_failures += 1;
        layout.failed_starts = if at_start { layout.failed_starts + 1 } else { 0 };
        layout.hangs = if code == ErrCode::Timeout { layout.hangs + 1 } else { 0 };

        let out_of_time = || format!("failures had cost over {TIME_FOR_FAILURES:?}");
        if layout.failed_starts >= FAILED_STARTS_IN_A_ROW {
            layout.given_up =
                Some(format!("the layout failed to start {} times", layout.failed_starts));
        } else if layout.hangs >= HANGS_IN_A_ROW_FOR_A_LAYOUT {
            layout.given_up = Some(format!("{} cases of the layout hung in a row", layout.hangs));
        } else if self.time_lost >= 2 * TIME_FOR_FAILURES {
            layout.given_up = Some(out_of_time());
        } else if layout.hangs >= HANGS_IN_A_ROW_FOR_A_TEST {
            layout.test_given_up = Some("the cases before it hung, one after another".to_owned());
        } else if layout.test_failures >= FAILURES_FOR_A_TEST {
            layout.test_given_up =
                Some(format!("{FAILURES_FOR_A_TEST} cases of the test had failed in this layout"));
        } else if self.time_lost >= TIME_FOR_FAILURES {
            layout.test_given_up = Some(out_of_time());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hangs_give_up_the_test_and_then_the_layout() {
        let mut patience = Patience::default();
        let mut hang = |test| {
            patience.failed(test, ErrCode::Timeout, false, Duration::ZERO);
            ["A.A", "Z.Z"].map(|test| patience.reason_to_give_up(test).is_some())
        };
        assert_eq!(["A.A"; 3].map(&mut hang), [[false, false]; 3]);
        assert_eq!(hang("A.A"), [true, false]);
        assert_eq!(hang("B.B"), [false, false]);
        assert_eq!(hang("C.C"), [true, true]);
        patience.next_layout();
        assert_eq!(patience.reason_to_give_up("A.A"), None);
    }

    #[test]
    fn a_pass_ends_a_streak() {
        let mut patience = Patience::default();
        for _ in 0..10 {
            patience.failed("A.A", ErrCode::Timeout, true, Duration::ZERO);
            patience.passed();
        }
        assert_eq!(patience.reason_to_give_up("A.A"), None);
    }
}
