//! The verdict, the set-up, the skips and the list of tests.

use std::cmp::Reverse;

use maud::{Markup, display, html};

use super::parts::{Tone, banner, facts, fit, folded, room, table, text};
use crate::model::{Device, DeviceStatus, ErrCode, counted};
use crate::report::tally::{Standing, TestTally};
use crate::report::{Tally, Verdict, describe, devices};

fn tone(code: ErrCode) -> Tone {
    match code {
        ErrCode::Success => Tone::GOOD,
        ErrCode::Fail => Tone::BAD,
        ErrCode::Timeout => Tone::LATE,
    }
}

pub fn verdict(tally: &Tally) -> Markup {
    let verdict = tally.verdict();
    let tone = if let Verdict::Ran(code) = verdict { tone(code) } else { Tone::BAD };
    let content = html! {
        (describe::totals(tally))
        @if tally.info.stand_in { p { b { "There is " (describe::STAND_IN) "." } } }
        @if let Some(flaw) = &tally.ending.flaw { p { b { (text(flaw)) } } }
    };
    banner(tone, &verdict.to_string(), content)
}

pub fn set_up(tally: &Tally) -> Markup {
    let (info, target) = (&tally.info, &tally.info.target);
    let library = text(&devices::library_line(target));
    let device = |device: &Device| match (device.status, text(&devices::device_line(device))) {
        (DeviceStatus::Compatible | DeviceStatus::NotChosen, line) => line,
        (_, line) => html! { font color="#cf222e" { b { (line) } } },
    };
    let devices = list(room::DEVICES, target.devices.iter().map(device));
    let run = html! {
        "cclcheck " (env!("CARGO_PKG_VERSION")) ", seed " (info.seed)
        @if !info.is_open_ended {
            "; " (counted(tally.planned, "case")) " in " (counted(tally.tests.len() as u64, "test"))
            @if !info.suite_words.is_empty() {
                ", from " code { (text(&info.suite_words.join(" "))) }
            }
        }
    };
    let made = describe::provenance(info).into_iter();
    let rows = [
        ("Library", Some(html! { (library) ", " (display(target.fp8)) " fp8" })),
        ("Devices", Some(devices.unwrap_or_default())),
        ("Hosts", devices::tasks_line(target).map(|line| text(&line))),
        ("Run", Some(run)),
        ("Time", Some(text(&describe::time_spent(&tally.timing)))),
        ("Made", list(room::NOTES, made.map(|(name, value)| text(&format!("{name} {value}"))))),
        ("Notes", list(room::NOTES, describe::notes(tally).iter().map(|note| text(note)))),
    ];
    html! { h2 { "Set-up" } (facts(&rows)) }
}

fn list(room: usize, lines: impl ExactSizeIterator<Item = Markup>) -> Option<Markup> {
    let total = lines.len() as u64;
    let (shown, more) = fit(room, total, lines.map(|line| html! { (line) br; }));
    (total > 0).then(|| html! { (shown) (more) })
}

pub fn reasons(tally: &Tally) -> Markup {
    let mut reasons = Vec::from_iter(describe::reasons_of_run(tally));
    reasons.sort_by_key(|&(_, cases)| Reverse(cases));
    let rows = reasons.iter().map(|(reason, cases)| {
        html! { tr { td align="right" { (cases) } td { (text(reason)) } } }
    });
    let (rows, more) = fit(room::REASONS, reasons.len() as u64, rows);
    let table = table(["cases", "reason"], rows);
    html! { @if !reasons.is_empty() { h2 { "Skips and expected failures" } (table) (more) } }
}

pub fn tests(tally: &Tally) -> Markup {
    let mut tests: Vec<&TestTally> = tally.tests.iter().collect();
    tests.sort_by_key(|test| Reverse(test.counts.code().filter(|&code| code != ErrCode::Success)));
    let total = tests.len() as u64;
    let (rows, more) = fit(room::TESTS, total, tests.into_iter().map(test_row));
    let list = html! { (table(["result", "test", "cases", "seconds"], rows)) (more) };
    html! { h2 { "Tests" } (folded(counted(total, "test"), list)) }
}

fn test_row(test: &TestTally) -> Markup {
    let result = match test.standing() {
        Standing::Ran(code) => tone(code).cell(display(code)),
        Standing::Skipped => Tone::NEUTRAL.cell("SKIPPED"),
        Standing::Unfinished => Tone::DOUBTFUL.cell("UNFINISHED"),
    };
    let (name, seconds) = (text(&test.name), format!("{:.2}", test.timing.total().as_secs_f64()));
    html! {
        tr { (result) td { (name) } td { (display(test.counts)) } td align="right" { (seconds) } }
    }
}
