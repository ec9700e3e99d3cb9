//! The rows of a `*_perf` run, in the order of nccl-tests, and the cases that fill them.

use std::collections::BTreeSet;

use super::stop::{Code, OrStop, Stop};
use crate::cli::args::{PerfProgram, SweepArguments};
use crate::cli::exit::warn;
use crate::cli::sweep::{Stage, limit_rows};
use crate::config::SPLIT_VARIABLE;
use crate::model::{
    Average, Call, Case, Clock, Collective, Feature, Flavor, Layout, Memory, Named, Op, Stopwatch,
    Target, set_of,
};
use crate::report::perf::Label;
use crate::supervisor::skip_reason;

const WARM_UPS: u32 = 1;

pub struct Rows {
    sweeps: Vec<Sweep>,
    pub watch: Stopwatch,
    /// The ranks of one communicator.
    pub team: u32,
    cycles: u32,
}

/// All sizes of one datatype, op and root.
struct Sweep {
    call: Call,
    /// The table's, which a send has too.
    op: Option<Op>,
    warm_ups: Vec<Case>,
    cells: Vec<Case>,
}

impl Rows {
    /// `groups` is by task.
    pub fn new(
        program: PerfProgram,
        flags: &SweepArguments,
        layout: Layout,
        groups: &[u32],
        last: u64,
        target: &Target,
    ) -> Result<Self, Stop> {
        let (stage, team) = stage(program, layout, groups, target)?;
        let first = flags.minbytes.min(last);
        let sizes = flags.sizes(first, last).or_stop(Code::Sizes)?;
        let doubling =
            std::iter::successors(Some(first), |it| it.checked_mul(2).map(|it| it.max(1)));
        let doubling = doubling.take_while(|&size| size <= last);
        let clock = |overlaps| Clock::Host { rotation_bytes: last, overlaps };
        let watch = flags.stopwatch(WARM_UPS, Average::Mean, clock(false));

        let calls = flags.calls(program.collective, team).or_stop(Code::Usage)?;
        // The op with a scalar on the device is not among nccl-tests' "all".
        let ops = flags.op.iter().filter(|&&op| op != Op::PreMulDevice || flags.op != Op::ALL);
        let shown = |call: &Call| match call.collective {
            Collective::SendRecv => Vec::from_iter(ops.clone().copied().map(Some)),
            other if other.reduces() => {
                ops.clone().filter(|&&op| op == call.op).map(|&op| Some(op)).collect()
            }
            _ => vec![None],
        };
        limit_rows(calls.len() * sizes.len()).or_stop(Code::Sizes)?;
        let sweep = |call: &Call, op| {
            let case = |size, in_place, watch| {
                let call = Call { count: call.count_for_size(size, team), ..call.clone() };
                flags.case(&stage, &call, in_place, watch)
            };
            let warm_up = |size| {
                let case = case(size, false, Stopwatch { iterations: 0, checks: 0, ..watch });
                case.map(|case| Case { id: case.id.clone() + "/warm_up", ..case })
            };
            let cell = |(&size, &in_place): (&u64, &bool)| {
                let overlaps = in_place && !call.collective.has_placement();
                let checks = if overlaps { 0 } else { watch.checks };
                let watch = Stopwatch { warm_ups: 0, checks, clock: clock(overlaps), ..watch };
                case(size, in_place && !overlaps, watch)
            };
            let warm_ups = doubling.clone().filter(|_| watch.warm_ups > 0).map(warm_up);
            let cells =
                sizes.iter().flat_map(|size| flags.placements().iter().map(move |it| (size, it)));
            Ok(Sweep {
                call: call.clone(),
                op,
                warm_ups: warm_ups.collect::<Result<_, String>>()?,
                cells: cells.map(cell).collect::<Result<_, String>>()?,
            })
        };
        let sweeps =
            calls.iter().flat_map(|call| shown(call).into_iter().map(|op| sweep(call, op)));
        let sweeps = sweeps.collect::<Result<_, String>>().or_stop(Code::Sizes)?;
        Ok(Self { sweeps, watch, team, cycles: flags.run_cycles })
    }

    /// Differs between tasks if their flags do.
    pub fn for_digest(&self) -> impl Iterator<Item = Case> {
        self.cases_of(1).map(|case| Case { round: self.cycles.into(), ..case })
    }

    /// Of several datatypes and ops, those that the library lacks are left out, and named.
    pub fn that_can_run(mut self, target: &Target) -> Result<Self, Stop> {
        let mut reasons = BTreeSet::new();
        self.sweeps.retain(|Sweep { call, cells, .. }| {
            let reason = skip_reason(&cells[0], target);
            let left_out = reason.as_ref().map(|it| format!("{} cannot run: {it}", call.datatype));
            reasons.extend(left_out);
            reason.is_none()
        });
        if self.sweeps.is_empty() {
            return Err(Vec::from_iter(reasons).join("\n")).or_stop(Code::Unimplemented);
        }
        reasons.iter().for_each(|reason| warn(&format!("rows are left out, as {reason}")));
        Ok(self)
    }

    pub fn warm_up_ids(&self) -> BTreeSet<String> {
        set_of(self.sweeps.iter().flat_map(|sweep| &sweep.warm_ups).map(|case| case.id.clone()))
    }

    pub fn cases(&self) -> impl Iterator<Item = Case> {
        self.cases_of(self.cycles)
    }

    fn cases_of(&self, cycles: u32) -> impl Iterator<Item = Case> {
        self.sweeps.iter().flat_map(move |it| it.warm_ups.iter().cloned().chain(it.cells(cycles)))
    }

    /// The cases without the warm-ups.
    pub fn cells(&self) -> impl Iterator<Item = (Label, Case)> {
        self.sweeps.iter().flat_map(|sweep| {
            sweep.cells(self.cycles).map(|case| {
                let call = case.program().map(|program| program.calls[0].clone());
                (
                    Label {
                        call: call.expect("a cell has a call"),
                        op: sweep.op,
                        cycle: case.round,
                    },
                    case,
                )
            })
        })
    }
}

impl Sweep {
    fn cells(&self, cycles: u32) -> impl Iterator<Item = Case> {
        let rounds = 0..if cycles == 0 { u64::MAX } else { cycles.into() };
        rounds.flat_map(|round| self.cells.iter().map(move |case| Case { round, ..case.clone() }))
    }
}

/// With the ranks of one communicator.
fn stage(
    program: PerfProgram,
    layout: Layout,
    groups: &[u32],
    target: &Target,
) -> Result<(Stage, u32), Stop> {
    let each = layout.each_process().ranks();
    let tasks_in = |group: &u32| groups.iter().filter(|other| *other == group).count() as u32;
    if groups.iter().any(|group| tasks_in(group) != tasks_in(&groups[0])) {
        let reason = format!("{SPLIT_VARIABLE} or its mask gives groups of unequal sizes");
        return Err(reason).or_stop(Code::Unimplemented);
    }
    let team = tasks_in(&groups[0]) * each;
    let color = |rank: u32| {
        let first_of_group = groups.iter().position(|&it| it == groups[(rank / each) as usize]);
        first_of_group.map(|first| (first as i32, rank as i32))
    };
    let colors = (team < layout.ranks).then(|| (0..layout.ranks).map(color).collect());
    // nccl-tests takes its buffers from the library, and rccl-tests from the runtime.
    let asks_library =
        target.library.flavor != Flavor::Rccl && target.library.has(Feature::MemAlloc);
    let memory = if asks_library { Memory::Library } else { Memory::Device };
    Ok((Stage { layout, memory, has_bias: program.has_bias, colors }, team))
}
