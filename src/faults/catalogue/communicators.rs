//! Faults that depend on how a communicator was made, and on what it or its process went through.

use super::super::Expected::{Broken, WrongData};
use super::{Facts, Fault, changes, ends, on_call, skip_line_if, store_under_parent_rank};
use crate::model::Function::*;
use crate::model::{
    Call, Case, Collective, CommChange, CommEnd, ConfigField, Making, Program, Promise,
};
use crate::native::abi;

fn makes(program: &Program, is_it: fn(&Making) -> bool) -> bool {
    program.makings().any(|(_, making)| is_it(making))
}

fn begins_with_all_gather(_: &Case, program: &Program) -> bool {
    let first_call = |comm| program.calls().find(|call| call.comm == comm);
    let mut firsts = program.makings().filter_map(|(comm, _)| first_call(comm));
    firsts.any(|call| call.collective == Collective::AllGather)
}

fn reduces_or_gathers_to_all(facts: &Facts) -> bool {
    facts.is_plain(AllReduce) || facts.is_plain(AllGather)
}

pub const FAULTS: &[Fault] = &[
    on_call(
        "first-call",
        "An all-gather skips a line if it is its communicator's very first call",
        WrongData,
        |f| f.is_plain(AllGather) && f.ranks > 1,
        |call| skip_line_if(call, call.history.last_stream.is_none()),
    )
    .hinted(begins_with_all_gather),
    on_call(
        "init-all",
        "On a communicator from ncclCommInitAll, an all-reduce skips a line",
        WrongData,
        |f| f.is_plain(AllReduce),
        |call| skip_line_if(call, call.history.is_made_by(InitAll)),
    )
    .hinted(|_, program| makes(program, |it| *it == Making::All)),
    on_call(
        "scalable-init",
        "On a communicator from ncclCommInitRankScalable, the last rank's all-gather skips a line",
        WrongData,
        |f| f.is_plain(AllGather),
        |call| skip_line_if(call, call.history.is_made_by(InitRankScalable) && call.is_last_rank()),
    )
    .hinted(|_, program| makes(program, |it| matches!(it, Making::Scalable { .. }))),
    on_call(
        "config-max-ctas",
        "If maxCTAs is no power of two, a receive skips a line",
        WrongData,
        |f| f.is_plain(Recv),
        |call| skip_line_if(call, call.history.making.max_ctas.is_some_and(|it| !it.is_power_of_two())),
    )
    .hinted(|_, program| program.configs.values().any(|it| it.contains_key(&ConfigField::MaxCtas))),
    on_call(
        "shrink-parent-rank",
        "After a shrink, an all-gather also stores a rank's data under its old number",
        WrongData,
        |f| f.is_plain(AllGather) && f.child,
        |call| store_under_parent_rank(call, Shrink),
    )
    .hinted(|_, program| makes(program, |it| matches!(it, Making::Shrink { .. }))),
    on_call(
        "grow-newcomer",
        "On a rank that joined by ncclCommGrow, an all-gather skips a line",
        WrongData,
        |f| f.is_plain(AllGather),
        |call| {
            let is_new = call.history.making.parent_rank.is_none();
            skip_line_if(call, call.history.is_made_by(Grow) && is_new);
        },
    )
    .hinted(|_, program| makes(program, |it| matches!(it, Making::Grow { .. }))),
    on_call(
        "revoked-accepts",
        "A revoked communicator accepts an all-reduce, and does nothing",
        Broken(Promise::RefusesBadArguments),
        |f| f.entry == AllReduce,
        |call| call.answer = call.history.is_revoked.then_some(abi::SUCCESS),
    )
    .hinted(|_, program| changes(program, CommChange::Revoke)),
    on_call(
        "resume-forgets-peers",
        "After a suspend and a resume, a receive skips a line",
        WrongData,
        |f| f.is_plain(Recv),
        |call| skip_line_if(call, call.history.has_resumed),
    )
    .hinted(|_, program| changes(program, CommChange::Resume)),
    on_call(
        "abort-lingers",
        "After an abort, an all-reduce or all-gather on the process's next communicators skips a line",
        WrongData,
        reduces_or_gathers_to_all,
        |call| skip_line_if(call, call.history.making.after.abort),
    )
    .hinted(|_, program| ends(program, CommEnd::Abort)),
    on_call(
        "lost-peer-lingers",
        "After a peer was lost, an all-reduce or all-gather on the next communicators skips a line",
        WrongData,
        reduces_or_gathers_to_all,
        |call| skip_line_if(call, call.history.making.after.loss),
    )
    .hinted(|_, program| program.calls().any(|call| call.is_lost)),
    on_call(
        "refusal-lingers",
        "Once a call has been refused inside a group, an all-gather skips a line",
        WrongData,
        |f| f.is_plain(AllGather),
        |call| skip_line_if(call, call.history.has_refused_in_group),
    )
    .hinted(|_, program| program.has_group() && program.calls().any(Call::must_fail)),
];
