//! Smaller programs to try in place of one that fails. Each stage lists them from the simplest up.
//! Some are not valid, and are for the caller to leave out.

mod prune;

use self::prune::{keeping_calls, tidied};
use crate::model::{
    Action, Buffer, Call, Collective, Datatype, Init, Layout, Making, Memory, Op, Peer, Program,
    RankSet, Route, StreamId, View, WORLD,
};

pub type Candidate = (Layout, Program);
pub type Stage = fn(&Candidate) -> Vec<Candidate>;

/// Fewer ranks come last, as every candidate there needs new workers.
pub const STAGES: [Stage; 5] = [fewer_calls, plainer, fewer_steps, smaller_counts, fewer_ranks];

/// More candidates of one kind than this would take longer to make than to run.
const MOST_OF_A_KIND: usize = 128;

fn fewer_calls((layout, program): &Candidate) -> Vec<Candidate> {
    let keeping = |keep: &dyn Fn(usize) -> bool| (layout.clone(), keeping_calls(program, keep));
    let calls = program.calls.len();
    // A send or a put goes with the call after it, which is likely its counterpart.
    let stretches = || {
        (0..calls.min(MOST_OF_A_KIND)).map(|first| {
            first..first + 1 + usize::from(program.calls[first].route.peer().is_some())
        })
    };
    let alone = stretches().map(|only| keeping(&|index| only.contains(&index)));
    let halves = [keeping(&|index| index < calls / 2), keeping(&|index| index >= calls / 2)];
    let without = stretches().map(|gone| keeping(&|index| !gone.contains(&index)));
    alone.chain(halves).chain(without).filter(|(_, it)| it.calls.len() < calls).collect()
}

fn each_call(program: &mut Program, change: impl FnMut(&mut Call)) {
    program.calls.iter_mut().for_each(change);
}

fn without(program: &mut Program, is_dropped: fn(&Action) -> bool) {
    prune::retain_steps(program, |_, action| !is_dropped(action));
}

/// The last two change the kernel that the library runs.
const SIMPLIFICATIONS: [fn(&mut Program); 24] = [
    |it| it.steps.iter_mut().for_each(|step| step.manner.other_thread = false),
    |it| it.steps.iter_mut().for_each(|step| step.manner.other_device = false),
    |it| it.configs.clear(),
    |it| it.returns_at_once = false,
    |it| it.own_windows = false,
    |it| it.buffers.iter_mut().for_each(|buffer| buffer.is_at_end = false),
    prune::without_graphs,
    |it| it.repeats = 1,
    |it| {
        it.buffers.iter_mut().for_each(|buffer| buffer.memory = Memory::Device);
        without(it, |action| matches!(action, Action::Register { .. } | Action::Deregister { .. }));
    },
    |it| each_call(it, |call| call.bias = None),
    |it| each_call(it, |call| call.zeros = 0),
    |it| each_call(it, |call| call.edges = false),
    |it| without(it, |action| matches!(action, Action::Copy { .. } | Action::Delay { .. })),
    |it| without(it, |action| matches!(action, Action::Sleep { .. })),
    |it| {
        each_call(it, |call| call.comm = WORLD);
        without(it, |action| {
            matches!(
                action,
                Action::NewComm { .. } | Action::ChangeComm { .. } | Action::EndComm { .. }
            )
        });
    },
    |it| {
        each_call(it, |call| call.stream = StreamId::MAIN);
        prune::on_main_stream(it);
    },
    |it| it.buffers.iter_mut().for_each(|buffer| buffer.count = None),
    |it| align(it, |call| call.input),
    |it| align(it, |call| call.output),
    |it| {
        for call in
            it.calls.iter_mut().filter(|call| call.is_in_place() && call.collective.has_placement())
        {
            it.buffers.extend(
                call.input
                    .map(|view| Buffer { is_at_end: false, ..it.buffers[view.buffer].clone() }),
            );
            call.output = Some(View::of(it.buffers.len() - 1));
        }
    },
    |it| each_call(it, |call| call.null_unused = false),
    |it| {
        each_call(it, |call| {
            if call.route.peer().is_none() {
                (call.root, call.route) = (0, Route::Ring)
            }
        })
    },
    |it| each_call(it, |call| (call.op, call.scalar) = (Op::Sum, None)),
    |it| {
        let barriers = || it.calls.iter().filter(|call| call.collective == Collective::Barrier);
        let tokens = Vec::from_iter(barriers().flat_map(Call::views).map(|view| view.buffer));
        for (_, buffer) in
            it.buffers.iter_mut().enumerate().filter(|(number, _)| !tokens.contains(number))
        {
            buffer.datatype = Datatype::F32;
        }
        each_call(it, |call| {
            if call.collective != Collective::Barrier {
                call.datatype = Datatype::F32
            }
        });
    },
];

