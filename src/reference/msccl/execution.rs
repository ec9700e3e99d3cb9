//! One call of a file on one rank. Its blocks take turns on one thread, each as far as it can go.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::Call;
use super::instructions::Instruction;
use super::session::{Port, Routine, Session};
use crate::model::lock;
use crate::msccl::StepKind::*;
use crate::msccl::{Buffer, Dependence, Location, MAX_COUNT};
use crate::reference::error::{Error, Result};
use crate::reference::segment::Segment;

/// What new scratch holds, so that a file which reads it unwritten is not right by luck.
const STALE: u8 = 0xa5;

pub type Fold = fn(totals: &mut [u8], values: &[u8]);

pub struct Launch {
    session: Arc<Session>,
    call: Call,
    chunk_bytes: usize,
}

impl Launch {
    pub(super) fn new(session: Arc<Session>, call: Call, ranks: usize) -> Self {
        let elements = call.loop_bytes(ranks) / call.element_bytes;
        let chunk_bytes = elements / session.file.chunks_per_loop as usize * call.element_bytes;
        Self { session, call, chunk_bytes }
    }
}

/// How far a block has come.
#[derive(Clone, Copy, Default)]
struct Progress {
    /// Each pass does one message's worth of every chunk.
    pass: usize,
    instruction: usize,
    chunks_done: usize,
    /// The pass and number of the last step that it published.
    flag: Option<(usize, i32)>,
}

pub struct Execution<'a> {
    launch: &'a Launch,
    segment: &'a Segment,
    fold: Fold,
    blocks: Vec<Progress>,
    /// Changes from call to call, so that a race between blocks does not always end alike.
    first_block: usize,
    scratch: (usize, usize),
    totals: Vec<u8>,
}

impl<'a> Execution<'a> {
    /// Nothing else may run on the communicator until it has ended.
    pub fn new(launch: &'a Launch, segment: &'a Segment, fold: Fold) -> Result<Self> {
        let session = &launch.session;
        let bytes = session.scratch_chunks.saturating_mul(launch.chunk_bytes);
        let mut scratch = lock(&session.scratch);
        let missing = bytes.saturating_sub(scratch.len());
        scratch
            .try_reserve_exact(missing)
            .map_err(|cause| Error::system("allocate scratch", cause))?;
        scratch.extend(std::iter::repeat_n(STALE, missing));
        Ok(Self {
            launch,
            segment,
            fold,
            blocks: vec![Progress::default(); session.routines.len()],
            first_block: session.runs.fetch_add(1, Relaxed),
            scratch: (scratch.as_mut_ptr() as usize, bytes),
            totals: Vec::new(),
        })
    }

    /// Goes on until no block can move, and tells whether all have ended.
    pub fn advance(&mut self, aborted: &AtomicBool) -> Result<bool> {
        let routines = &self.launch.session.routines;
        let passes = self.launch.chunk_bytes.div_ceil(self.launch.session.message_bytes);
        loop {
            let (mut has_moved, mut has_ended) = (false, true);
            for turn in 0..routines.len() {
                let id = (self.first_block + turn) % routines.len();
                while self.blocks[id].pass < passes && !routines[id].instructions.is_empty() {
                    if aborted.load(SeqCst) {
                        return Err(Error::aborted());
                    }
                    if !self.try_message(id, &routines[id])? {
                        has_ended = false;
                        break;
                    }
                    has_moved = true;
                }
            }
            if has_ended || !has_moved {
                return Ok(has_ended);
            }
        }
    }

    /// Does the next message's worth of a block's instruction, unless it has to wait.
    fn try_message(&mut self, id: usize, routine: &Routine) -> Result<bool> {
        let (session, chunk_bytes) = (&*self.launch.session, self.launch.chunk_bytes);
        let at = self.blocks[id];
        let instruction = &routine.instructions[at.instruction];
        let is_released = |wait: &Dependence| {
            let flag = self.blocks.get(wait.block as usize).and_then(|block| block.flag);
            flag >= Some((at.pass, wait.step))
        };
        if !instruction.waits.iter().all(is_released) {
            return Ok(false);
        }
        let step = &instruction.step;
        let most = (session.message_bytes / chunk_bytes).clamp(1, MAX_COUNT as usize);
        let chunks = (step.count as usize - at.chunks_done).min(most);
        if chunks > 0 {
            // Several chunks go together only if they are whole, and so lie end to end.
            let skipped = at.pass * session.message_bytes;
            let bytes = chunks * (chunk_bytes - skipped).min(session.message_bytes);
            let offset = at.chunks_done * chunk_bytes + skipped;
            let placed = |error: Error| {
                let message = format!("{}:{}: {}", session.file.origin, step.line, error.message);
                Error::new(error.status, message)
            };
            if !self.transfer(routine, instruction, offset, bytes).map_err(placed)? {
                return Ok(false);
            }
        }
        let at = &mut self.blocks[id];
        at.chunks_done += chunks;
        if at.chunks_done == step.count as usize {
            if step.publishes {
                at.flag = Some((at.pass, instruction.number));
            }
            (at.chunks_done, at.instruction) =
                (0, (at.instruction + 1) % routine.instructions.len());
            at.pass += usize::from(at.instruction == 0);
        }
        Ok(true)
    }

