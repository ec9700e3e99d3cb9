//! The rules by which five public tools read nccl-tests, each with the flags that it passes.

use super::{linked, perf, streams};
use crate::sandbox::{Expect, wrapped};

fn is_plain_decimal(word: &str) -> bool {
    word.parse::<f64>().is_ok() && word.chars().all(|c| c.is_ascii_digit() || c == '.')
}

/// Standard error is mixed in, as a job's log has it.
fn log_of(line: &str) -> String {
    perf(&linked(), line).exits(0)
}

#[test]
fn superbench_finds_its_columns_from_the_right() {
    let text = log_of("all_reduce_perf -b 8 -e 32 -f 2 -g 2 -c 0 -n 2 -w 1 -G 1 -d float");
    let table =
        &text[text.rfind("out-of-place").unwrap()..text.find("Out of bounds values").unwrap()];
    let mut lines = table.lines().skip(1).map(|line| line.trim_matches([' ', '#']));
    let header = Vec::from_iter(lines.next().unwrap().split_whitespace());
    let column = |name: &str| header.iter().rposition(|word| *word == name).unwrap();
    assert_eq!(["size", "time", "algbw", "busbw"].map(column), [0, 9, 10, 11]);
    let rows = lines.filter(|line| line.starts_with(|c: char| c.is_ascii_digit()));
    let rows = Vec::from_iter(rows.map(|row| Vec::from_iter(row.split_whitespace())));
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row[0])), ["8", "16", "32"]);
    for row in rows {
        assert!(
            row.len() == header.len() && row[9..12].iter().all(|it| is_plain_decimal(it)),
            "{text}"
        );
    }
}

#[test]
fn azures_check_takes_the_sixth_word_of_the_first_line_about_bandwidth() {
    let line = "all_reduce_perf -b 64K -f 2 -g 2 -e 64K -c 1 -x HSA_NO_SCRATCH_RECLAIM=1";
    let verdict = |text: &str| {
        let line = text.lines().find(|it| it.contains("FAILED") || it.contains("bandwidth"))?;
        line.split_whitespace().nth(5).filter(|_| !line.contains("FAILED")).map(is_plain_decimal)
    };
    assert_eq!(verdict(&log_of(line)), Some(true));
    let sandbox = linked();
    let (text, _) = streams(wrapped(&mut perf(&sandbox, &line.replace("64K", "1536")), "wrong"), 7);
    assert_eq!(verdict(&text), None);
}

#[test]
fn googles_scanner_takes_rows_of_13_fields_the_average_and_the_hosts() {
    let text = log_of("all_gather_perf -b 1K -e 4K -f 2 -g 2 -w 2 --iters 2 -c 0");
    let rows = text.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    let rows = Vec::from_iter(rows.filter(|row| row.len() == 13 && row[2] == "float"));
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row[0])), ["1024", "2048", "4096"]);
    assert!(rows.iter().all(|row| is_plain_decimal(row[9]) && is_plain_decimal(row[11])));
    let after = text.split_once("# Avg bus bandwidth").unwrap().1.trim_start().strip_prefix(':');
    assert!(after.unwrap().trim_start().starts_with(|c: char| c.is_ascii_digit()));
    let hosts = text.split(" on ").skip(1).map(|rest| rest.split_whitespace().next().unwrap());
    let own = rustix::system::uname().nodename().to_str().unwrap().to_owned();
    assert_eq!(Vec::from_iter(hosts), [&own, &own]);
}

#[test]
fn awss_scripts_take_indented_lines_that_start_with_a_digit() {
    let sandbox = linked();
    let mut command = perf(&sandbox, "alltoall_perf -b 8 -e 64 -f 2 -g 2 -c 1 -n 2");
    let text = command.env("NCCL_TESTS_SPLIT_MASK", "0x0").exits(0);
    let is_row = |line: &&str| line.trim_start().starts_with(|c: char| c.is_ascii_digit());
    let rows = Vec::from_iter(text.lines().filter(is_row));
    assert_eq!(rows.len(), 4, "{text}");
    for line in rows {
        let row = Vec::from_iter(line.split_whitespace());
        assert!(line.starts_with(' ') && line.len() == 118 && row.len() == 13, "{line}");
        assert!(
            [0, 1, 5, 6, 7, 8, 9, 10, 11].iter().all(|&at| is_plain_decimal(row[at])),
            "{line}"
        );
    }
}

#[test]
fn dcgm_gives_no_arguments_and_wants_both_footers_without_a_failure() {
    let footers = |text: &str| {
        ["# Out of bounds values", "# Avg bus bandwidth"].map(|start| {
            !text.lines().find(|line| line.starts_with(start)).unwrap().contains("FAILED")
        })
    };
    let text = log_of("all_reduce_perf");
    assert_eq!(footers(&text), [true, true]);
    let defaults = "# nThread 1 nGpus 1 minBytes 33554432 maxBytes 33554432 step: 1048576(bytes) \
                    warmup iters: 1 iters: 20 agg iters: 1 validation: 1 graph: 0 unalign: 0\n";
    assert!(text.contains(defaults), "{text}");
    let sandbox = linked();
    for (least, code) in [("1e6", 7), ("0", 0)] {
        let mut command = perf(&sandbox, "all_reduce_perf -b 8 -e 8 -g 2");
        assert_eq!(
            footers(&command.env("NCCL_TESTS_MIN_BW", least).exits(code)),
            [true, code == 0]
        );
    }
}
