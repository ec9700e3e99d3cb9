//! Collectives, send and receive: their arguments are checked here and compiled into plans.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::Arc;

use super::{datatype, rank_among, resources};
use crate::model::{Collective, Datatype, Named, Op};
use crate::msccl::Algorithm;
use crate::native::abi::{self, RawComm, RawStream, Status};
use crate::reference::algorithms::Problem;
use crate::reference::comm::Comm;
use crate::reference::error::{Error, Result};
use crate::reference::group::{self, Request};
use crate::reference::launch::{Operation, Route, Stream};
use crate::reference::step::{Plan, Sink, Source, Step};
use crate::reference::{log, msccl};

/// What all these calls take. Whoever makes one vouches for its pointers, by NCCL's contract.
#[derive(Clone, Copy)]
pub struct Arguments {
    pub input: *const c_void,
    pub output: *mut c_void,
    pub count: usize,
    pub datatype: c_int,
    pub comm: RawComm,
    pub stream: RawStream,
}

/// The counts and displacements of one side of `all_to_all_v`.
pub struct Pieces(pub *const usize, pub *const usize);

pub(super) struct Checked {
    arguments: Arguments,
    comm: Arc<Comm>,
    datatype: Datatype,
    stream: Stream,
}

impl Checked {
    pub(super) unsafe fn new(arguments: Arguments) -> Result<Self> {
        Ok(Self {
            arguments,
            comm: Comm::usable(arguments.comm)?,
            datatype: datatype(arguments.datatype)?,
            // SAFETY: NCCL's contract.
            stream: unsafe { Stream::new(arguments.stream) }?,
        })
    }

    /// Small enough that a buffer with this much for each rank can exist.
    fn bytes(&self, count: usize) -> Result<usize> {
        let bytes = count.checked_mul(self.datatype.bytes() as usize);
        let bytes = bytes.filter(|&bytes| bytes <= isize::MAX as usize / self.comm.ranks);
        bytes.ok_or_else(|| Error::argument(format!("{count} elements do not fit in memory")))
    }

    unsafe fn ranges(&self, Pieces(counts, displacements): Pieces) -> Result<Vec<Range<usize>>> {
        if counts.is_null() || displacements.is_null() {
            return Err(Error::argument("an array of counts or displacements is null"));
        }
        let range = |rank| {
            // SAFETY: both arrays have an entry for each rank.
            let (count, start) = unsafe { (*counts.add(rank), *displacements.add(rank)) };
            let start = if count == 0 { 0 } else { self.bytes(start)? };
            Ok(start..start + self.bytes(count)?)
        };
        (0..self.comm.ranks).map(range).collect()
    }

    fn problem(&self) -> Result<Problem<'static>> {
        Ok(Problem {
            rank: self.comm.rank,
            ranks: self.comm.ranks,
            root: 0,
            element_bytes: self.datatype.bytes() as usize,
            bytes: self.bytes(self.arguments.count)?,
            sent: &[],
            received: &[],
        })
    }

    fn plan(&self, call: &'static str, steps: Vec<Step>) -> Result<Plan> {
        let Arguments { input, output, .. } = self.arguments;
        for step in steps.iter().filter(|step| step.bytes > 0) {
            if input.is_null() && step.sources.iter().any(|from| matches!(from, Source::Input(_))) {
                return Err(Error::argument("the input buffer is null"));
            }
            if output.is_null() && step.sinks.iter().any(|to| matches!(to, Sink::Output(_))) {
                return Err(Error::argument("the output buffer is null"));
            }
        }
        Ok(Plan { input: input as usize, output: output as usize, ..Plan::new(call, steps) })
    }

    fn compile(&self, collective: Collective, problem: &Problem) -> Result<Plan> {
        let (algorithm, protocol) = self.comm.settings.choice.of(collective)?;
        if problem.rank == 0 {
            let (bytes, name) = (problem.bytes, algorithm.name);
            log::tuning(format_args!(
                "{collective}: {bytes} Bytes -> Algo {name} proto {protocol}"
            ));
        }
        let plan = self.plan(collective.name(), (algorithm.compile)(problem))?;
        let signature =
            (problem.bytes as u64) << 16 | (problem.root as u64) << 8 | collective as u64;
        Ok(Plan { signature, protocol, ..plan })
    }

    fn for_msccl(&self, collective: Collective) -> Result<msccl::Call> {
        let Problem { bytes, element_bytes, .. } = self.problem()?;
        let (input, output) = (self.arguments.input as usize, self.arguments.output as usize);
        Ok(msccl::Call { collective, input, output, bytes, element_bytes })
    }

    pub(super) fn run_file(self, file: &Arc<Algorithm>, op: c_int) -> Result<Request> {
        if !has_msccl_kernel(op) {
            return Err(Error::argument(format!("MSCCL cannot reduce with op {op}")));
        }
        let call = self.for_msccl(file.collective.unwrap_or(Collective::AllReduce))?;
        let plan = Plan {
            reduction: Some(resources::reduction(&self.comm, self.datatype, op)?),
            msccl: Some(msccl::prepare(&self.comm, file, call)?),
            ..self.plan("mscclRunAlgo", Vec::new())?
        };
        Ok(self.request(Route::Collective, plan))
    }

    fn request(self, route: Route, plan: Plan) -> Request {
        self.request_all(route, vec![plan])
    }

    fn request_all(self, route: Route, plans: Vec<Plan>) -> Request {
        Request::Operation(Operation { comm: self.comm, stream: self.stream, route, plans })
    }
}

