//! A set of workers under watch: their replies, their deadline, and their end.

pub mod blame;
pub mod deadlines;
mod environment;
pub mod handle;
mod lifeline;
pub mod limits;
mod log;
pub mod process;
mod symbols;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::model::{
    Failure, Phase, RankReport, RankState, Site, Symptom, WorkerLog, map_of, rank_list,
};
use crate::supervisor::interrupt::interruption;
use crate::wire::{Command, Reply, STACK_SIGNAL, Setup, Status, is_sanitizer_report};
use blame::Causes;
use deadlines::{Deadlines, Watch, wait_until};
use handle::{Life, Mail, RemoteHost, Worker};
use limits::NO_WORKER;
use process::Process;

pub const TICK: Duration = Duration::from_millis(20);
/// After the first failure, ranks that are still checking get this long to add theirs.
const TIME_TO_TESTIFY: Duration = Duration::from_millis(300);
/// Only a thread that blocks signals or is stuck in the kernel takes this long.
const TIME_FOR_STACKS: Duration = Duration::from_secs(1);
/// NCCL needs up to 0.6 s to abort a waiting kernel.
pub const TIME_TO_ABORT: Duration = Duration::from_millis(1000);
const TIME_AFTER_TERM: Duration = Duration::from_millis(200);
/// A GPU driver can take seconds to let go of a killed process.
const TIME_AFTER_KILL: Duration = Duration::from_secs(10);

/// Why the workers are gone.
#[derive(Debug)]
pub enum PoolError {
    Failed(Failure),
    Interrupted,
}

/// What one worker is to be started with.
pub struct WorkerSpec {
    pub ranks: Range<u32>,
    pub variables: BTreeMap<String, String>,
    pub setup: Setup,
    /// The task that is to start it, if not this one.
    pub task: Option<Arc<dyn RemoteHost>>,
}

struct Member {
    process: Box<dyn Worker>,
    ranks: Range<u32>,
    /// Has said `Finished`, so its silence is expected.
    finished: bool,
}

pub struct Pool {
    members: Vec<Member>,
    mail: Receiver<Mail>,
    watch: Watch,
    /// By rank, if known.
    pub sites: Vec<Site>,
    one_thread: bool,
    echoes_logs: bool,
    logs_tended: Instant,
}

impl Pool {
    pub fn start(
        specs: Vec<WorkerSpec>,
        one_thread: bool,
        echo_logs: bool,
    ) -> Result<Self, PoolError> {
        let (sender, mail) = mpsc::channel();
        let mut pool = Self {
            members: Vec::new(),
            mail,
            watch: Watch::new(Vec::new()),
            sites: Vec::new(),
            one_thread,
            echoes_logs: echo_logs,
            logs_tended: Instant::now(),
        };
        for (number, WorkerSpec { ranks, variables, setup, task }) in specs.into_iter().enumerate()
        {
            let spawned = match task {
                Some(host) => Ok(host.spawn(variables, setup, number, sender.clone())),
                None => {
                    Process::spawn(ranks.len(), variables, setup, echo_logs, number, sender.clone())
                        .map(|process| Box::new(process) as _)
                }
            };
            match spawned {
                Ok(process) => {
                    pool.members.push(Member { process, ranks, finished: false });
                }
                Err(error) => {
                    let symptom = Symptom::Harness(format!("{NO_WORKER}: {error}"));
                    return Err(PoolError::Failed(Failure::without_workers(Phase::Load, symptom)));
                }
            }
        }
        pool.watch = Watch::new(pool.statuses());
        Ok(pool)
    }

    pub fn size(&self) -> usize {
        self.members.len()
    }

    pub fn names(&self) -> Vec<String> {
        self.members.iter().map(|member| member.process.name()).collect()
    }

    pub fn broadcast(&self, command: &Command) {
        self.members.iter().for_each(|member| member.process.send(command.clone()));
    }

    pub fn cancel(&self) {
        self.members.iter().for_each(|member| member.process.cancel());
    }

    pub fn kill(&self) {
        self.members.iter().for_each(|member| member.process.signal(Signal::KILL));
    }

    pub fn resident_bytes(&self) -> Option<u64> {
        self.members.iter().map(|member| member.process.resident_bytes()).sum()
    }

    /// As they were when the workers were last looked at.
    pub fn last_statuses(&self) -> &[Status] {
        &self.watch.statuses
    }

    fn statuses(&self) -> Vec<Status> {
        self.members.iter().flat_map(|member| member.process.statuses()).collect()
    }

    pub fn restart_deadline(&mut self) {
        self.watch.restart();
    }

    /// The next reply of any worker. After an error, the workers are gone.
    pub fn next(
        &mut self,
        deadlines: &Deadlines,
        meanwhile: &mut dyn FnMut(),
    ) -> Result<(usize, Reply), PoolError> {
        self.watch.restart();
        loop {
            match self.poll(deadlines, TICK)? {
                Some(reply) => return Ok(reply),
                None => meanwhile(),
            }
        }
    }

