//! The leader's link to one task, and that task's worker as seen through it.

use std::collections::BTreeMap;
use std::io::{self, BufReader};
use std::net::TcpStream;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use rustix::process::Signal;

use super::message::{Order, PING_EVERY, Report, View};
use crate::model::{Symptom, lock};
use crate::supervisor::pool::handle::{Life, Mail, RemoteHost, Worker};
use crate::wire::{Command, Setup, Status, read_frame, write_frame};

#[derive(Debug)]
pub struct Link {
    task: u32,
    host: String,
    orders: Sender<Order>,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    loss: Option<String>,
    serial: usize,
    view: View,
    /// The pool's mail, and the worker's number in it.
    mail: Option<(usize, Sender<Mail>)>,
}

/// Writes what it is sent, and `ping` when there is nothing, on a thread of its own.
pub(super) fn spawn_writer<T: serde::Serialize + Send + 'static>(
    socket: TcpStream,
    ping: T,
) -> io::Result<Sender<T>> {
    socket.set_nodelay(true)?;
    let (sender, messages) = mpsc::channel();
    std::thread::Builder::new().spawn(move || -> io::Result<()> {
        loop {
            match messages.recv_timeout(PING_EVERY) {
                Ok(message) => write_frame(&socket, &message)?,
                Err(RecvTimeoutError::Timeout) => write_frame(&socket, &ping)?,
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
        }
    })?;
    Ok(sender)
}

pub(super) fn describe_loss(error: &io::Error, silence: Duration) -> String {
    match error.kind() {
        io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => {
            format!("is cut off: silent for {silence:?}")
        }
        io::ErrorKind::InvalidData => format!("sent nonsense: {error}"),
        _ => "is gone: its connection closed".to_owned(),
    }
}

impl Link {
    pub(super) fn open(
        socket: TcpStream,
        task: u32,
        host: String,
        silence: Duration,
    ) -> io::Result<Arc<Self>> {
        socket.set_read_timeout(Some(silence))?;
        let orders = spawn_writer(socket.try_clone()?, Order::Ping)?;
        let state =
            Mutex::new(State { loss: None, serial: 0, view: View::before_start(1), mail: None });
        let link = Arc::new(Self { task, host, orders, state });
        let (reader, mut reports) = (link.clone(), BufReader::new(socket));
        std::thread::Builder::new().spawn(move || {
            let error = loop {
                match read_frame(&mut reports) {
                    Ok(report) => reader.take(report),
                    Err(error) => break error,
                }
            };
            // A task that is only slow must not go on believing that it is part of the job.
            let _ = reports.get_ref().shutdown(std::net::Shutdown::Both);
            reader.lose(&describe_loss(&error, silence));
        })?;
        Ok(link)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    fn take(&self, report: Report) {
        let mut state = self.state();
        match report {
            Report::View { serial, view } if serial == state.serial => state.view = view,
            Report::Mail { serial, reply } if serial == state.serial => {
                if let Some((number, mail)) = &state.mail {
                    let _ = mail.send((*number, reply));
                }
            }
            _ => {}
        }
    }

    fn lose(&self, how: &str) {
        let mut state = self.state();
        state.loss = Some(format!("task {} on {} {how}", self.task, self.host));
        if let Some((number, mail)) = state.mail.take() {
            let _ = mail.send((number, None));
        }
    }

    pub fn loss(&self) -> Option<String> {
        self.state().loss.clone()
    }

    pub(super) fn order(&self, order: Order) {
        let _ = self.orders.send(order);
    }
}

impl RemoteHost for Link {
    fn spawn(
        self: Arc<Self>,
        variables: BTreeMap<String, String>,
        setup: Setup,
        number: usize,
        mail: Sender<Mail>,
    ) -> Box<dyn Worker> {
        let mut state = self.state();
        if state.loss.is_some() {
            let _ = mail.send((number, None));
        }
        (state.serial, state.view, state.mail) =
            (state.serial + 1, View::before_start(setup.seats()), Some((number, mail)));
        self.order(Order::Spawn { serial: state.serial, variables, setup: setup.into() });
        drop(state);
        Box::new(Remote(self))
    }
}

struct Remote(Arc<Link>);

impl Worker for Remote {
    fn name(&self) -> String {
        format!("{} of task {} on {}", self.0.state().view.name, self.0.task, self.0.host)
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn send(&self, command: Command) {
        self.0.order(Order::Pass(command.into()));
    }

    fn statuses(&self) -> Vec<Status> {
        self.0.state().view.statuses.clone()
    }

    fn life(&self) -> Life {
        let state = self.0.state();
        state
            .loss
            .clone()
            .map_or(state.view.life.clone(), |loss| Life::Ended(Symptom::Harness(loss)))
    }

    /// Its own task sees to that.
    fn stop_listening(&self) {}

    fn cancel(&self) {
        self.0.order(Order::Cancel);
    }

    fn signal(&self, signal: Signal) {
        self.0.order(Order::Signal(signal.as_raw()));
    }

    fn log_tail(&self) -> String {
        self.0.state().view.log_tail.clone()
    }

    fn stack(&self, seat: usize) -> Vec<String> {
        self.0.state().view.stacks.get(seat).cloned().unwrap_or_default()
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.0.state().mail = None;
        self.0.order(Order::Dismiss);
    }
}
