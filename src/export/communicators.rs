//! What happens to a communicator once it is made: registrations, changes and its end.

use std::collections::BTreeMap;

use super::subject::{self, Subject};
use super::writer::Writer;
use crate::model::{CommChange, CommEnd, Memory, Registered};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Standing {
    #[default]
    Working,
    /// Suspended or revoked, so there is nothing to finalize.
    Halted,
    /// It has lost a peer, or never had it, so only an abort can end it.
    Broken,
}

#[derive(Default)]
pub struct Communicators {
    pub standings: BTreeMap<usize, Standing>,
    registrations: Vec<(usize, Registered)>,
}

pub fn handle(subject: &Subject, comm: usize, what: Registered) -> String {
    match what {
        Registered::Arena(Memory::Window) => format!("window_of_{}", subject.comm(comm)),
        Registered::OwnWindow(buffer) => format!("window{buffer}_of_{}", subject.comm(comm)),
        Registered::Arena(_) => format!("memory_in_{}", subject.comm(comm)),
        Registered::Buffer(buffer) => format!("handle{buffer}_in_{}", subject.comm(comm)),
    }
}

/// The address and the size of the memory that a registration covers.
pub fn span(subject: &Subject, what: Registered) -> (String, u64) {
    let slots = &subject.flow().arena.slots;
    match what {
        Registered::Arena(it) => (format!("{}[r]", subject::memory(it)), subject.allocation(it)),
        Registered::OwnWindow(buffer) => {
            let (bytes, name) = (&slots[buffer].bytes, subject::memory(Memory::Window));
            let offset = subject.place(bytes.start);
            (format!("({name}[r] + {offset})"), bytes.end - bytes.start)
        }
        Registered::Buffer(buffer) => {
            let slot = &slots[buffer];
            (format!("AT({}, 0)", subject.buffer(buffer)), slot.elements.max(1) * slot.width)
        }
    }
}

impl Communicators {
    pub fn register_for_calls(&mut self, writer: &mut Writer, comm: usize) {
        for what in writer.subject.program.needs_registered(comm) {
            self.register(writer, comm, what);
        }
    }

    pub fn register(&mut self, writer: &mut Writer, comm: usize, what: Registered) {
        let subject = writer.subject;
        let (own, handle) = (subject.comm(comm), handle(subject, comm, what));
        let (start, bytes) = span(subject, what);
        if what.is_window() {
            let out =
                format!("&{}, NCCL_WIN_COLL_SYMMETRIC", writer.declare("ncclWindow_t", handle));
            let call = format!("NCCL(ncclCommWindowRegister({own}, {start}, {bytes}, {out}));");
            writer.together(writer.for_members(comm, &call));
        } else {
            let out = writer.declare("void *", handle);
            let call = format!("NCCL(ncclCommRegister({own}, {start}, {bytes}, &{out}));");
            writer.each(writer.for_members(comm, &call));
        }
        writer.each(writer.settling("NCCL", comm));
        self.registrations.push((comm, what));
    }

    /// Of one thing, or of all that the communicator has.
    pub fn deregistering(
        &mut self,
        writer: &Writer,
        comm: usize,
        only: Option<Registered>,
    ) -> Vec<String> {
        let is_chosen =
            |it: &mut (usize, Registered)| it.0 == comm && only.is_none_or(|own| own == it.1);
        let lines = self.registrations.extract_if(.., is_chosen).flat_map(|(_, what)| {
            let (own, handle) = (writer.subject.comm(comm), handle(writer.subject, comm, what));
            let call = match what.is_window() {
                true => format!("if ({handle}) NCCL(ncclCommWindowDeregister({own}, {handle}));"),
                false => format!("NCCL(ncclCommDeregister({own}, {handle}));"),
            };
            [writer.for_members(comm, &call), writer.settling("NCCL", comm)].concat()
        });
        lines.collect()
    }

    /// An error may come after the call that caused it has returned.
    pub fn ask_for_errors(&self, writer: &mut Writer, comm: usize) {
        if self.standings.get(&comm).is_none_or(|&it| it == Standing::Working) {
            let question = format!("SETTLE(NCCL, {});", writer.subject.comm(comm));
            writer.each(writer.for_members(comm, &question));
        }
    }

    pub fn change(&mut self, writer: &mut Writer, comm: usize, change: CommChange) {
        let own = writer.subject.comm(comm);
        let (call, standing) = match change {
            CommChange::Suspend => (format!("Suspend({own}, NCCL_SUSPEND_MEM)"), Standing::Halted),
            CommChange::Resume => (format!("Resume({own})"), Standing::Working),
            CommChange::Revoke => (format!("Revoke({own}, 0)"), Standing::Halted),
        };
        self.standings.insert(comm, standing);
        let call = writer.for_members(comm, &format!("NCCL(ncclComm{call});"));
        if change == CommChange::Revoke {
            return writer.side_by_side("revoke", [call, writer.settling("LOST", comm)].concat());
        }
        writer.together(call);
        let check = format!("check_suspended({own}, {});", u8::from(standing == Standing::Halted));
        writer.each([writer.settling("NCCL", comm), writer.for_members(comm, &check)].concat());
    }

    pub fn end(&mut self, writer: &mut Writer, comm: usize, end: CommEnd) {
        let (own, standing) = (writer.subject.comm(comm), self.standings.remove(&comm));
        let finalize = format!("NCCL(ncclCommFinalize({own}));");
        let destroy = format!("NCCL(ncclCommDestroy({own}));");
        let calls = match (end, standing.unwrap_or_default()) {
            (CommEnd::Abort, _) | (_, Standing::Broken) => format!("NCCL(ncclCommAbort({own}));"),
            (_, Standing::Halted) => destroy,
            (_, Standing::Working) => match writer.subject.layout.blocking {
                true => format!("{finalize} {destroy}"),
                false => format!("{finalize} SETTLE(NCCL, {own}); {destroy}"),
            },
        };
        let mut lines = self.deregistering(writer, comm, None);
        // A peer may have gone, and deregistering a window needs them all.
        lines.retain(|_| standing.unwrap_or_default() == Standing::Working);
        lines.extend(writer.for_members(comm, &calls));
        writer.side_by_side("end", lines);
    }
}