    /// The same, if one comes within `patience`.
    pub fn poll(
        &mut self,
        deadlines: &Deadlines,
        patience: Duration,
    ) -> Result<Option<(usize, Reply)>, PoolError> {
        let mail = self.mail.recv_timeout(patience);
        self.tend_logs();
        match mail {
            Ok((_, Some(Reply::Failed(causes)))) => Err(self.fail(map_of(causes))),
            Ok((number, Some(reply))) => {
                self.members[number].finished |= matches!(reply, Reply::Finished(_));
                self.watch.restart();
                self.stop_if_interrupted().map(|()| Some((number, reply)))
            }
            Ok((number, None)) if !self.members[number].finished => {
                let causes = self.causes_of_silence(number);
                Err(self.fail(causes))
            }
            Ok(_) | Err(_) => self.keep_watch(deadlines).map(|()| None),
        }
    }

    /// Whether workers that have all said `Finished` have exited, which they must do with status 0.
    pub fn poll_exit(
        &mut self,
        deadlines: &Deadlines,
        patience: Duration,
    ) -> Result<bool, PoolError> {
        if !self.all_ended_within(patience) {
            self.tend_logs();
            return self.keep_watch(deadlines).map(|()| false);
        }
        let clean = Life::Ended(Symptom::Exited { code: 0 });
        let unclean = (0..self.size()).filter(|&number| {
            let process = &self.members[number].process;
            process.life() != clean || process.log_tail().lines().any(is_sanitizer_report)
        });
        let causes = map_of(unclean.flat_map(|number| self.causes_of_silence(number)));
        if causes.is_empty() { Ok(true) } else { Err(self.fail(causes)) }
    }

    fn tend_logs(&mut self) {
        if self.echoes_logs || self.logs_tended.elapsed() >= TICK {
            self.members.iter_mut().for_each(|member| member.process.tend_log());
            self.logs_tended = Instant::now();
        }
    }

    fn stop_if_interrupted(&mut self) -> Result<(), PoolError> {
        if interruption().is_none() {
            return Ok(());
        }
        self.shut_down();
        Err(PoolError::Interrupted)
    }

    fn keep_watch(&mut self, deadlines: &Deadlines) -> Result<(), PoolError> {
        self.stop_if_interrupted()?;
        let ended = self.members.iter().filter(|member| member.process.has_ended());
        ended.for_each(|member| member.process.stop_listening());
        if self.watch.since_last_look() >= TICK {
            self.watch.look(self.statuses());
        }
        if !self.watch.is_overdue(deadlines) {
            return Ok(());
        }
        let statuses = &self.watch.statuses;
        let stopped = self.members.iter().filter(|member| member.process.life() == Life::Stopped);
        let stopped =
            stopped.flat_map(|member| blame::ranks_at_work(member.ranks.clone(), statuses));
        let mut causes = map_of(stopped.map(|rank| (rank, Symptom::Stopped)));
        if causes.is_empty() {
            let mut hung = blame::hung_ranks(statuses, self.one_thread);
            hung.retain(|rank| !self.member_of(*rank).process.has_ended());
            if hung.is_empty() {
                let living = self.members.iter().filter(|member| !member.process.has_ended());
                hung = living.flat_map(|member| member.ranks.clone()).collect();
            }
            causes = map_of(hung.into_iter().map(|rank| (rank, Symptom::Hung)));
        }
        if causes.is_empty() { Ok(()) } else { Err(self.conclude(causes)) }
    }

    /// Comes before the workers are cancelled, which would move their threads elsewhere.
    fn ask_for_stacks(&self, causes: &Causes) {
        let hung = Vec::from_iter(causes.iter().filter(|(_, it)| **it == Symptom::Hung));
        let is_asked = |member: &&Member| hung.iter().any(|(rank, _)| member.ranks.contains(rank));
        let asked = Vec::from_iter(self.members.iter().filter(is_asked));
        asked.iter().for_each(|member| member.process.signal(STACK_SIGNAL));
        let has_answered = |Member { process, .. }: &&Member| {
            process.has_ended() || process.statuses().iter().all(|status| status.has_stack)
        };
        wait_until(TIME_FOR_STACKS, || asked.iter().all(has_answered));
    }

    fn member_of(&self, rank: u32) -> &Member {
        let member = self.members.iter().find(|member| member.ranks.contains(&rank));
        member.expect("every rank has a worker")
    }

    /// A worker whose replies have ended has died, or is about to.
    fn causes_of_silence(&self, number: usize) -> Causes {
        let Member { process, ranks, .. } = &self.members[number];
        wait_until(TIME_AFTER_KILL, || process.has_ended());
        let symptom = match process.life() {
            Life::Ended(symptom) => symptom,
            _ => Symptom::Harness("the worker's link to the supervisor broke".to_owned()),
        };
        let ranks = blame::ranks_at_work(ranks.clone(), &self.statuses());
        map_of(ranks.into_iter().map(|rank| (rank, symptom.clone())))
    }

