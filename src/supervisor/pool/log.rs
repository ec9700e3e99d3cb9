//! Shows what a worker prints: as it comes, or the end of it with a failure.

use std::io::{self, Write};

use crate::model::printable;
use crate::wire::{Output, is_sanitizer_report};

const SEARCHED_BYTES: u64 = 1 << 20;
const KEPT_BYTES: usize = 8 << 10;
const KEPT_LINES: usize = 20;

pub struct Log {
    pub output: Output,
    pub echoes: bool,
    pub hides_info: bool,
}

impl Log {
    fn shown<'a>(&self, text: &'a str) -> impl Iterator<Item = &'a str> {
        let is_hidden = |line: &str| self.hides_info && line.contains(" NCCL INFO ");
        text.lines().filter(move |line| !line.trim().is_empty() && !is_hidden(line))
    }

    pub fn tend(&mut self) {
        if self.echoes {
            let text = self.output.take_lines();
            let lines: String =
                self.shown(&text).map(|line| format!("| {}\n", printable(line))).collect();
            let _ = io::stderr().write_all(lines.as_bytes());
        }
        self.output.forget_old();
    }

    pub fn tail(&self) -> String {
        let text = self.output.last(SEARCHED_BYTES);
        let lines = Vec::from_iter(self.shown(&text));
        // A sanitizer says first what matters most.
        if let Some(start) = lines.iter().position(|line| is_sanitizer_report(line)) {
            let report = lines[start..lines.len().min(start + KEPT_LINES)].join("\n");
            return report[..report.floor_char_boundary(KEPT_BYTES)].to_owned();
        }
        let tail = lines[lines.len().saturating_sub(KEPT_LINES)..].join("\n");
        tail[tail.ceil_char_boundary(tail.len().saturating_sub(KEPT_BYTES))..].to_owned()
    }
}