fn has_msccl_kernel(op: c_int) -> bool {
    abi::op_of(op).is_some_and(|op| op != Op::Avg)
}

pub unsafe fn collective(
    collective: Collective,
    arguments: Arguments,
    op: Option<c_int>,
    root: Option<c_int>,
) -> Result<Status> {
    group::submit(|| {
        // SAFETY: NCCL's contract.
        let call = unsafe { Checked::new(arguments) }?;
        let reduction =
            op.map(|op| resources::reduction(&call.comm, call.datatype, op)).transpose()?;
        let root = rank_among(call.comm.ranks, "root", root.unwrap_or(0))?;
        if arguments.count == 0 {
            return Ok(Request::Nothing);
        }
        let op = op.or(abi::op_code(Op::Sum)).filter(|&op| has_msccl_kernel(op));
        if let Some((op, file)) = op.zip(msccl::select(&call.comm, &call.for_msccl(collective)?)) {
            return call.run_file(&file, op);
        }
        let plan = call.compile(collective, &Problem { root, ..call.problem()? })?;
        Ok(call.request(Route::Collective, Plan { reduction, ..plan }))
    })
}

/// An all-reduce, and then each rank reduces its result with the bias.
pub unsafe fn all_reduce_with_bias(
    arguments: Arguments,
    op: c_int,
    bias: *const c_void,
) -> Result<Status> {
    group::submit(|| {
        // SAFETY: NCCL's contract.
        let call = unsafe { Checked::new(arguments) }?;
        if bias.is_null() || !has_msccl_kernel(op) {
            return Err(Error::argument("a bias needs a buffer, and sum, prod, min or max"));
        }
        let (reduction, problem) =
            (resources::reduction(&call.comm, call.datatype, op)?, call.problem()?);
        if arguments.count == 0 {
            return Ok(Request::Nothing);
        }
        let sources = [Source::Output(0), Source::Input(0)];
        let step = Step::total(problem.bytes, sources, [Sink::Output(0)]);
        let with_bias = Plan { input: bias as usize, ..call.plan("bias", vec![step])? };
        let plans = [call.compile(Collective::AllReduce, &problem)?, with_bias];
        Ok(call.request_all(
            Route::Collective,
            plans.map(|plan| Plan { reduction: Some(reduction), ..plan }).into(),
        ))
    })
}

pub unsafe fn all_to_all_v(arguments: Arguments, sent: Pieces, received: Pieces) -> Result<Status> {
    group::submit(|| {
        // SAFETY: NCCL's contract.
        let call = unsafe { Checked::new(arguments) }?;
        // SAFETY: as above.
        let (sent, received) = unsafe { (&call.ranges(sent)?, &call.ranges(received)?) };
        let (to_self, from_self) = (sent[call.comm.rank].len(), received[call.comm.rank].len());
        if to_self != from_self {
            let message = format!("the rank sends itself {to_self} bytes but receives {from_self}");
            return Err(Error::argument(message));
        }
        let problem = Problem { sent, received, ..call.problem()? };
        let plan = call.compile(Collective::AllToAllV, &problem)?;
        Ok(call.request(Route::Collective, plan))
    })
}

pub enum Side {
    Send,
    Receive,
}

pub unsafe fn point_to_point(side: Side, arguments: Arguments, peer: c_int) -> Result<Status> {
    group::submit(|| {
        // SAFETY: NCCL's contract.
        let call = unsafe { Checked::new(arguments) }?;
        let (peer, bytes) =
            (rank_among(call.comm.ranks, "peer", peer)?, call.bytes(arguments.count)?);
        let (name, route, step) = match side {
            Side::Send => ("send", Route::To(peer), Step::send(bytes, 0, peer)),
            Side::Receive => ("recv", Route::From(peer), Step::receive(bytes, 0, peer)),
        };
        let plan = call.plan(name, vec![step])?;
        Ok(call.request(route, plan))
    })
}
