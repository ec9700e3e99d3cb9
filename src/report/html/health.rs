//! The suspects of `health`, and a matrix of the pairs' times for each size.

use std::collections::HashMap;

use maud::{Markup, html};

use super::parts::{Tone, fit, room, table, text};
use crate::model::{Gauge, PathTime, Timings, byte_size};
use crate::report::Tally;

/// Beyond this many ranks, a cell stands for several pairs.
const WIDEST_MATRIX: usize = 32;

pub fn section(tally: &Tally) -> Markup {
    let rows = tally.suspects.iter().map(|suspect| {
        let evidence = html! { @for line in &suspect.evidence { (text(line)) br; } };
        html! { tr { (Tone::BAD.cell(text(&suspect.title()))) td { (evidence) } } }
    });
    let (rows, more) = fit(room::NOTES, tally.suspects.len() as u64, rows);
    let total = tally.timings.len() as u64;
    let (matrices, more_matrices) = fit(room::CHARTS, total, tally.timings.iter().map(matrix));
    html! {
        @if !tally.suspects.is_empty() {
            h2 { "Suspects" } (table(["part", "evidence"], rows)) (more)
        }
        @if total > 0 { h2 { "Times of GPUs and links" } (matrices) (more_matrices) }
    }
}

fn matrix(timings: &Timings) -> Markup {
    let (ranks, is_own) = (timings.hosts.len(), timings.gauge == Gauge::Own);
    let block = ranks.div_ceil(WIDEST_MATRIX).max(1);
    let mut cells = HashMap::<(usize, usize), &PathTime>::new();
    for path in &timings.paths {
        let row = if is_own { 0 } else { path.from as usize / block };
        let shown = cells.entry((row, path.to as usize / block)).or_insert(path);
        if (path.slow, path.median_us) > (shown.slow, shown.median_us) {
            *shown = path;
        }
    }
    let label = |first: usize| match (first + block).min(ranks) - 1 {
        last if last == first => first.to_string(),
        last => format!("{first}-{last}"),
    };
    let labels = Vec::from_iter((0..ranks).step_by(block).map(label));
    let cell = |path: &PathTime| {
        let tone = match (path.slow, timings.compared) {
            (true, _) => Tone::BAD,
            (_, true) => Tone::GOOD,
            (_, false) => Tone::NEUTRAL,
        };
        let (median, tail) = (format!("{:.1}", path.median_us), format!("{:.0}", path.tail_us));
        tone.cell(html! { (median) @if path.slow { " " b { "slow" } } br; small { (tail) } })
    };
    let rows = html! {
        @for (row, name) in labels.iter().enumerate().take(if is_own { 1 } else { ranks }) {
            tr {
                th { @if is_own { "itself" } @else { (name) } }
                @for column in 0..labels.len() {
                    @if let Some(path) = cells.get(&(row, column)) { (cell(path)) } @else { td {} }
                }
            }
        }
    };
    let corner = if is_own { "rank" } else { "from \\ to" };
    html! {
        h3 { "Messages of " (byte_size(timings.bytes)) @if is_own { " within a GPU" } }
        p {
            "Each cell has the median time in microseconds, and below it the time of the slowest \
             message in a quiet visit."
            @if block > 1 { " It shows the slowest of its pairs." }
            @if !timings.compared { " Ranks share a GPU, so these times were not compared." }
        }
        (table([corner].into_iter().chain(labels.iter().map(String::as_str)), rows))
    }
}
