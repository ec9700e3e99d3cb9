//! A task other than 0: it keeps one worker at a time on the leader's behalf.

use std::io::{self, BufReader};
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use rustix::process::Signal;

use super::link::{describe_loss, spawn_writer};
use super::message::{Greeting, Order, Readiness, Report, View};
use super::rendezvous::{self, longest_silence, time_to_arrive};
use crate::model::{Launch, LibraryChoice, LibraryInfo, Symptom};
use crate::supervisor::interrupt::interruption;
use crate::supervisor::pool::deadlines::Timeouts;
use crate::supervisor::pool::handle::{Life, Mail, Worker};
use crate::supervisor::pool::limits::NO_WORKER;
use crate::supervisor::pool::process::Process;
use crate::wire::read_frame;

const TICK: Duration = Duration::from_millis(10);

enum News {
    Order(io::Result<Order>),
    Mail(Box<Mail>),
}

/// Serves the leader until the job ends, and gives the job's exit code.
pub fn follow(
    launch: &Launch,
    own: Result<Readiness, String>,
    timeouts: Timeouts,
    echo_logs: bool,
) -> Result<u8, String> {
    let library = own.as_ref().ok().map(|own| own.target.library.clone());
    let leader = rendezvous::visit(launch, &Greeting::new(launch, own), time_to_arrive(timeouts))?;
    // Longer than the leader waits, so that it is the leader that reports a cut.
    let silence = longest_silence(timeouts) * 3 / 2;
    let (sender, news) = mpsc::channel();
    let (mail, letters) = mpsc::channel();
    let connect = || {
        leader.set_read_timeout(Some(silence))?;
        let (mut orders, for_orders) = (BufReader::new(leader.try_clone()?), sender.clone());
        std::thread::Builder::new().spawn(move || {
            while for_orders.send(News::Order(read_frame(&mut orders))).is_ok() {}
        })?;
        std::thread::Builder::new().spawn(move || {
            letters.iter().all(|mail| sender.send(News::Mail(Box::new(mail))).is_ok())
        })?;
        spawn_writer(leader.try_clone()?, Report::Ping)
    };
    let reports = connect().map_err(|error| format!("task {}: {error}", launch.task))?;
    let mut follower = Follower {
        library,
        echo_logs,
        mail,
        reports,
        serial: 0,
        seats: 1,
        worker: None,
        shown: None,
    };
    while interruption().is_none() {
        match news.recv_timeout(TICK) {
            Ok(News::Order(Ok(Order::End { exit_code }))) => return Ok(exit_code),
            Ok(News::Order(Ok(order))) => follower.obey(order),
            Ok(News::Order(Err(error))) => {
                return Err(format!(
                    "task {}: task 0 {}",
                    launch.task,
                    describe_loss(&error, silence)
                ));
            }
            Ok(News::Mail(mail)) => {
                let (serial, reply) = *mail;
                // The leader reads the board when it gets the mail, so the board goes first.
                follower.show();
                let _ = follower.reports.send(Report::Mail { serial, reply });
            }
            Err(_) => {}
        }
        follower.show();
    }
    Err(format!("task {} was interrupted", launch.task))
}

struct Follower {
    /// The same library may lie elsewhere on this host.
    library: Option<LibraryInfo>,
    echo_logs: bool,
    mail: Sender<Mail>,
    reports: Sender<Report>,
    serial: usize,
    seats: usize,
    worker: Option<io::Result<Process>>,
    shown: Option<View>,
}

impl Follower {
    fn obey(&mut self, order: Order) {
        match (order, &self.worker) {
            (Order::Spawn { serial, variables, mut setup }, _) => {
                let path = self.library.as_ref().and_then(|library| library.path.clone());
                setup.library = path.map_or(LibraryChoice::Reference, LibraryChoice::Path);
                self.seats = setup.seats();
                let unchanged = self.library.iter().try_for_each(LibraryInfo::check_unchanged);
                let worker = unchanged.map_err(io::Error::other).and_then(|()| {
                    let mail = self.mail.clone();
                    Process::spawn(self.seats, variables, *setup, self.echo_logs, serial, mail)
                });
                if worker.is_err() {
                    let _ = self.mail.send((serial, None));
                }
                (self.serial, self.worker, self.shown) = (serial, Some(worker), None);
            }
            (Order::Pass(command), Some(Ok(worker))) => worker.send(*command),
            (Order::Cancel, Some(Ok(worker))) => worker.cancel(),
            (Order::Signal(number), Some(Ok(worker))) => {
                Signal::from_named_raw(number).into_iter().for_each(|signal| worker.signal(signal));
            }
            (Order::Dismiss, _) => self.worker = None,
            _ => {}
        }
    }

    /// Tells the leader what has changed.
    fn show(&mut self) {
        let view = match &mut self.worker {
            None => return,
            Some(Err(error)) => {
                let life = Life::Ended(Symptom::Harness(format!("{NO_WORKER}: {error}")));
                View { life, ..View::before_start(self.seats) }
            }
            Some(Ok(worker)) => {
                worker.tend_log();
                let life = worker.life();
                let has_ended = matches!(life, Life::Ended(_));
                if has_ended {
                    worker.stop_listening();
                }
                let log_tail = if has_ended { worker.log_tail() } else { String::new() };
                let stacks = (0..self.seats).filter(|_| has_ended).map(|seat| worker.stack(seat));
                let (name, statuses) = (worker.name(), worker.statuses());
                View { name, statuses, life, log_tail, stacks: stacks.collect() }
            }
        };
        if self.shown.as_ref() != Some(&view) {
            let _ = self.reports.send(Report::View { serial: self.serial, view: view.clone() });
            self.shown = Some(view);
        }
    }
}
