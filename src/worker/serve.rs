//! The life of a worker's ranks: start, cases one after another, and the end.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, OnceLock};

use super::channel::Channel;
use super::driver::{Driver, Stop};
use super::handover::Handover;
use super::lockstep::Lockstep;
use super::log::Remarks;
use super::rank::{Halt, PATIENCE};
use super::{Backend, log, presence, sabotage};
use crate::model::{Init, Mode, Phase, Promise, RuntimeKind, Symptom, Work, lock};
use crate::native::abi::UniqueId;
use crate::wire::{Assignment, Command, Pass, Reply};

/// What all threads of a worker share.
pub struct Context {
    pub backend: Backend,
    pub assignment: Assignment,
    pub barrier: Lockstep<()>,
    pub threads_share_a_gpu: bool,
    pub has_a_gpu_for_each_rank: bool,
    pub handover: Handover,
    channel: Channel,
    commands: Lockstep<Option<Arc<Command>>>,
    own_id: OnceLock<Option<UniqueId>>,
    pass: Mutex<Pass>,
}

impl Context {
    pub fn report(&self, failures: Vec<(u32, Symptom)>) {
        self.channel.send(&Reply::Failed(failures));
    }

    fn close_case(&self) -> Pass {
        let (choices, Remarks { warnings, sanitizer }) =
            (log::end_case().choices, log::take_remarks());
        let mut pass = Pass { choices, warnings, ..std::mem::take(&mut *lock(&self.pass)) };
        let promise = Promise::SatisfiesSanitizers;
        let report = sanitizer.map(|detail| Symptom::Broken { promise, detail });
        pass.failures.extend(report.map(|symptom| (self.assignment.first_rank, symptom)));
        pass
    }

    /// The case goes on and its data is checked, but it did not take the path that it is for.
    pub fn note_unproven(&self, reason: String) {
        lock(&self.pass).unproven.get_or_insert(reason);
    }
}

pub fn run(mut backend: Backend, channel: Channel, assignment: Assignment) {
    backend.library.is_blocking = assignment.layout.blocking;
    let seats = assignment.devices.len();
    let threads = if assignment.layout.mode == Mode::Threads { seats } else { 1 };
    let devices: BTreeSet<_> = assignment.devices.iter().collect();
    let on_gpu = backend.runtime_kind != RuntimeKind::Host;
    let threads_share_a_gpu = on_gpu && devices.len() < threads;
    let has_a_gpu_for_each_rank = on_gpu && devices.len() == seats;
    let (barrier, commands) = (Lockstep::new(threads), Lockstep::new(threads));
    let context = Context {
        backend,
        assignment,
        barrier,
        threads_share_a_gpu,
        has_a_gpu_for_each_rank,
        handover: Handover::new(threads),
        channel,
        commands,
        own_id: OnceLock::new(),
        pass: Mutex::default(),
    };
    let context: &'static Context = Box::leak(Box::new(context));
    presence::attend(0..0);
    std::thread::scope(|scope| {
        for thread in 0..threads {
            let share = seats / threads;
            scope.spawn(move || drive(Driver::new(context, thread * share..(thread + 1) * share)));
        }
    });
}

fn drive(mut driver: Driver) {
    let Err(stop) = driver.catching_panics(serve);
    if let Stop::Failed(failures) = stop {
        driver.context.report(failures);
    }
    // Aborting before the others are cancelled would make them report errors of their own.
    while !presence::is_cancelled() {
        std::thread::sleep(PATIENCE / 10);
    }
    driver.abort();
    log::end_case();
}

/// Ends the process if all goes well.
fn serve(driver: &mut Driver) -> Result<std::convert::Infallible, Stop> {
    let context = driver.context;
    let id = agree_on_id(driver)?;
    driver.start(id)?;
    driver.confirm_msccl()?;
    let mut command = next_command(driver, || {
        log::end_case();
        Some(Reply::Ready)
    })?;
    while let Command::Run { case, goes_on } = &*command {
        sabotage::note_case(&case.id);
        presence::begin_case();
        let pass = match &case.work {
            Work::Program(program) => driver.run_program(case, program, *goes_on)?,
            Work::Timed(program, watch) => driver.time_program(case, program, *watch)?,
            Work::Function => driver.run_function(case.test())?,
            Work::Check(check) => driver.run_check(*check)?,
            _ => return Err(unexpected(driver, &command)),
        };
        lock(&context.pass).merge(pass);
        command = next_command(driver, || Some(Reply::Passed(context.close_case())))?;
    }
    driver.finish()?;
    driver.enter(Phase::Exit);
    presence::advance();
    context
        .barrier
        .meet(|| {
            context.channel.send(&Reply::Finished(log::take_remarks().warnings));
            // The library's exit handlers are under test too. No single rank answers for them.
            presence::attend(0..0);
            std::process::exit(0)
        })
        .map_err(|halt| driver.blame_all(halt))?;
    Err(Stop::Cancelled)
}

/// The id is made in rank 0's process, which must outlive every rank's init.
fn agree_on_id(driver: &mut Driver) -> Result<Option<UniqueId>, Stop> {
    let Context { assignment, channel, own_id, .. } = driver.context;
    let has_all_ranks = assignment.devices.len() == assignment.layout.ranks as usize;
    // An id that is never used leaves a thread of the library waiting.
    let needs_id = assignment.layout.init == Init::PerRank || !driver.can_connect_all_at_once();
    driver.enter(Phase::UniqueId);
    driver.each(|rank| {
        rank.select_device()?;
        if rank.index == 0 {
            let id = needs_id.then(|| rank.library().unique_id()).transpose()?;
            own_id.get_or_init(|| id);
            channel.send(&Reply::Id(id.map(|id| id.0.to_vec()).unwrap_or_default()));
        }
        Ok(())
    })?;
    // The supervisor may still be busy with the workers before these.
    if has_all_ranks {
        driver.enter(Phase::Idle);
        driver.meet()?;
        return Ok(*own_id.get().expect("rank 0 has come to the meeting"));
    }
    match &*next_command(driver, || None)? {
        Command::Id(bytes) if let Ok(bytes) = bytes[..].try_into() => Ok(Some(UniqueId(bytes))),
        other => Err(unexpected(driver, other)),
    }
}

/// Once every thread is idle, sends the reply and reads on.
fn next_command(
    driver: &Driver,
    reply: impl FnOnce() -> Option<Reply>,
) -> Result<Arc<Command>, Stop> {
    let channel = &driver.context.channel;
    driver.enter(Phase::Idle);
    let command = driver.context.commands.meet(|| {
        reply().inspect(|reply| channel.send(reply));
        channel.receive().filter(|_| !presence::is_cancelled()).map(Arc::new)
    });
    command.ok().flatten().ok_or(Stop::Cancelled)
}

fn unexpected(driver: &Driver, command: &Command) -> Stop {
    driver.blame_all(Halt::Failed(Symptom::Harness(format!("unexpected command {command:?}"))))
}
