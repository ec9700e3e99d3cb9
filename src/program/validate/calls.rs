//! The rules that one call must keep by itself.

use super::Bounds;
use crate::model::{
    Action, Call, Collective, Extent, Memory, Op, Peer, Program, RankSet, Route, StreamId, View,
    counted, set_of,
};
use crate::program::{At, Exchange, Flaw, Teams};

pub fn check(bounds: &Bounds, teams: &Teams, index: usize, ranks: u32) -> Result<(), Flaw> {
    let (at, call) = (At::Call(index), &bounds.program.calls[index]);
    let comm = || bounds.program.names.comm(call.comm);
    if let RankSet::Only(named) = &call.on
        && let Some(rank) = named.iter().find(|&&rank| teams.place(call.comm, rank).is_none())
    {
        return at.flaw(format!("rank {rank} is not among the ranks of `{}`", comm()));
    }
    let callers = || (0..ranks).filter_map(|rank| teams.place_in(call, rank));
    at.need(callers().next().is_some(), || format!("no rank of `{}` makes this call", comm()))?;
    check_arguments(at, call)?;
    let is_in_window = |view: View| bounds.program.buffers[view.buffer].memory == Memory::Window;
    at.need(!call.is_one_sided() || call.views().all(is_in_window), || {
        "a put needs both its buffers in `memory: window`".to_owned()
    })?;
    call.views().try_for_each(|view| bounds.check_type(at, view, call.datatype))?;

    let changes_its_input = call.is_in_place() && (call.op.is_premul() || call.bias.is_some());
    let may_run_twice = || {
        !call.must_fail()
            && callers().any(|(team, _)| team.len() == 1)
            && is_beside_a_refusal(bounds.program, index)
    };
    at.need(!(changes_its_input && may_run_twice()), || {
        "it cannot be in place beside a refused call: on one rank, it may run before its group is \
         dropped and made again"
            .to_owned()
    })?;

    let largest = teams.largest(call.comm);
    let among = |role: &str, rank: u32, size: u32| {
        at.need(rank < size || call.must_fail(), || {
            format!(
                "there is no {role} {rank} among the {} of `{}`",
                counted(size.into(), "rank"),
                comm()
            )
        })
    };
    among("root", call.root, largest)?;
    for (team, own) in callers() {
        let size = team.len() as u32;
        match (call.route, call.route.peer()) {
            (Route::Pair(peer), _) => among("peer", peer, largest)?,
            (_, Some(Peer::Rank(peer))) => among("peer", peer, size)?,
            _ => {}
        }
        check_table(at, call, size)?;
        let sides = Exchange::new(call, size, 0).sides(own);
        for ((side, view), (key, verb)) in sides
            .into_iter()
            .zip([call.input, call.output])
            .zip([("from", "reads"), ("to", "writes")])
        {
            match view {
                _ if !side.is_used => {}
                Some(view) => {
                    let length =
                        if call.has_seeded_counts() && side.start > 0 { 0 } else { side.length };
                    bounds.check(
                        at,
                        verb,
                        View { offset: view.offset + side.start, ..view },
                        length,
                    )?;
                }
                None => {
                    return at.flaw(format!(
                        "`{key}` is missing, and rank {} needs it",
                        team[own as usize]
                    ));
                }
            }
        }
    }
    call.bias.map_or(Ok(()), |view| bounds.check(at, "reads", view, call.count))?;
    call.scalar.map_or(Ok(()), |view| bounds.check(at, "reads", view, 1))
}

fn is_beside_a_refusal(program: &Program, call: usize) -> bool {
    program.has(|action| {
        matches!(action, Action::Calls { calls, .. }
            if calls.contains(&call) && program.calls[calls.clone()].iter().any(Call::must_fail))
    })
}

/// NCCL sets one-sided calls up as it registers a communicator's first window.
pub fn check_windows(program: &Program) -> Result<(), Flaw> {
    let is_window = |view: View| program.buffers[view.buffer].memory == Memory::Window;
    let with_window =
        set_of(program.calls().filter(|it| it.views().any(is_window)).map(|it| it.comm));
    match program.calls().position(|call| call.is_one_sided() && !with_window.contains(&call.comm))
    {
        Some(call) => At::Call(call).flaw(
            "signals need a window: some call on their communicator must use `memory: window`",
        ),
        None => Ok(()),
    }
}

fn check_arguments(at: At, call: &Call) -> Result<(), Flaw> {
    let collective = call.collective;
    let rules = [
        (
            !call.is_in_place()
                || collective.has_placement()
                || collective.has_one_buffer()
                || collective == Collective::Barrier,
            "it cannot be in place: give it a `to` of its own",
        ),
        (
            call.is_in_place() || !collective.has_one_buffer(),
            "it takes one buffer: `from` and `to` must be the same",
        ),
        (!call.inexact || call.can_be_inexact(), "`inexact` needs a sum of floats"),
        (
            !call.edges || call.can_have_edges(),
            "`edges` needs floats with sum, prod, min, max or (but for fp8) avg, and no `inexact`",
        ),
        (
            call.bias.is_none() || call.can_take_bias(),
            "`bias` needs an all_reduce with sum, prod, min or max",
        ),
        (
            call.scalar.is_some() == (call.op == Op::PreMulDevice),
            "`scalar` and the op premul_device go together",
        ),
        (
            call.bad_argument.is_none_or(|bad| bad.applies_to(collective)),
            "it has no such argument to spoil",
        ),
        (!(call.is_lost && call.must_fail()), "a call that is refused cannot be lost too"),
        (
            !call.is_lost || call.stream != StreamId::Null,
            "a call on the default stream may block, so it cannot be lost",
        ),
        (
            !call.is_lost || !call.has_seeded_counts(),
            "a lost call needs counts that do not change with the seed",
        ),
        (
            !matches!(call.route, Route::Wait(_)) || (1..=i32::MAX as u64).contains(&call.count),
            "a `wait` needs a count of 1 to 2147483647 signals",
        ),
    ];
    rules.iter().try_for_each(|&(holds, rule)| at.need(holds, || rule.to_owned()))
}

fn check_table(at: At, call: &Call, ranks: u32) -> Result<(), Flaw> {
    let is_square = call.collective.descriptor().input == Extent::Pieces;
    let columns = if is_square { ranks as usize } else { 1 };
    let fits =
        call.table.len() == ranks as usize && call.table.iter().all(|row| row.len() == columns);
    at.need(fits || call.table.is_empty(), || match is_square {
        true => {
            format!("`counts` needs {ranks} rows of {ranks}: what each rank sends to each rank")
        }
        false => format!("`counts` needs {ranks} numbers: what each rank gives"),
    })
}