fn align(program: &mut Program, side: fn(&Call) -> Option<View>) {
    program.calls.iter().filter_map(side).for_each(|view| program.buffers[view.buffer].skew = 0);
}

/// All simplifications, then all but one, then one at a time.
fn plainer((layout, program): &Candidate) -> Vec<Candidate> {
    let making = |chosen: &dyn Fn(usize) -> bool| {
        let mut plainer = program.clone();
        let all = (0..).zip(SIMPLIFICATIONS);
        all.filter(|(index, _)| chosen(*index)).for_each(|(_, simplify)| simplify(&mut plainer));
        (layout.clone(), tidied(plainer))
    };
    let indices = 0..SIMPLIFICATIONS.len();
    let all_but_one = indices.clone().map(|kept| making(&|index| index != kept));
    let all_but_the_kernel = making(&|index| index < SIMPLIFICATIONS.len() - 2);
    let one = indices.map(|only| making(&|index| index == only));
    let mut candidates = vec![making(&|_| true)];
    for candidate in all_but_one.chain([all_but_the_kernel]).chain(one) {
        if !candidates.contains(&candidate) {
            candidates.push(candidate);
        }
    }
    candidates
}

fn fewer_steps((layout, program): &Candidate) -> Vec<Candidate> {
    let is_loose = |&step: &usize| {
        !matches!(
            program.steps[step].action,
            Action::Calls { .. } | Action::BeginCapture { .. } | Action::EndCapture
        )
    };
    let without = |gone| {
        let mut fewer = program.clone();
        prune::retain_steps(&mut fewer, |step, _| step != gone);
        (layout.clone(), tidied(fewer))
    };
    let candidates = (0..program.steps.len()).filter(is_loose).take(MOST_OF_A_KIND).map(without);
    candidates.filter(|(_, it)| it.steps.len() < program.steps.len()).collect()
}

/// Counts around each power of two, and those that keep the original's remainder.
fn smaller_counts((layout, program): &Candidate) -> Vec<Candidate> {
    let largest = program.calls().map(|call| call.count).max().unwrap_or(0);
    let powers = (0..u64::BITS - 1).map(|bits| 1u64 << bits).take_while(|&power| power <= largest);
    let mut counts: Vec<u64> =
        powers.flat_map(|power| [power - 1, power, power + 1, power + largest % power]).collect();
    counts.retain(|&count| (1..largest).contains(&count));
    counts.sort();
    counts.dedup();
    let capped = |most: u64| {
        let mut smaller = program.clone();
        let of_calls = smaller
            .calls
            .iter_mut()
            .filter(|call| !matches!(call.route, Route::Wait(_)))
            .flat_map(|call| call.table.iter_mut().flatten().chain([&mut call.count]));
        let of_copies = smaller.steps.iter_mut().filter_map(|step| match &mut step.action {
            Action::Copy { count, .. } => count.as_mut(),
            _ => None,
        });
        of_calls.chain(of_copies).for_each(|count| *count = most.min(*count));
        (layout.clone(), smaller)
    };
    counts.into_iter().map(capped).collect()
}

/// The last rank that is left takes the part of those that go.
fn fewer_ranks((layout, program): &Candidate) -> Vec<Candidate> {
    let with = |ranks: u32| {
        let (mut smaller, last) = (program.clone(), ranks - 1);
        let fit_list = |named: &mut Vec<u32>| {
            named.iter_mut().for_each(|rank| *rank = last.min(*rank));
            named.dedup();
        };
        let fit = |on: &mut RankSet| {
            if let RankSet::Only(named) = on {
                fit_list(named)
            }
        };
        for call in &mut smaller.calls {
            fit(&mut call.on);
            call.root = call.root.min(last);
            if let Route::Pair(peer) = &mut call.route {
                *peer = last.min(*peer);
            } else if let Some(Peer::Rank(peer)) = call.route.peer_mut() {
                *peer = last.min(*peer);
            }
            call.table.truncate(ranks as usize);
            call.table.iter_mut().for_each(|row| row.truncate(ranks as usize));
            call.count = call.table.iter().flatten().copied().max().unwrap_or(call.count);
        }
        for step in &mut smaller.steps {
            fit(&mut step.on);
            match &mut step.action {
                Action::NewComm { making: Making::Split { colors, .. }, .. } => {
                    colors.truncate(ranks as usize)
                }
                Action::NewComm {
                    making:
                        Making::Unfinished { without: named }
                        | Making::Shrink { without: named, .. }
                        | Making::Grow { with: named, .. },
                    ..
                } => fit_list(named),
                _ => {}
            }
        }
        let init = if ranks > 1 { layout.init } else { Init::PerRank };
        (Layout { ranks, ranks_per_gpu: 1, init, ..layout.clone() }, smaller)
    };
    [1, 2, 3, layout.ranks / 2]
        .into_iter()
        .filter(|ranks| (1..layout.ranks).contains(ranks))
        .map(with)
        .collect()
}
