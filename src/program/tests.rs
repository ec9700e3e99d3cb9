//! What needs no suite reader. The tests that read a printed program back are in `plan`.

use std::collections::HashSet;

use super::*;
use crate::model::*;

/// Gives the number of a thing's first mention instead.
fn renumber(known: &mut Vec<usize>, number: &mut usize) {
    if !known.contains(number) {
        known.push(*number);
    }
    *number = known.iter().position(|old| old == number).unwrap();
}

/// The same program without what its text need not keep: names, the numbers that things go by, and
/// the ids that seed nothing.
pub fn renumbered(program: &Program) -> Program {
    let mut plain = Program { calls: Vec::new(), names: Names::default(), ..program.clone() };
    let (mut comms, mut graphs, mut streams) = (vec![WORLD], Vec::new(), Vec::new());
    for step in &mut plain.steps {
        let mut named = Vec::new();
        match &mut step.action {
            Action::Calls { calls, .. } => {
                let first = plain.calls.len();
                plain.calls.extend_from_slice(&program.calls[calls.clone()]);
                *calls = first..plain.calls.len();
                for call in &mut plain.calls[first..] {
                    renumber(&mut comms, &mut call.comm);
                    named.push(&mut call.stream);
                }
            }
            Action::BeginCapture { graph, stream } | Action::Launch { graph, stream } => {
                renumber(&mut graphs, graph);
                named.push(stream);
            }
            Action::EndGraph { graph } => renumber(&mut graphs, graph),
            Action::Copy { stream, .. } | Action::Delay { stream, .. } => named.push(stream),
            Action::After { leader, stream } => named.extend([leader, stream]),
            Action::NewStream { stream } | Action::EndStream { stream } => {
                renumber(&mut streams, stream);
            }
            Action::NewComm {
                comm,
                making:
                    Making::Split { parent, .. }
                    | Making::Shrink { parent, .. }
                    | Making::Grow { parent, .. },
            } => {
                renumber(&mut comms, parent);
                renumber(&mut comms, comm);
            }
            Action::NewComm { comm, .. }
            | Action::ChangeComm { comm, .. }
            | Action::EndComm { comm, .. }
            | Action::Register { comm, .. }
            | Action::Deregister { comm, .. } => renumber(&mut comms, comm),
            _ => {}
        }
        for stream in named {
            if let StreamId::Made(number) = stream {
                renumber(&mut streams, number);
            }
        }
    }
    let position = |comm| comms.iter().position(|&old| old == comm).unwrap();
    plain.configs =
        program.configs.iter().map(|(&comm, it)| (position(comm), it.clone())).collect();
    let seeds_nothing = |call: &&mut Call| !call.has_seeded_counts() && call.op != Op::PreMulHost;
    plain.calls.iter_mut().filter(seeds_nothing).for_each(|call| call.id = 0);
    plain
}

/// Each with a layout of 1 to 5 ranks.
pub fn generated(count: u64) -> impl Iterator<Item = (Layout, Program)> {
    (0..count).map(|key| {
        let layout = Layout::new(Mode::Threads, 1 + key as u32 % 5);
        let program = generate(key, layout.ranks);
        (layout, program)
    })
}

#[test]
fn split_members_are_in_key_order() {
    let members = |split: Split, rank, ranks| {
        let mut teams = Teams::of_world(ranks);
        teams.add(1, &Making::Split { parent: WORLD, colors: split.colors(ranks) });
        teams.place(1, rank).map_or(Vec::new(), |(team, _)| team.to_vec())
    };
    assert_eq!(members(Split::Parity, 3, 5), [1, 3]);
    assert_eq!(members(Split::Reversed, 0, 3), [2, 1, 0]);
    assert_eq!(members(Split::Whole, 0, 3), [0, 1, 2]);
    assert_eq!(members(Split::LowerHalf, 1, 5), [0, 1]);
    assert!(members(Split::LowerHalf, 2, 5).is_empty());
}

/// It has no wildcard, so that a new kind of action cannot be forgotten.
fn kind_of(action: &Action) -> usize {
    match action {
        Action::Fill { .. } => 0,
        Action::Check { .. } => 1,
        Action::Copy { .. } => 2,
        Action::Delay { .. } => 3,
        Action::Sleep { .. } => 4,
        Action::After { .. } => 5,
        Action::Sync => 6,
        Action::Calls { .. } => 7,
        Action::BeginCapture { .. } => 8,
        Action::EndCapture => 9,
        Action::Launch { .. } => 10,
        Action::EndGraph { .. } => 11,
        Action::Register { .. } => 12,
        Action::Deregister { .. } => 13,
        Action::NewStream { .. } => 14,
        Action::EndStream { .. } => 15,
        Action::NewComm { .. } => 16,
        Action::EndComm { .. } => 17,
        Action::ChangeComm { .. } => 18,
    }
}

#[test]
fn generated_programs_are_valid_and_use_every_collective_and_every_action() {
    let (mut collectives, mut is_used) = (HashSet::new(), [false; 19]);
    for (layout, program) in generated(600) {
        assert_eq!(validate(&program, layout.ranks), Ok(()), "{}", test_inline(&layout, &program));
        collectives.extend(program.calls().map(|call| call.collective));
        program.actions().for_each(|action| is_used[kind_of(action)] = true);
    }
    assert_eq!((collectives.len(), is_used), (Collective::ALL.len(), [true; 19]));
}

#[test]
fn a_program_follows_from_its_key_alone() {
    assert!(generated(20).eq(generated(20)));
    assert_eq!(HashSet::<Program>::from_iter((0..20).map(|key| generate(key, 3))).len(), 20);
}

#[test]
fn generated_programs_call_the_library_in_every_way() {
    type Kind = (&'static str, fn(&Program) -> bool);
    let kinds: [Kind; 14] = [
        ("thread", |it| it.steps.iter().any(|step| step.manner.other_thread)),
        ("device", |it| it.steps.iter().any(|step| step.manner.other_device)),
        ("default stream", |it| it.calls().any(|call| call.stream == StreamId::Null)),
        ("put", |it| it.calls().any(|call| matches!(call.route, Route::Put(_)))),
        ("signal", |it| it.calls().any(|call| matches!(call.route, Route::Signal(_)))),
        ("lost", |it| it.calls().any(|call| call.is_lost)),
        ("refusal", |it| it.calls().any(|call| call.bad_argument.is_some())),
        ("edges", |it| it.calls().any(|call| call.edges)),
        ("config", |it| !it.configs.is_empty()),
        ("scalable", |it| it.makings().any(|(_, it)| matches!(it, Making::Scalable { .. }))),
        ("shrink", |it| it.makings().any(|(_, it)| matches!(it, Making::Shrink { .. }))),
        ("grow", |it| it.makings().any(|(_, it)| matches!(it, Making::Grow { .. }))),
        ("revoke", |it| {
            it.has(|it| matches!(it, Action::ChangeComm { change: CommChange::Revoke, .. }))
        }),
        ("resume", |it| {
            it.has(|it| matches!(it, Action::ChangeComm { change: CommChange::Resume, .. }))
        }),
    ];
    let mut missing = Vec::from(kinds);
    for (_, program) in generated(3000) {
        missing.retain(|(_, is_met)| !is_met(&program));
        if missing.is_empty() {
            return;
        }
    }
    panic!("never drawn: {:?}", Vec::from_iter(missing.iter().map(|(name, _)| name)));
}
