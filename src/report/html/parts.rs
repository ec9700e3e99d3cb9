//! The parts that the sections of the page share.
//!
//! maud escapes every string. Text from a user or a library also goes through [`text`], [`lines`]
//! or [`command`], which spell out control characters and limit its length.

use maud::{Markup, Render, html};

use crate::model::printable_lines;

const LONGEST_TEXT: usize = 1000;
const LONGEST_BLOCK: usize = 12_000;
const LONGEST_COMMAND: usize = 30_000;

/// The most bytes that each list on the page may take. Together they stay under 2 MB.
pub mod room {
    pub const DEVICES: usize = 30_000;
    pub const GROUPS: usize = 300_000;
    pub const FAILED_CASES: usize = 300_000;
    pub const CHARTS: usize = 600_000;
    pub const LAYOUTS: usize = 80_000;
    pub const GRIDS: usize = 350_000;
    pub const REASONS: usize = 30_000;
    pub const NOTES: usize = 20_000;
    pub const TESTS: usize = 150_000;
}

fn shortened(plain: &str, limit: usize) -> Markup {
    let visible = printable_lines(plain);
    let (shown, rest) = visible.split_at(visible.floor_char_boundary(limit));
    html! { (shown) @if !rest.is_empty() { " " i { "[cut short]" } } }
}

pub fn text(plain: &str) -> Markup {
    shortened(plain, LONGEST_TEXT)
}

pub fn lines(block: &str) -> Markup {
    html! { pre wrap="wrap" { (shortened(block.trim_end(), LONGEST_BLOCK)) } }
}

/// A command is shown whole or not at all, because half of one would run something else.
pub fn command(words: &str) -> Markup {
    let words = printable_lines(words);
    match words.len() {
        ..=LONGEST_COMMAND => html! { pre wrap="wrap" class="command" { (words) } },
        _ => html! { i { "too long for this page; the console has it" } },
    }
}

/// Returns the first pieces that fit in `room` bytes, and a note if they are fewer than `total`.
pub fn fit(room: usize, total: u64, pieces: impl Iterator<Item = Markup>) -> (Markup, Markup) {
    let (mut kept, mut count) = (Markup::default(), 0);
    for piece in pieces {
        if kept.0.len() + piece.0.len() > room {
            break;
        }
        piece.render_to(&mut kept.0);
        count += 1;
    }
    let note = html! { (count) " of " (total) " are shown; " code { "--json" } " has all." };
    (kept, html! { @if count < total { p { i { (note) } } } })
}

/// A background colour that says how something went.
#[derive(Clone, Copy)]
pub struct Tone(&'static str);

impl Tone {
    pub const GOOD: Self = Self("#d3f5dc");
    pub const BAD: Self = Self("#ffcecb");
    pub const LATE: Self = Self("#e6d2ff");
    pub const DOUBTFUL: Self = Self("#fcefb4");
    pub const NEUTRAL: Self = Self("#eaeef2");

    pub fn cell(self, content: impl Render) -> Markup {
        html! { td bgcolor=(self.0) nowrap="nowrap" { (content) } }
    }
}

pub fn banner(tone: Tone, title: &str, content: Markup) -> Markup {
    html! {
        table.banner role="presentation" width="100%" cellpadding="14" bgcolor=(tone.0) {
            tr { td { h1 { (title) } (content) } }
        }
    }
}

/// Each row has a name and a value. A row without a value is left out.
pub fn facts(rows: &[(&str, Option<Markup>)]) -> Markup {
    html! {
        table.facts cellpadding="3" {
            @for (name, value) in rows.iter().filter_map(|row| Some((row.0, row.1.as_ref()?))) {
                tr valign="baseline" { th align="left" nowrap="nowrap" { (name) } td { (value) } }
            }
        }
    }
}

pub fn table<'a>(headings: impl IntoIterator<Item = &'a str>, rows: Markup) -> Markup {
    html! {
        table.ruled border="1" rules="all" bordercolor="#d1d9e0" cellpadding="4" {
            tr { @for heading in headings { th { (heading) } } }
            (rows)
        }
    }
}

pub fn folded(summary: impl Render, content: Markup) -> Markup {
    html! { details { summary { (summary) } (content) } }
}
