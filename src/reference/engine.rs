//! Runs one rank's plans, chunk by chunk, and sleeps when none can move.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use super::arithmetic::{Factor, Reduction, Scalar};
use super::error::{Error, Result};
use super::fifo::{Fifo, Label, Traffic};
use super::msccl::Execution;
use super::segment::{Awaiting, Segment};
use super::step::{Plan, Sink, Source, Step};

/// A reduction works on this much at a time, so that its totals stay in the first-level cache.
const BLOCK_BYTES: usize = 8 << 10;

/// Plans that run one after another. No two strands of a rank use the same FIFO.
pub struct Strand {
    pub traffic: Traffic,
    pub plans: Vec<Plan>,
}

/// Runs the strands side by side to their ends.
///
/// # Safety
/// The plans' buffers are valid, and nothing else runs on this rank of the segment.
pub unsafe fn run(segment: &Segment, strands: &[Strand], aborted: &AtomicBool) -> Result {
    let mut cursors: Vec<_> = strands
        .iter()
        .map(|Strand { traffic, plans }| Cursor {
            segment,
            traffic: *traffic,
            plans,
            chunk: 0,
            step: 0,
            scratch: Vec::new(),
            execution: None,
        })
        .collect();
    let mut listening = None;
    loop {
        let mut awaiting = None;
        for cursor in &mut cursors {
            if let Some(peer) = cursor.advance(aborted)? {
                let same = awaiting.is_none_or(|other| other == peer);
                awaiting = Some(if same { peer } else { Awaiting::Anyone });
            }
        }
        match awaiting {
            None => break,
            Some(wanted) if listening == awaiting => {
                segment.sleep(wanted);
                listening = None;
            }
            Some(_) => {
                segment.listen(awaiting);
                listening = awaiting;
            }
        }
    }
    segment.listen(None);
    Ok(())
}

/// How far a strand has come.
struct Cursor<'a> {
    segment: &'a Segment,
    traffic: Traffic,
    plans: &'a [Plan],
    chunk: usize,
    step: usize,
    /// Slots for one chunk each.
    scratch: Vec<u8>,
    execution: Option<Execution<'a>>,
}

impl Cursor<'_> {
    /// Goes on until the strand ends or needs what it returns.
    fn advance(&mut self, aborted: &AtomicBool) -> Result<Option<Awaiting>> {
        while let Some(plan) = self.plans.first() {
            if let (Some(launch), Some(reduction)) = (&plan.msccl, &plan.reduction) {
                let execution = match &mut self.execution {
                    Some(begun) => begun,
                    none => none.insert(Execution::new(launch, self.segment, reduction.fold)?),
                };
                if !execution.advance(aborted)? {
                    return Ok(Some(Awaiting::Anyone));
                }
                (self.plans, self.execution) = (&self.plans[1..], None);
                continue;
            }
            if let Some(call) = &plan.one_sided {
                if aborted.load(SeqCst) {
                    return Err(Error::aborted());
                }
                if let Some(peer) = call.advance(self.segment, &mut self.chunk)? {
                    return Ok(Some(Awaiting::Peer(peer)));
                }
                (self.plans, self.chunk) = (&self.plans[1..], 0);
                continue;
            }
            let size = self.segment.slot_bytes.min(plan.protocol.payload_bytes() as usize);
            let offset = self.chunk * size;
            let reaches = |step: &Step, offset| offset == 0 || offset < step.bytes;
            let Some(step) = plan.steps.get(self.step) else {
                (self.chunk, self.step) = (self.chunk + 1, 0);
                if !plan.steps.iter().any(|step| reaches(step, offset + size)) {
                    (self.plans, self.chunk) = (&self.plans[1..], 0);
                }
                continue;
            };
            if aborted.load(SeqCst) {
                return Err(Error::aborted());
            }
            if reaches(step, offset) {
                for sink in &step.sinks {
                    if let Sink::Scratch(slot) = sink {
                        self.scratch.resize(self.scratch.len().max((slot + 1) * size), 0);
                    }
                }
                let (segment, traffic, scratch) =
                    (self.segment, self.traffic, self.scratch.as_mut_ptr());
                let chunk = Chunk { segment, traffic, plan, step, offset, size, scratch };
                let in_call = |error: Error| {
                    Error::new(error.status, format!("{}: {}", plan.call, error.message))
                };
                if let Some(peer) = chunk.missing_peer().map_err(in_call)? {
                    return Ok(Some(Awaiting::Peer(peer)));
                }
                chunk.transfer().map_err(in_call)?;
            }
            self.step += 1;
        }
        Ok(None)
    }
}

/// The part of a step that fits one slot.
struct Chunk<'a> {
    segment: &'a Segment,
    traffic: Traffic,
    plan: &'a Plan,
    step: &'a Step,
    offset: usize,
    /// Of a whole chunk, and of a scratch slot.
    size: usize,
    scratch: *mut u8,
}

