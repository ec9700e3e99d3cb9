//! The life of a worker's ranks: start, cases one after another, and the end.

use std::fmt::Debug;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::api::{TestFunction, run_function};
use super::channel::Channel;
use super::context::{Backend, Context};
use super::halt::{Halt, PATIENCE, Stop};
use super::interpret::{self, Expectations, Ids, Run};
use super::prompter::{Cue, Prompter};
use super::rank::Rank;
use super::threads::{Company, Driver, Lockstep};
use super::{log, measure, presence, sabotage, stack};
use crate::model::{Case, Init, Phase, Symptom, WORLD, Work, lock};
use crate::native::abi::UniqueId;
use crate::wire::{Assignment, Command, Pass, Reply};

/// What the threads share in order to take commands.
struct Server {
    commands: Lockstep<Option<Arc<Cue>>>,
    prompter: Prompter,
    own_id: OnceLock<Option<UniqueId>>,
    functions: &'static [(String, TestFunction)],
}

pub fn run(
    backend: Backend,
    channel: Channel,
    assignment: Assignment,
    functions: &'static [(String, TestFunction)],
) {
    let context: &'static Context = Box::leak(Box::new(Context::new(backend, channel, assignment)));
    let (threads, seats) = (context.threads, context.assignment.devices.len());
    let company: &'static Company = Box::leak(Box::new(Company::new(threads)));
    let server = &Server {
        commands: Lockstep::new(threads),
        prompter: Prompter::start(context),
        own_id: OnceLock::new(),
        functions,
    };
    if let Some(helpers) = context.cores_to_spare() {
        crate::oracle::keep_helpers_awake(helpers);
    }
    presence::attend(0..0);
    std::thread::scope(|scope| {
        for thread in 0..threads {
            let share = seats / threads;
            scope.spawn(move || {
                stack::make_room();
                server.drive(Driver::new(context, company, thread * share..(thread + 1) * share))
            });
        }
    });
}

impl Server {
    fn drive(&self, driver: Driver) {
        // The first is the only one, unless cases have run abreast.
        let mut lanes = vec![driver];
        let Err(stop) = lanes[0].twin().catching_panics(|_| self.serve(&mut lanes));
        if let Stop::Failed(failures) = stop {
            lanes[0].context.report(failures);
        }
        // Aborting before the others are cancelled would make them report errors of their own.
        while !presence::is_cancelled() {
            std::thread::sleep(PATIENCE / 10);
        }
        abort(&mut lanes);
        log::end_case();
    }

    /// Ends the process if all goes well.
    fn serve(&self, lanes: &mut Vec<Driver>) -> Result<std::convert::Infallible, Stop> {
        let driver = &mut lanes[0];
        let (context, id) = (driver.context, self.agree_on_id(driver)?);
        driver.enter(Phase::Init);
        driver.each(Rank::equip)?;
        interpret::connect(driver, WORLD, &id.map_or(Ids::None, Ids::One), None)?;
        interpret::confirm_msccl(driver)?;
        let mut cue = self.next_command(driver, || {
            log::end_case();
            Some(Reply::Ready)
        })?;
        loop {
            let mut passes = match &cue.command {
                Command::Run { case, goes_on } => {
                    vec![self.run_case(&mut lanes[0], case, &cue.programs, *goes_on)?]
                }
                Command::RunAbreast(cases) => interpret::run_abreast(lanes, cases, &cue.programs)?,
                Command::Finish => break,
                other => return Err(unexpected(&lanes[0], other)),
            };
            lock(&context.pass).merge(passes.remove(0));
            cue = self.next_command(&lanes[0], || {
                passes.insert(0, close_case(context));
                Some(Reply::Passed(passes))
            })?;
        }
        lanes[0].enter(Phase::Destroy);
        lanes.iter_mut().rev().try_for_each(|lane| lane.side_by_side(Rank::release))?;
        let driver = &lanes[0];
        driver.enter(Phase::Exit);
        driver.meet_and(|| {
            context.channel.send(&Reply::Finished(log::take_remarks().warnings));
            // The library's exit handlers are under test too. No single rank answers for them.
            presence::attend(0..0);
            std::process::exit(0)
        })?;
        Err(Stop::Cancelled)
    }

