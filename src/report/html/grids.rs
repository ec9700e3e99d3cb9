//! What was covered and how it went: collective by datatype, for each mode and rank count.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use maud::{Markup, display, html};

use super::parts::{Tone, fit, room, table};
use crate::model::{CaseResult, Collective, Datatype, ErrCode, Mode, Named, counted, set_of};
use crate::report::tally::Counts;

/// A case counts in one cell only, so that a failed group does not blame each collective in it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Heading<T> {
    Only(T),
    Mixed,
    /// The case makes no calls of its own, such as a test function.
    Other,
}

impl<T: Named + PartialEq> Heading<T> {
    fn of(mut values: impl Iterator<Item = T>) -> Self {
        match values.next() {
            Some(first) if values.all(|value| value == first) => Self::Only(first),
            Some(_) => Self::Mixed,
            None => Self::Other,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Only(value) => value.name(),
            Self::Mixed => "mixed",
            Self::Other => "other",
        }
    }
}

#[derive(Default)]
struct Grid {
    whole: Counts,
    cells: BTreeMap<(Heading<Collective>, Heading<Datatype>), Counts>,
}

/// There is one grid for each rank count and mode.
#[derive(Default)]
pub struct Grids(BTreeMap<(u32, Mode), Grid>);

/// A way for a case to end: how many did, its symbol, its colour and its words.
type Mark = (u64, char, Tone, &'static str);

/// The worst comes first.
fn marks(counts: &Counts) -> [Mark; 6] {
    [
        (counts.timed_out, '◷', Tone::LATE, "timed out"),
        (counts.failed, '✗', Tone::BAD, "failed"),
        (counts.not_run, '?', Tone::DOUBTFUL, "not run"),
        (counts.expected_failures, '!', Tone::DOUBTFUL, "failed as expected"),
        (counts.passed, '✓', Tone::GOOD, "passed"),
        (counts.skipped, '–', Tone::NEUTRAL, "skipped"),
    ]
}

fn cell(counts: Option<&Counts>) -> Markup {
    let worst = counts.and_then(|counts| marks(counts).into_iter().find(|mark| mark.0 > 0));
    let Some((count, symbol, tone, _)) = worst else { return html! { td {} } };
    let total = counts.map_or(0, Counts::total);
    tone.cell(html! { (symbol) " " (count) @if count < total { "/" (total) } })
}

fn row(heading: &str, cells: impl Iterator<Item = Markup>) -> Markup {
    html! { tr { th align="left" { (heading) } @for cell in cells { (cell) } } }
}

impl Grids {
    pub fn add(&mut self, result: &CaseResult) {
        let calls = || result.case.program().into_iter().flat_map(|program| program.calls());
        let collective = Heading::of(calls().map(|call| call.collective));
        let datatype = Heading::of(calls().map(|call| call.datatype));
        let grid = self.0.entry((result.case.layout.ranks, result.case.layout.mode)).or_default();
        grid.whole.add(&result.outcome);
        grid.cells.entry((collective, datatype)).or_default().add(&result.outcome);
    }

    pub fn section(&self) -> Markup {
        if self.0.is_empty() {
            return Markup::default();
        }
        let legend = marks(&Counts::default()).map(|(_, mark, _, words)| format!("{mark} {words}"));
        let mut grids = Vec::from_iter(&self.0);
        let trouble = |grid: &Grid| grid.whole.code().filter(|&code| code != ErrCode::Success);
        grids.sort_by_key(|(_, grid)| Reverse(trouble(grid)));
        let drawn = grids.iter().map(|&(&(ranks, mode), grid)| grid.draw(mode, ranks));
        let (drawn, more) = fit(room::GRIDS, grids.len() as u64, drawn);
        let key = "A cell shows its worst result, and how many of its cases had it: ";
        html! {
            h2 { "Coverage" }
            p { small { (key) (legend.join(", ")) "." } }
            @if grids.len() > 2 { (self.overview()) }
            div.grids { (drawn) }
            (more)
        }
    }

    fn overview(&self) -> Markup {
        let rank_counts = set_of(self.0.keys().map(|key| key.0));
        let modes = set_of(self.0.keys().map(|key| key.1));
        let rows = rank_counts.iter().map(|&ranks| {
            let whole = |&mode| cell(self.0.get(&(ranks, mode)).map(|grid| &grid.whole));
            row(&counted(ranks.into(), "rank"), modes.iter().map(whole))
        });
        let (rows, more) = fit(room::LAYOUTS, rank_counts.len() as u64, rows);
        let headings = [""].into_iter().chain(modes.iter().map(|mode| mode.name()));
        html! { (table(headings, rows)) (more) }
    }
}

impl Grid {
    fn draw(&self, mode: Mode, ranks: u32) -> Markup {
        let collectives = set_of(self.cells.keys().map(|key| key.0));
        let datatypes = set_of(self.cells.keys().map(|key| key.1));
        let rows = collectives.iter().map(|&collective| {
            let cell = |&datatype| cell(self.cells.get(&(collective, datatype)));
            row(collective.name(), datatypes.iter().map(cell))
        });
        let headings = [""].into_iter().chain(datatypes.iter().map(|datatype| datatype.name()));
        let title = format!("{mode}, {}", counted(ranks.into(), "rank"));
        html! {
            div {
                h3 { (title) " " small { "(" (display(self.whole)) ")" } }
                (table(headings, html! { @for row in rows { (row) } }))
            }
        }
    }
}