impl Chunk<'_> {
    fn inbox(&self, peer: usize) -> Fifo<'_> {
        self.segment.fifo(self.traffic, peer, self.segment.rank)
    }

    fn outbox(&self, peer: usize) -> Fifo<'_> {
        self.segment.fifo(self.traffic, self.segment.rank, peer)
    }

    fn senders(&self) -> impl Iterator<Item = usize> {
        self.step.sources.iter().filter_map(|source| match *source {
            Source::Peer(peer) => Some(peer),
            _ => None,
        })
    }

    fn receivers(&self) -> impl Iterator<Item = usize> {
        self.step.sinks.iter().filter_map(|sink| match *sink {
            Sink::Peer(peer) => Some(peer),
            _ => None,
        })
    }

    /// The last peer that has not sent or made room, which is likely to be the last to do so.
    fn missing_peer(&self) -> Result<Option<usize>> {
        // Whether a peer has left is read first, since it may send and then leave.
        let left = |peer| self.segment.has_left(peer);
        let senders = self.senders().map(|peer| (peer, left(peer), self.inbox(peer).is_empty()));
        let receivers =
            self.receivers().map(|peer| (peer, left(peer), self.outbox(peer).is_full()));
        senders.chain(receivers).try_fold(None, |last, (peer, left, stuck)| match (stuck, left) {
            (true, true) => Err(Error::peer_gone(peer)),
            (true, false) => Ok(Some(peer)),
            (false, _) => Ok(last),
        })
    }

    fn transfer(&self) -> Result {
        let label = Label { signature: self.plan.signature, message_bytes: self.step.bytes as u64 };
        for peer in self.senders() {
            let sent = self.inbox(peer).front_label();
            if sent != label {
                return Err(Error::usage(format!(
                    "rank {peer} made a different call: it sent {} bytes where {} are expected",
                    sent.message_bytes, label.message_bytes
                )));
            }
        }
        let bytes = (self.step.bytes - self.offset).min(self.size);
        match (&self.plan.reduction, &self.step.sources[..]) {
            _ if bytes == 0 => {}
            (Some(reduction), _) if self.computes(reduction) => self.reduce(reduction, bytes),
            (_, &[source]) => self.write(self.address(source), 0, bytes),
            _ => return Err(Error::internal("a step has several sources and no reduction")),
        }
        self.senders().for_each(|peer| self.inbox(peer).pop());
        self.receivers().for_each(|peer| self.outbox(peer).push(label));
        self.receivers().chain(self.senders()).for_each(|peer| self.segment.nudge(peer));
        Ok(())
    }

    fn computes(&self, reduction: &Reduction) -> bool {
        let scales = reduction.factor.is_some() && matches!(self.step.sources[0], Source::Input(_));
        self.step.sources.len() > 1 || self.step.completes || scales
    }

    fn address(&self, source: Source) -> *const u8 {
        match source {
            Source::Input(start) => (self.plan.input + start + self.offset) as *const u8,
            Source::Output(start) => (self.plan.output + start + self.offset) as *const u8,
            Source::Scratch(slot) => self.scratch.wrapping_add(slot * self.size),
            Source::Peer(peer) => self.inbox(peer).front(),
        }
    }

    fn write(&self, from: *const u8, at: usize, bytes: usize) {
        for sink in &self.step.sinks {
            let to = match *sink {
                Sink::Output(start) => (self.plan.output + start + self.offset) as *mut u8,
                Sink::Scratch(slot) => self.scratch.wrapping_add(slot * self.size),
                Sink::Peer(peer) => self.outbox(peer).back(),
            };
            let to = to.wrapping_add(at);
            if from != to {
                // SAFETY: the range lies in the call's buffers, or in slots that are ours for now.
                unsafe { std::ptr::copy(from, to, bytes) };
            }
        }
    }

    /// Goes through a block of its own, as the output may be one of the sources.
    fn reduce(&self, reduction: &Reduction, bytes: usize) {
        let factor = reduction.factor.map(|factor| match factor {
            Factor::Value(scalar) => scalar,
            // SAFETY: the user keeps a device scalar valid until the collective has run.
            Factor::At(address) => unsafe { read_scalar(address, reduction) },
        });
        #[repr(align(64))]
        struct Blocks([u8; BLOCK_BYTES], [u8; BLOCK_BYTES]);
        let Blocks(totals, scaled) = &mut Blocks([0; BLOCK_BYTES], [0; BLOCK_BYTES]);
        for at in (0..bytes).step_by(BLOCK_BYTES) {
            let length = (bytes - at).min(BLOCK_BYTES);
            let (totals, scaled) = (&mut totals[..length], &mut scaled[..length]);
            for (index, &source) in self.step.sources.iter().enumerate() {
                // SAFETY: the range lies in the call's buffers, or in a slot that is ours for now.
                let mut values =
                    unsafe { std::slice::from_raw_parts(self.address(source).add(at), length) };
                if let (Source::Input(_), Some(factor)) = (source, &factor) {
                    scaled.copy_from_slice(values);
                    (reduction.scale)(scaled, factor);
                    values = scaled;
                }
                match index {
                    0 => totals.copy_from_slice(values),
                    _ => (reduction.fold)(totals, values),
                }
            }
            if let (true, Some(divide)) = (self.step.completes, reduction.divide) {
                divide(totals, self.segment.ranks);
            }
            self.write(totals.as_ptr(), at, length);
        }
    }
}

/// # Safety
/// `address` holds an element of the reduction's type.
pub unsafe fn read_scalar(address: usize, reduction: &Reduction) -> Scalar {
    let mut scalar = Scalar::default();
    let bytes = reduction.datatype.bytes() as usize;
    // SAFETY: no element is larger than a `Scalar`.
    unsafe { std::ptr::copy(address as *const u8, scalar.as_mut_ptr(), bytes) };
    scalar
}
