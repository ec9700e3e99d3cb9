//! Collects the statements of a thread, which drives all ranks in the mode `single` and else one.

use std::collections::BTreeMap;

use super::lines::{Line, merged};
use super::subject::Subject;
use super::text::{block, braced};
use crate::model::{Manner, Mode};

const MEET_IF_SHARED: &str = "if (is_shared()) meet();";

/// The ranks that the statements in hand are for.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    Own,
    All,
    /// All of them for the first thread if they share a GPU, and else its own.
    AllIfShared,
}

pub struct Writer<'a> {
    pub subject: &'a Subject<'a>,
    pub lines: Vec<String>,
    /// What the statements call, each with its name.
    pub functions: Vec<(String, String)>,
    /// Each array that has an entry for each rank, with its type.
    pub arrays: BTreeMap<String, &'static str>,
    pub reach: Reach,
    is_astray: bool,
}

impl<'a> Writer<'a> {
    pub fn new(subject: &'a Subject) -> Self {
        let reach = if subject.mode() == Some(Mode::Single) { Reach::All } else { Reach::Own };
        let (lines, functions, arrays) = Default::default();
        Self { subject, lines, functions, arrays, reach, is_astray: false }
    }

    pub fn put(&mut self, line: impl Into<String>) {
        self.lines.push(line.into());
    }

    /// Gives `entry` back, which is the array's for the rank `r`.
    pub fn declare(&mut self, c_type: &'static str, entry: String) -> String {
        self.arrays.insert(entry.trim_end_matches("[r]").to_owned(), c_type);
        entry
    }

    /// Gives what `write` writes, and does not keep it.
    pub fn aside(&mut self, write: impl FnOnce(&mut Self)) -> Vec<String> {
        let outer = std::mem::take(&mut self.lines);
        write(self);
        std::mem::replace(&mut self.lines, outer)
    }

    pub fn nest(&mut self, head: &str, write: impl FnOnce(&mut Self)) {
        let inner = self.aside(write);
        self.lines.extend(braced(head, inner));
    }

    pub fn each(&mut self, mut lines: Vec<String>) {
        if self.is_astray && !lines.is_empty() {
            lines.insert(0, "use_other_gpu(r);".to_owned());
        }
        self.lines.extend(match self.reach {
            Reach::Own => lines,
            Reach::All => block("EACH_RANK", lines),
            Reach::AllIfShared => block("OWN_RANKS", lines),
        });
    }

    /// The statement, for the ranks that pass the test.
    pub fn only_if(&self, holds: impl Fn(u32) -> bool, statement: &str) -> Vec<String> {
        let own = |rank| Vec::from_iter(holds(rank).then(|| Line::plain(statement)));
        merged(self.subject.layout.ranks, own)
    }

    pub fn for_members(&self, comm: usize, statement: &str) -> Vec<String> {
        self.only_if(|rank| self.subject.is_member(comm, rank), statement)
    }

    /// Waits until a non-blocking communicator is ready. `judge` is `NCCL` or `LOST`.
    pub fn settling(&self, judge: &str, comm: usize) -> Vec<String> {
        match self.subject.layout.blocking {
            true => Vec::new(),
            false => {
                self.for_members(comm, &format!("SETTLE({judge}, {});", self.subject.comm(comm)))
            }
        }
    }

    /// Calls that several ranks of one thread can only make in a group.
    pub fn together(&mut self, lines: Vec<String>) {
        let is_grouped = self.reach != Reach::Own;
        self.lines.extend(is_grouped.then(|| "NCCL(ncclGroupStart());".to_owned()));
        self.each(lines);
        self.lines.extend(is_grouped.then(|| "NCCL(ncclGroupEnd());".to_owned()));
    }

    /// Calls that wait for the other ranks and cannot be grouped.
    pub fn side_by_side(&mut self, purpose: &str, lines: Vec<String>) {
        if self.reach == Reach::Own || lines.is_empty() {
            return self.each(lines);
        }
        let name = self.function(purpose, lines);
        self.put(format!("on_threads({name}, 0, RANKS);"));
    }

    pub fn function(&mut self, purpose: &str, mut lines: Vec<String>) -> String {
        let first = match (self.subject.is_on_gpu(), self.is_astray) {
            (false, _) => "(void)r;",
            (true, false) => "use_gpu(r);",
            (true, true) => "use_other_gpu(r);",
        };
        lines.insert(0, first.to_owned());
        let name = format!("{purpose}{}", self.functions.len());
        self.define(&name, &format!("static void {name}(int r)"), lines);
        name
    }

    pub fn define(&mut self, name: &str, head: &str, lines: Vec<String>) {
        if self.functions.iter().all(|(known, _)| known != name) {
            self.functions.push((name.to_owned(), braced(head, lines).join("\n") + "\n"));
        }
    }

    pub fn in_manner(&mut self, manner: Manner, write: impl FnOnce(&mut Self)) {
        self.is_astray = manner.other_device;
        let lines = self.aside(write);
        self.is_astray = false;
        if manner.other_thread {
            let name = self.function("elsewhere", lines);
            return self.put(format!("on_threads({name}, r, 1);"));
        }
        self.lines.extend(lines);
        self.lines.extend(manner.other_device.then(|| "use_gpu(r);".to_owned()));
    }

    /// The first thread acts for all, while the others wait.
    pub fn as_one_thread(&mut self, write: impl FnOnce(&mut Self)) {
        if self.subject.mode() != Some(Mode::Threads) {
            return write(self);
        }
        self.meet();
        self.reach = Reach::All;
        self.nest("if (r == 0)", write);
        self.reach = Reach::Own;
        self.lines.extend(self.subject.is_on_gpu().then(|| "use_gpu(r);".to_owned()));
        self.meet();
    }

    pub fn meet(&mut self) {
        if self.subject.mode().is_some_and(|mode| mode != Mode::Single) {
            self.lines.pop_if(|last| last == MEET_IF_SHARED || last == "meet();");
            self.put("meet();");
        }
    }

    pub fn may_share_a_context(&self) -> bool {
        self.subject.is_on_gpu() && self.subject.mode() == Some(Mode::Threads)
    }

    /// On one GPU, a thread's copy or allocation can wait for a kernel that waits for that thread.
    pub fn meet_if_shared(&mut self) {
        let has_met = self.lines.last().is_some_and(|it| it == MEET_IF_SHARED || it == "meet();");
        if self.may_share_a_context() && !has_met {
            self.put(MEET_IF_SHARED);
        }
    }
}
