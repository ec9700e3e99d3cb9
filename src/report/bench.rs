//! The table that `cclcheck bench` prints.

use crate::model::{CaseResult, Measurement, RunInfo, RuntimeKind};

pub const ON_A_CPU: &str = "these figures are a CPU's, and say nothing about any GPU";

pub fn header(info: &RunInfo) -> Vec<String> {
    let target = &info.target;
    let mut lines =
        Vec::from_iter((target.runtime == RuntimeKind::Host).then(|| ON_A_CPU.to_owned()));
    lines.push(
        "checked: the calls of -c before each row's timing, and these of its timed calls".into(),
    );
    lines.push(format!(
        "{:<16} {:>12} {:>11} {:>5} {:>5} {:>4} {:>5} {:>11} {:>11} {:>10} {:>10} {:>7} {:>7}",
        "collective",
        "size B",
        "count",
        "type",
        "op",
        "root",
        "place",
        "median us",
        "p99 us",
        "algbw GB/s",
        "busbw GB/s",
        "slowest",
        "checked"
    ));
    lines
}

pub fn row(result: &CaseResult) -> Option<String> {
    let call = result.case.program()?.calls().next()?;
    let Measurement { bytes, median_us, p99_us, algorithm_gb_s, bus_gb_s, slowest_rank, .. } =
        result.measurement.as_ref()?;
    let or_dash = |applies: bool, text: String| if applies { text } else { "-".to_owned() };
    let op = or_dash(call.collective.reduces(), call.op.to_string());
    let root = or_dash(call.collective.has_root(), call.root.to_string());
    let (collective, count, datatype) = (call.collective, call.count, call.datatype);
    let place = if call.is_in_place() && call.collective.has_placement() { "in" } else { "out" };
    let mut row = format!(
        "{collective:<16} {bytes:>12} {count:>11} {datatype:>5} {op:>5} {root:>4} {place:>5} \
         {median_us:>11.2} {p99_us:>11.2} {algorithm_gb_s:>10.2} {bus_gb_s:>10.2} {slowest_rank:>7}"
    );
    row.extend(result.measurement.as_ref()?.checked.map(|checked| format!(" {checked:>7}")));
    if let Some(Measurement { checked_run_us: Some(checked), copies_us: Some(copies), .. }) =
        result.measurement
    {
        row += &format!(
            "\n  a checked run takes {checked:.0} us, {:.2}x the {copies:.0} us of its copies",
            checked / copies
        );
    }
    Some(row)
}
