//! Puts a program's calls on their streams, directly or through graphs.

use std::ffi::c_int;
use std::ops::Range;

use super::checks::expect_refusal;
use super::driver::{Driver, Stop};
use super::rank::{Halt, Rank};
use super::requests::{self, Site};
use crate::model::{BadArgument, Call, Collective, Group, Op, Program};
use crate::native::abi;
use crate::native::library::{Comm, Scalar};
use crate::native::request::Request;

/// A group, with its place in the program.
#[derive(Clone, Copy)]
pub struct Step<'a> {
    pub program: &'a Program,
    pub number: usize,
    pub group: &'a Group,
    first_call: usize,
}

impl<'a> Step<'a> {
    pub fn all(program: &'a Program) -> impl Iterator<Item = Self> {
        program.groups.iter().enumerate().scan(0, move |next_call, (number, group)| {
            let first_call = std::mem::replace(next_call, *next_call + group.calls.len());
            Some(Self { program, number, group, first_call })
        })
    }

    /// With each call's index in the program.
    pub fn calls(&self) -> impl Iterator<Item = (usize, &'a Call)> + use<'a> {
        (self.first_call..).zip(&self.group.calls)
    }

    /// The lane on which a call's work shows: a graph is launched on the first.
    pub fn lane_of(&self, call: &Call) -> usize {
        if self.group.graph { 0 } else { call.stream as usize }
    }

    fn side_lanes(&self) -> Range<usize> {
        1..lanes_of(self.group.calls.iter())
    }
}

pub fn lanes_of<'a>(calls: impl Iterator<Item = &'a Call>) -> usize {
    calls.map(|call| call.stream as usize + 1).max().unwrap_or(1)
}

/// PreMulSum ops that the open group uses, with the seat that made each.
type MadeOps = Vec<(usize, c_int, Comm)>;

impl Driver {
    pub fn launch(&mut self, step: Step) -> Result<(), Stop> {
        if step.group.graph { self.replay(step) } else { self.issue(step) }
    }

    pub fn replay(&mut self, step: Step) -> Result<(), Stop> {
        let launch = |rank: &mut Rank| {
            let graph = rank.graphs.iter().find(|(number, _)| *number == step.number);
            let &(_, graph) = graph.expect("graphs are captured before the first launch");
            Ok(rank.runtime().launch(graph, rank.main_stream())?)
        };
        // A launch may block until the other GPUs' graphs run, as NCCL's manual warns.
        if self.context.has_a_gpu_for_each_rank {
            self.side_by_side(launch)
        } else {
            self.each(launch)
        }
    }

    pub fn capture(&mut self, step: Step, times: u32) -> Result<(), Stop> {
        self.each(|rank| {
            rank.runtime().begin_capture(rank.main_stream())?;
            rank.is_capturing = true;
            rank.fork(step.side_lanes())
        })?;
        (0..times).try_for_each(|_| self.issue(step))?;
        self.each(|rank| {
            rank.join(step.side_lanes())?;
            rank.is_capturing = false;
            rank.graphs.push((step.number, rank.runtime().end_capture(rank.main_stream())?));
            Ok(())
        })
    }

    fn issue(&mut self, step: Step) -> Result<(), Stop> {
        let library = &self.context.backend.info;
        let needs_group = match step.group.calls.as_slice() {
            [call] if call.collective == Collective::SendRecv => {
                call.peer.is_none() || step.program.split.is_some()
            }
            [call] => call.collective != Collective::Barrier && library.composes(call.collective),
            _ => true,
        };
        let mut ops = MadeOps::new();
        self.forget_msccl_runs();
        self.grouped(needs_group, |rank| {
            for (index, call) in step.calls() {
                for request in rank.requests(step.program, index, call, &mut ops)? {
                    rank.library().enqueue(&request)?;
                }
            }
            Ok(())
        })?;
        self.each(|rank| {
            rank.settle_all()?;
            rank.destroy_ops(&ops)
        })?;
        self.prove_msccl(step)
    }

    /// Makes the program's first call with one bad argument, which every rank must refuse.
    pub fn try_bad_argument(&mut self, program: &Program, bad: BadArgument) -> Result<(), Stop> {
        let Some(call) = program.calls().next() else { return Ok(()) };
        self.each(|rank| {
            let mut ops = MadeOps::new();
            let request = rank.requests(program, 0, call, &mut ops)?.into_iter().next();
            let (Some(mut request), Some(arguments)) = (request, rank.image().arguments(0)) else {
                return Ok(());
            };
            requests::spoil(&mut request, bad, arguments.ranks);
            expect_refusal(rank.library().enqueue(&request), &format!("`{bad}`"))?;
            rank.destroy_ops(&ops)
        })
    }
}

impl Rank {
    /// Empty if this rank has no part in the call.
    fn requests(
        &self,
        program: &Program,
        index: usize,
        call: &Call,
        ops: &mut MadeOps,
    ) -> Result<Vec<Request>, Halt> {
        let comm = self.comms.get(call.scope, program.split);
        let (Some(arguments), Some(comm)) = (self.image().arguments(index), comm) else {
            return Ok(Vec::new());
        };
        let arena = self.arena(program.memory).address;
        let op = match &arguments.scalar {
            None => abi::op_code(call.op).unwrap_or_default(),
            Some(scalar) => {
                let scalar = match call.op {
                    Op::PreMulDevice => Scalar::OnDevice(arena + scalar.offset as usize),
                    _ => Scalar::OnHost(scalar.bits),
                };
                let datatype = abi::datatype_code(call.datatype);
                let op = self.library().create_premul_sum(scalar, datatype, comm)?;
                ops.push((self.seat, op, comm));
                op
            }
        };
        let site = Site { arena, comm, stream: self.lanes[call.stream as usize].stream, op };
        Ok(requests::requests(call, arguments, &site, &self.context.backend.info))
    }

    fn destroy_ops(&self, ops: &MadeOps) -> Result<(), Halt> {
        let mut own = ops.iter().filter(|(seat, ..)| *seat == self.seat);
        Ok(own.try_for_each(|&(_, op, comm)| self.library().destroy_op(op, comm))?)
    }

    /// Makes these lanes wait for the first.
    pub fn fork(&self, lanes: Range<usize>) -> Result<(), Halt> {
        let main = self.lanes[0];
        if !lanes.is_empty() {
            self.runtime().record(main.event, main.stream)?;
        }
        let mut others = self.lanes[lanes].iter();
        Ok(others.try_for_each(|lane| self.runtime().follow(lane.stream, main.event))?)
    }

    /// Makes the first lane wait for these.
    pub fn join(&self, lanes: Range<usize>) -> Result<(), Halt> {
        for lane in &self.lanes[lanes] {
            self.runtime().record(lane.event, lane.stream)?;
            self.runtime().follow(self.main_stream(), lane.event)?;
        }
        Ok(())
    }
}
