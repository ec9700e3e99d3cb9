//! Cases made from a program rather than from a suite. Each goes through its own suite text, so the
//! text that a user is given runs exactly that case, with the same data.

use super::{Plan, Selection};
use crate::model::{Case, Layout, Program};
use crate::program::{suite_file, test_inline};
use crate::suite::{self, Suite};

/// The case, and the text that `--case` takes for it. `None` if the program is not valid.
pub fn inline_case(layout: &Layout, program: &Program) -> Option<(String, Case)> {
    let text = test_inline(layout, program);
    let case =
        only_case(vec![suite::inline(&text).ok()?]).filter(|case| *case.layout == *layout)?;
    Some((text, case))
}

/// The same as a suite file with one test.
pub fn file_case(
    suite: &str,
    test: &str,
    layout: &Layout,
    program: &Program,
) -> Option<(String, Case)> {
    let text = suite_file(suite, test, layout, program);
    let case = only_case(suite::parse(suite, text.as_bytes()).ok()?)
        .filter(|case| *case.layout == *layout)?;
    Some((text, case))
}

pub fn only_case(suites: Vec<Suite>) -> Option<Case> {
    let case = Plan::new(suites, &Selection::default(), None).ok()?.cases().next();
    case.filter(|case| case.program().is_some())
}
