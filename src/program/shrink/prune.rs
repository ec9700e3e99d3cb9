//! Takes parts out of a program, and with them whatever only served those parts.

use std::collections::BTreeSet;

use crate::model::{Action, Call, Names, Program, Step, StreamId, View, WORLD, set_of};

pub fn retain_steps(program: &mut Program, keep: impl Fn(usize, &Action) -> bool) {
    replace_steps(program, |index, step| {
        Vec::from_iter(keep(index, &step.action).then(|| step.clone()))
    });
}

fn replace_steps(program: &mut Program, replace: impl Fn(usize, &Step) -> Vec<Step>) {
    let parts =
        Vec::from_iter(program.steps.iter().enumerate().map(|(index, step)| replace(index, step)));
    program.setup = parts[..program.setup].iter().map(Vec::len).sum();
    program.steps = parts.concat();
}

pub fn keeping_calls(program: &Program, keep: &dyn Fn(usize) -> bool) -> Program {
    let mut fewer = program.clone();
    renumber_calls(&mut fewer, keep);
    tidied(fewer)
}

/// Also gives each step calls of its own.
fn renumber_calls(program: &mut Program, keep: &dyn Fn(usize) -> bool) {
    let old = std::mem::take(&mut program.calls);
    for step in &mut program.steps {
        if let Action::Calls { calls, grouped } = &mut step.action {
            let first = program.calls.len();
            program
                .calls
                .extend(calls.clone().filter(|&index| keep(index)).map(|index| old[index].clone()));
            *grouped &= program.calls.len() - first > 1 || calls.len() == 1;
            *calls = first..program.calls.len();
        }
    }
}

/// Puts each graph's steps in place of its launches.
pub fn without_graphs(program: &mut Program) {
    let old = program.clone();
    let outer = set_of(old.outer_steps(0..old.steps.len()));
    replace_steps(program, |index, step| match step.action {
        Action::Launch { graph, .. } => {
            old.steps_of_graph(graph).into_iter().map(|step| old.steps[step].clone()).collect()
        }
        Action::BeginCapture { .. } | Action::EndGraph { .. } => Vec::new(),
        _ => Vec::from_iter(outer.contains(&index).then(|| step.clone())),
    });
    renumber_calls(program, &|_| true);
}

pub fn on_main_stream(program: &mut Program) {
    for step in &mut program.steps {
        if let Action::Copy { stream, .. }
        | Action::Delay { stream, .. }
        | Action::BeginCapture { stream, .. }
        | Action::Launch { stream, .. } = &mut step.action
        {
            *stream = StreamId::MAIN;
        }
    }
    retain_steps(program, |_, action| {
        !matches!(
            action,
            Action::After { .. } | Action::NewStream { .. } | Action::EndStream { .. }
        )
    });
}

/// Drops the steps and buffers that no call has a use for, and fills the inputs that lost their writer.
pub fn tidied(mut program: Program) -> Program {
    let old = program.clone();
    let mut buffers = set_of(old.calls().flat_map(Call::views).map(|view| view.buffer));
    for action in old.actions().chain(old.steps.iter().rev().map(|step| &step.action)) {
        if let Action::Copy { from, to, .. } = action
            && (buffers.contains(&from.buffer) || buffers.contains(&to.buffer))
        {
            buffers.extend([from.buffer, to.buffer]);
        }
    }
    let made = |comm| comm == WORLD || old.makings().any(|(own, _)| own == comm);
    let is_empty = |graph| old.calls_of_graph(graph).is_empty();
    let captures = old.actions().enumerate().filter_map(|(begin, action)| match *action {
        Action::BeginCapture { graph, .. } if is_empty(graph) => {
            Some([old.steps_of_graph(graph), vec![begin, old.captured_at(begin).end]].concat())
        }
        _ => None,
    });
    let empty_captures = set_of(captures.flatten());
    retain_steps(&mut program, |step, action| match *action {
        _ if empty_captures.contains(&step) => false,
        Action::Calls { ref calls, .. } => !calls.is_empty(),
        Action::Launch { graph, .. } | Action::EndGraph { graph } => !is_empty(graph),
        Action::Fill { view: View { buffer, .. }, .. }
        | Action::Copy { to: View { buffer, .. }, .. }
        | Action::Check { buffer } => buffers.contains(&buffer),
        Action::Register { buffer, comm } | Action::Deregister { buffer, comm } => {
            buffers.contains(&buffer) && made(comm)
        }
        Action::ChangeComm { comm, .. } | Action::EndComm { comm, .. } => made(comm),
        _ => true,
    });
    program.configs.retain(|&comm, _| made(comm));
    // A test needs `steps`, so a set-up that is left alone takes their place.
    if program.body().is_empty() {
        program.setup = 0;
    }
    fill_bare_inputs(&mut program);
    keep_buffers(&mut program, &buffers);
    program
}

fn fill_bare_inputs(program: &mut Program) {
    let ids = program.actions().filter_map(|it| {
        if let Action::Fill { id, .. } = it { Some(id.wrapping_add(1)) } else { None }
    });
    let (next_id, mut written, mut bare) = (ids.max().unwrap_or(0), BTreeSet::new(), Vec::new());
    for step in program.outer_steps(program.body()) {
        let calls = program.calls_at(step).into_iter().filter(|call| !call.must_fail());
        let mut uses =
            Vec::from_iter(calls.map(|call| ([call.input, call.bias, call.scalar], call.output)));
        match program.steps[step].action {
            Action::Fill { view, .. } => uses.push(([None; 3], Some(view))),
            Action::Copy { from, to, .. } => uses.push(([Some(from), None, None], Some(to))),
            _ => {}
        }
        for (inputs, output) in uses {
            bare.extend(inputs.into_iter().flatten().filter(|view| written.insert(view.buffer)));
            written.extend(output.map(|view| view.buffer));
        }
    }
    let fill = |(id, view): (u32, View)| {
        Action::Fill { id, view: View::of(view.buffer), count: None }.into()
    };
    program.steps.splice(program.setup..program.setup, (next_id..).zip(bare).map(fill));
}

fn keep_buffers(program: &mut Program, kept: &BTreeSet<usize>) {
    let Program { buffers, calls, steps, names: Names { buffers: names, .. }, .. } = program;
    *buffers = kept.iter().map(|&old| buffers[old].clone()).collect();
    let is_named = kept.last().is_some_and(|&last| last < names.len());
    *names = kept.iter().filter(|_| is_named).map(|&old| names[old].clone()).collect();
    let of_calls = calls
        .iter_mut()
        .flat_map(|call| [&mut call.input, &mut call.output, &mut call.bias, &mut call.scalar]);
    let of_steps = steps.iter_mut().flat_map(|step| match &mut step.action {
        Action::Copy { from, to, .. } => vec![&mut from.buffer, &mut to.buffer],
        Action::Fill { view: View { buffer, .. }, .. }
        | Action::Check { buffer }
        | Action::Register { buffer, .. }
        | Action::Deregister { buffer, .. } => vec![buffer],
        _ => Vec::new(),
    });
    for buffer in of_calls.flatten().map(|view| &mut view.buffer).chain(of_steps) {
        *buffer = kept.range(..*buffer).count();
    }
}