    fn run_case(
        &self,
        driver: &mut Driver,
        case: &Case,
        programs: &[Expectations],
        goes_on: bool,
    ) -> Result<Pass, Stop> {
        sabotage::note_case(&case.id);
        presence::begin_case();
        match &case.work {
            Work::Program(_) => {
                let mut run = Run::new(driver, &programs[0])?;
                run.goes_on = goes_on;
                measure::run_program(run)
            }
            Work::Timed(_, watch) => measure::time_program(Run::new(driver, &programs[0])?, *watch),
            Work::Laps(_) => {
                let mut run = Run::new(driver, &programs[0])?;
                run.goes_on = goes_on;
                measure::time_each_launch(run)
            }
            Work::Function => run_function(driver, self.functions, case.test()),
            Work::Check(check) => interpret::run_check(driver, *check),
            other => Err(unexpected(driver, other)),
        }
    }

    /// The id is made in rank 0's process, which must outlive every rank's init.
    fn agree_on_id(&self, driver: &mut Driver) -> Result<Option<UniqueId>, Stop> {
        let Context { assignment, channel, .. } = driver.context;
        // An id that is never used leaves a thread of the library waiting.
        let needs_id =
            assignment.layout.init == Init::PerRank || !interpret::can_connect_all_at_once(driver);
        driver.enter(Phase::UniqueId);
        driver.each(|rank| {
            rank.select_device()?;
            if rank.index == 0 {
                let id = needs_id.then(|| rank.library().unique_id()).transpose()?;
                self.own_id.get_or_init(|| id);
                channel.send(&Reply::Id(id.map(|id| id.0.to_vec()).unwrap_or_default()));
            }
            Ok(())
        })?;
        // The supervisor may still be busy with the workers before these.
        if driver.context.has_all_ranks() {
            driver.enter(Phase::Idle);
            driver.meet()?;
            return Ok(*self.own_id.get().expect("rank 0 has come to the meeting"));
        }
        match &self.next_command(driver, || None)?.command {
            Command::Id(bytes) if let Ok(bytes) = bytes[..].try_into() => Ok(Some(UniqueId(bytes))),
            other => Err(unexpected(driver, other)),
        }
    }

    /// Once every thread is idle, sends the reply and reads on.
    fn next_command(
        &self,
        driver: &Driver,
        reply: impl FnOnce() -> Option<Reply>,
    ) -> Result<Arc<Cue>, Stop> {
        let channel = &driver.context.channel;
        driver.enter(Phase::Idle);
        let cue = self.commands.meet(|| {
            reply().inspect(|reply| channel.send(reply));
            self.prompter.next().filter(|_| !presence::is_cancelled())
        });
        cue.ok().flatten().ok_or(Stop::Cancelled)
    }
}

fn close_case(context: &Context) -> Pass {
    let choices = log::end_case().choices;
    let mut pass = Pass { choices, ..std::mem::take(&mut *lock(&context.pass)) };
    log::take_remarks().add_to(&mut pass, context.assignment.first_rank);
    pass
}

/// Errors no longer matter: the case has its verdict, and the process is about to end.
fn abort(lanes: &mut [Driver]) {
    lanes[0].enter(Phase::Abort);
    let abort = |rank: &mut Rank| {
        // An abort takes half a second on NCCL, and only work that waits for a peer needs one.
        let waits = |stream| rank.runtime().wait_for_stream(stream, Duration::ZERO) == Ok(false);
        if !rank.streams.in_use().any(waits) {
            return Ok(());
        }
        // An abort waits for every graph that captured the communicator.
        let _ = rank.streams.abandon_graphs();
        rank.comms.abort_all()
    };
    // An abort may wait for the whole GPU, and so for the kernels of the other lanes.
    std::thread::scope(|scope| {
        let (first, others) = lanes.split_first_mut().expect("there is a lane");
        for lane in others {
            scope.spawn(|| lane.each(|rank| rank.select_device().and_then(|()| abort(rank))));
        }
        let _ = first.side_by_side(abort);
    });
    lanes[0].enter(Phase::Idle);
}

fn unexpected(driver: &Driver, command: &impl Debug) -> Stop {
    driver.blame_all(Halt::Failed(Symptom::Harness(format!("unexpected command {command:?}"))))
}