    /// `None` if the FIFO is not ready.
    fn slot(
        &self,
        port: Option<Port>,
        end: fn(&Session, Port) -> Option<*mut u8>,
    ) -> Result<Option<(Port, *mut u8)>> {
        let port = port.ok_or_else(|| Error::usage("the step's block has no such peer"))?;
        // Read first, since the peer may send and then leave.
        let has_left = self.segment.has_left(port.peer);
        match end(&self.launch.session, port) {
            None if has_left => Err(Error::peer_gone(port.peer)),
            slot => Ok(slot.map(|slot| (port, slot))),
        }
    }

    /// A GPU would write wherever the file says. Here a place outside its buffer is an error.
    fn address(&self, place: Location, offset: usize, bytes: usize) -> Result<*mut u8> {
        let Launch { call, chunk_bytes, .. } = self.launch;
        let (input_bytes, output_bytes) = call.buffer_bytes(self.segment.ranks);
        let (base, size) = match place.buffer {
            Buffer::Input => (call.input, input_bytes),
            Buffer::Output => (call.output, output_bytes),
            Buffer::Scratch => self.scratch,
        };
        let chunk = usize::try_from(place.offset).ok();
        let start = chunk.and_then(|chunk| chunk.checked_mul(*chunk_bytes)?.checked_add(offset));
        let start = start.filter(|start| base != 0 && start.saturating_add(bytes) <= size);
        let outside = || Error::usage(format!("the step reaches outside buffer {}", place.buffer));
        start.map(|start| (base + start) as *mut u8).ok_or_else(outside)
    }

    fn transfer(
        &mut self,
        routine: &Routine,
        instruction: &Instruction,
        offset: usize,
        bytes: usize,
    ) -> Result<bool> {
        let kind = instruction.step.kind;
        let receives = !matches!(kind, Send | Copy | Reduce);
        let sends = matches!(kind, Send | RecvCopySend | RecvReduceSend | RecvReduceCopySend);
        let inbox = receives.then(|| self.slot(routine.inbox, Session::front)).transpose()?;
        let outbox = sends.then(|| self.slot(routine.outbox, Session::back)).transpose()?;
        if matches!(inbox, Some(None)) || matches!(outbox, Some(None)) {
            return Ok(false);
        }
        let (inbox, outbox) = (inbox.flatten(), outbox.flatten());
        let writes = !matches!(kind, Send | RecvReduceSend);
        let destination = instruction.step.destination;
        let destination = writes.then(|| self.address(destination, offset, bytes)).transpose()?;

        let mut operands = Vec::from_iter(destination.filter(|_| kind == Reduce));
        for &source in instruction.sources.iter().filter(|_| !matches!(kind, Recv | RecvCopySend)) {
            operands.push(self.address(source, offset, bytes)?);
        }
        operands.extend(inbox.map(|(_, slot)| slot));
        // SAFETY: each operand lies in a buffer of the call, or in a slot that is ours for now.
        let read = |operand: *mut u8| unsafe { std::slice::from_raw_parts(operand, bytes) };
        let mut result = operands[0].cast_const();
        if operands.len() > 1 {
            self.totals.clear();
            self.totals.extend_from_slice(read(operands[0]));
            operands[1..].iter().for_each(|&operand| (self.fold)(&mut self.totals, read(operand)));
            result = self.totals.as_ptr();
        }
        for target in outbox.map(|(_, slot)| slot).into_iter().chain(destination) {
            // SAFETY: as above.
            unsafe { std::ptr::copy(result, target, bytes) };
        }
        inbox.inspect(|&(port, _)| self.launch.session.pop(port));
        outbox.inspect(|&(port, _)| self.launch.session.push(port));
        inbox.into_iter().chain(outbox).for_each(|(port, _)| self.segment.nudge(port.peer));
        Ok(true)
    }
}
