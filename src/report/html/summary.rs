//! The verdict, the set-up, the skips and the list of tests.

use std::cmp::Reverse;

use super::markup::{Tone, banner, facts, fit, folded, number, room, table, text};
use crate::model::{Device, DeviceStatus, ErrCode, counted};
use crate::report::tally::{Standing, TestTally};
use crate::report::{Tally, Verdict, describe, devices};

fn tone(code: ErrCode) -> Tone {
    match code {
        ErrCode::Success => Tone::Good,
        ErrCode::Fail => Tone::Bad,
        ErrCode::Timeout => Tone::Late,
    }
}

pub fn verdict(tally: &Tally) -> String {
    let verdict = tally.verdict();
    let tone = if let Verdict::Ran(code) = verdict { tone(code) } else { Tone::Bad };
    let mut content = describe::totals(tally);
    if tally.info.stand_in {
        content += &format!("<p><b>There is {}.</b></p>", describe::STAND_IN);
    }
    content.extend(tally.ending.flaw.iter().map(|flaw| format!("<p><b>{}</b></p>", text(flaw))));
    banner(tone, &verdict.to_string(), &content)
}

pub fn set_up(tally: &Tally) -> String {
    let (info, target) = (&tally.info, &tally.info.target);
    let device = |device: &Device| match (device.status, text(&devices::device_line(device))) {
        (DeviceStatus::Compatible | DeviceStatus::NotChosen, line) => format!("{line}<br>"),
        (_, line) => format!("<font color=\"#cf222e\"><b>{line}</b></font><br>"),
    };
    let (devices, more) =
        fit(room::DEVICES, target.devices.len() as u64, target.devices.iter().map(device));
    let mut run = format!("cclcheck {}, seed {}", env!("CARGO_PKG_VERSION"), info.seed);
    if !info.is_open_ended {
        let tests = counted(tally.tests.len() as u64, "test");
        run += &format!("; {} in {tests}", counted(tally.planned, "case"));
        if !info.suite_words.is_empty() {
            run += &format!(", from <code>{}</code>", text(&info.suite_words.join(" ")));
        }
    }
    let library = format!("{}, {} fp8", text(&devices::library_line(target)), target.fp8);
    let mut rows = vec![("Library", library), ("Devices", devices + &more)];
    rows.extend(devices::tasks_line(target).map(|line| ("Hosts", text(&line))));
    rows.extend([("Run", run), ("Time", describe::time_spent(&tally.timing))]);
    let made =
        describe::provenance(info).into_iter().map(|(name, value)| format!("{name} {value}"));
    for (name, lines) in [("Made", made.collect()), ("Notes", describe::notes(tally))] {
        let each = lines.iter().map(|line| format!("{}<br>", text(line)));
        let (shown, more) = fit(room::NOTES, lines.len() as u64, each);
        rows.extend((!lines.is_empty()).then(|| (name, shown + &more)));
    }
    format!("<h2>Set-up</h2>\n{}", facts(&rows))
}

pub fn reasons(tally: &Tally) -> String {
    let mut reasons = Vec::from_iter(describe::reasons_of_run(tally));
    if reasons.is_empty() {
        return String::new();
    }
    reasons.sort_by_key(|&(_, cases)| Reverse(cases));
    let row = |(reason, cases): &(&str, u64)| {
        format!("<tr>{}<td>{}</td></tr>\n", number(cases), text(reason))
    };
    let (rows, more) = fit(room::REASONS, reasons.len() as u64, reasons.iter().map(row));
    format!("<h2>Skips and expected failures</h2>\n{}{more}", table(["cases", "reason"], &rows))
}

pub fn tests(tally: &Tally) -> String {
    let mut tests: Vec<&TestTally> = tally.tests.iter().collect();
    tests.sort_by_key(|test| Reverse(test.counts.code().filter(|&code| code != ErrCode::Success)));
    let row = |test: &&TestTally| {
        let result = match test.standing() {
            Standing::Ran(code) => tone(code).cell(&code.to_string()),
            Standing::Skipped => Tone::Neutral.cell("SKIPPED"),
            Standing::Unfinished => Tone::Doubtful.cell("UNFINISHED"),
        };
        let seconds = number(format_args!("{:.2}", test.timing.total().as_secs_f64()));
        format!("<tr>{result}<td>{}</td><td>{}</td>{seconds}</tr>\n", text(&test.name), test.counts)
    };
    let (rows, more) = fit(room::TESTS, tests.len() as u64, tests.iter().map(row));
    let list = table(["result", "test", "cases", "seconds"], &rows) + &more;
    format!("<h2>Tests</h2>\n{}", folded(&counted(tests.len() as u64, "test"), &list))
}
