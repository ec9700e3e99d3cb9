//! The lines on standard output. Parsers look for the words `on`, `bandwidth` and `FAILED`, and take
//! any line that starts with a digit for a row, so no line of cclcheck's own may have them.

use std::path::Path;

use super::sheet::{Cell, Heading, Row, Sheet, now};
use crate::model::{RuntimeKind, Stopwatch};
use crate::report::bench::ON_A_CPU;

/// The releases whose output this is.
const NCCL_TESTS: &str = "2.19.6";
const RCCL_TESTS: &str = "2.18.3";

pub fn head(heading: &Heading, json: Option<&Path>) -> Vec<String> {
    let (family, release) =
        if heading.is_rccl() { ("rccl", RCCL_TESTS) } else { ("nccl", NCCL_TESTS) };
    let Heading { name, crew, bytes, unalign, seed, .. } = heading;
    let Stopwatch { warm_ups, iterations, aggregated, checks, graph_launches, .. } = heading.watch;
    let step = match heading.step_factor {
        0 | 1 => format!("{}(bytes)", heading.step_bytes),
        factor => format!("{factor}(factor)"),
    };
    let code = heading.version_code();
    let mut lines =
        Vec::from_iter(json.map(|it| format!("# Writing JSON output to {}", it.display())));
    lines.extend([
        format!(
            "# {family}-tests version {release} {family}-headers={code} {family}-library={code}"
        ),
        format!("# Collective test starting: {name}"),
        format!(
            "# nThread {} nGpus {} minBytes {} maxBytes {} step: {step} warmup iters: {warm_ups} \
             iters: {iterations} agg iters: {aggregated} validation: {checks} \
             graph: {graph_launches} unalign: {unalign}",
            crew.threads,
            crew.ranks_per_thread,
            bytes.start(),
            bytes.end(),
        ),
        format!("# measured by cclcheck {} with --seed {seed}", env!("CARGO_PKG_VERSION")),
    ]);
    lines.extend((heading.runtime == RuntimeKind::Host).then(|| format!("# {ON_A_CPU}")));
    lines.extend(["#", "# Using devices"].map(str::to_owned));
    lines.extend(heading.seats.iter().enumerate().map(|(rank, seat)| {
        format!(
            "#  Rank {rank:2} Group {:2} Pid {:6} on {:>10} device {:2} [{}] {}",
            seat.group,
            seat.process,
            seat.host,
            seat.device.index,
            seat.bus(),
            seat.device.properties.name
        )
    }));
    lines.push("#".to_owned());
    lines.extend(titles(heading));
    lines
}

fn titles(heading: &Heading) -> [String; 3] {
    let title = |&in_place: &bool| match in_place {
        false => format!("{:>23}{:10}", "out-of-place", ""),
        true => format!("{:>21}{:10}", "in-place", ""),
    };
    let halves = String::from_iter(heading.placements.iter().map(title));
    let line = |label: [&str; 5], cell: [&str; 4], last: &str| {
        let mut line = columns(label, heading.placements.iter().map(|_| cell));
        line.replace_range(..1, "#");
        line + " " + &if heading.shows_timestamps { format!("{last:>19}") } else { String::new() }
    };
    let time = if heading.shows_enqueue { "cputime" } else { "time" };
    [
        format!("#{:51}{halves}", ""),
        line(
            ["size", "count", "type", "redop", "root"],
            [time, "algbw", "busbw", "#wrong"],
            "timestamp",
        ),
        line(["(B)", "(elements)", "", "", ""], ["(us)", "(GB/s)", "(GB/s)", ""], "(UTC)"),
    ]
}

fn columns<T: std::fmt::Display>(label: [T; 5], cells: impl Iterator<Item = [T; 4]>) -> String {
    let [size, count, datatype, op, root] = label;
    let cell = |[time, algorithm, bus, wrong]: [T; 4]| {
        format!("  {time:>7}  {algorithm:>6}  {bus:>6}  {wrong:>6}")
    };
    format!("{size:>12}  {count:>12}  {datatype:>8}  {op:>6}  {root:>6}")
        + &String::from_iter(cells.map(cell))
}

pub fn row(heading: &Heading, Row { label, cells }: &Row) -> String {
    let cell = |cell: &Cell| {
        let wrong = cell.wrong.map_or("N/A".to_owned(), |wrong| wrong.to_string());
        [fitted(cell.micros, 7), fitted(cell.algorithm_gb_s, 6), fitted(cell.bus_gb_s, 6), wrong]
    };
    let label = [
        label.call.size_bytes(heading.team).to_string(),
        label.call.count.to_string(),
        heading.type_name(label.call.datatype).to_owned(),
        label.op_name().to_owned(),
        label.root().to_string(),
    ];
    let stamp = if heading.shows_timestamps { format!("  {}", now()) } else { String::new() };
    columns(label, cells.iter().map(cell)) + &stamp
}

pub fn foot(sheet: &Sheet) -> Vec<String> {
    let word = |is_good| if is_good { "OK" } else { "FAILED" };
    let (mean, speed) =
        (six_digits(sheet.mean_bus_gb_s()), sheet.is_fast_enough().map_or("", word));
    vec![
        format!("# Out of bounds values : {} {}", sheet.wrong_cells, word(sheet.wrong_cells == 0)),
        format!("# Avg bus bandwidth    : {mean} {speed}"),
        "#".to_owned(),
        format!("# Collective test concluded: {}", sheet.heading.name),
        "#".to_owned(),
        String::new(),
    ]
}

/// Drops decimals until it fits. It never has an exponent, which parsers cannot read.
fn fitted(value: f64, width: usize) -> String {
    let mut forms = [2, 1].into_iter().map(|decimals| format!("{value:.decimals$}"));
    forms.find(|text| text.len() <= width).unwrap_or_else(|| format!("{value:.0}"))
}

fn six_digits(value: f64) -> String {
    format!("{value:.5e}").parse().unwrap_or(value).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_plain_decimals_at_any_size() {
        let cells = [0.004, 999.994, 1234.56, 99999.4, 1.5e7].map(|value| fitted(value, 6));
        assert_eq!(cells, ["0.00", "999.99", "1234.6", "99999", "15000000"]);
        let means = [0.0, 0.1, 1.234_567e-5, 312.345_67].map(six_digits);
        assert_eq!(means, ["0", "0.1", "0.0000123457", "312.346"]);
    }
}