    /// Hears the other ranks out, then ends the workers.
    pub fn fail(&mut self, mut causes: Causes) -> PoolError {
        let start = Instant::now();
        while start.elapsed() < TIME_TO_TESTIFY {
            let may_testify = self.any_may_testify(&causes, start.elapsed());
            match self.mail.recv_timeout(if may_testify { TICK / 20 } else { Duration::ZERO }) {
                Ok((_, Some(Reply::Failed(more)))) => causes.extend(more),
                Ok((number, Some(Reply::Finished(_)))) => self.members[number].finished = true,
                Ok((number, None)) if !self.members[number].finished => {
                    for (rank, symptom) in self.causes_of_silence(number) {
                        causes.entry(rank).or_insert(symptom);
                    }
                }
                Err(_) if !may_testify => break,
                _ => {}
            }
        }
        self.watch.look(self.statuses());
        self.conclude(blame::without_echoes(causes))
    }

    /// For a case that every rank passed on its own. The workers may be on a later one by now, so
    /// neither their boards nor their mail speak of it.
    pub fn fail_passed_case(&mut self, causes: Causes) -> PoolError {
        let mut error = self.conclude(causes);
        if let PoolError::Failed(failure) = &mut error {
            for report in &mut failure.ranks {
                (report.phase, report.inside_call) = (Phase::Check, false);
                report.runtime_call = None;
                if report.state == RankState::Cancelled {
                    report.state = RankState::Passed;
                }
            }
        }
        error
    }

    fn any_may_testify(&self, causes: &Causes, waited: Duration) -> bool {
        let statuses = self.statuses();
        let living = self.members.iter().filter(|member| !member.process.has_ended());
        let mut silent = living.flat_map(|member| member.ranks.clone());
        let may_testify = |rank: u32| match statuses[rank as usize].phase {
            _ if causes.contains_key(&rank) => false,
            Phase::Idle | Phase::Exit => false,
            Phase::Check => true,
            // It may be about to fail in the same way, or be waiting for the failed rank.
            _ => waited < TICK,
        };
        !self.one_thread && silent.any(may_testify)
    }

    fn conclude(&mut self, causes: Causes) -> PoolError {
        self.ask_for_stacks(&causes);
        let Watch { statuses, stalled, .. } = &self.watch;
        let report = |(rank, (status, stalled)): (u32, (&Status, &Duration))| RankReport {
            rank,
            state: blame::state_of(rank, &causes, statuses),
            phase: status.phase,
            last_call: status.last_call,
            inside_call: status.inside_call,
            runtime_call: status.runtime_call(),
            stalled: *stalled,
            waiting_for: None,
            stack: Vec::new(),
            site: self.sites.get(rank as usize).cloned(),
        };
        let mut ranks: Vec<_> = (0..).zip(statuses.iter().zip(stalled)).map(report).collect();
        let remote = causes.keys().map(|&rank| (rank, &self.member_of(rank).process));
        let remote = remote.filter(|(_, process)| process.is_remote());
        let mut notes: Vec<_> =
            remote.map(|(rank, process)| format!("rank {rank} is {}", process.name())).collect();
        notes.extend(self.shut_down());
        for (&rank, symptom) in &causes {
            if matches!(symptom, Symptom::Hung | Symptom::Crashed { .. }) {
                let Member { process, ranks: own, .. } = self.member_of(rank);
                ranks[rank as usize].stack = process.stack((rank - own.start) as usize);
            }
        }
        let logs = self.members.iter().filter_map(|Member { process, ranks, .. }| {
            let tail = process.log_tail();
            (!tail.is_empty()).then(|| WorkerLog { ranks: ranks.clone().collect(), tail })
        });
        let logs = logs.collect();
        self.members.clear();
        let mut failure = Failure { ranks, logs, notes };
        blame::heed_sanitizers(&mut failure);
        PoolError::Failed(failure)
    }

    /// The ladder: cooperative abort, TERM, KILL. Says what did not go to plan.
    fn shut_down(&mut self) -> Vec<String> {
        let processes = || self.members.iter().map(|member| &member.process);
        self.cancel();
        wait_until(TIME_TO_ABORT, || processes().all(|process| process.life() != Life::Running));
        let mut notes = Vec::new();
        let aborting: Vec<u32> = (0..)
            .zip(self.statuses())
            .filter_map(|(rank, status)| (status.phase == Phase::Abort).then_some(rank))
            .collect();
        if !aborting.is_empty() {
            let ranks = rank_list(&aborting);
            notes.push(format!("{ranks} did not get through phase abort within {TIME_TO_ABORT:?}"));
        }
        for (signal, time) in [(Signal::TERM, TIME_AFTER_TERM), (Signal::KILL, TIME_AFTER_KILL)] {
            processes().for_each(|process| process.signal(signal));
            if self.all_ended_within(time) {
                return notes;
            }
        }
        let undead = processes().filter(|process| !process.has_ended());
        notes.extend(undead.map(|process| {
            format!("{} outlived KILL and was left behind; it may hold a GPU", process.name())
        }));
        notes
    }

    pub fn all_ended_within(&self, time: Duration) -> bool {
        wait_until(time, || self.members.iter().all(|member| member.process.has_ended()))
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.kill();
        self.all_ended_within(TIME_AFTER_KILL);
    }
}
