//! One worker process, seen from outside.

use std::collections::BTreeMap;
use std::io::{self, BufReader};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Child;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Once};
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};

use super::deadlines::wait_until;
use super::environment::Environment;
use super::handle::{Life, Mail, Worker};
use super::lifeline::Lifeline;
use super::log::Log;
use super::symbols;
use crate::model::{BLOCKING_VARIABLE, Symptom};
use crate::wire::{self, Board, Command, Output, Setup, Status};

const TIME_TO_REAP: Duration = Duration::from_secs(1);

pub struct Process {
    child: Child,
    socket: UnixStream,
    /// Written by a thread of its own, so that a worker that stops reading blocks nothing.
    outbox: Sender<Command>,
    board: Board,
    log: Log,
    _lifeline: Lifeline,
}

impl Process {
    /// The kernel kills the worker when the calling thread ends.
    pub fn spawn(
        seats: usize,
        variables: BTreeMap<String, String>,
        setup: Setup,
        echo_log: bool,
        number: usize,
        mail: Sender<Mail>,
    ) -> io::Result<Self> {
        keep_exit_statuses();
        let board = Board::create(seats)?;
        let (socket, their_socket) = UnixStream::pair()?;
        wire::send_descriptor(&socket, board.descriptor())?;
        let Environment { variables, hides_info } = Environment::new(variables, &setup.role);
        let log = Log { output: Output::create()?, echoes: echo_log, hides_info };

        let mut replies = BufReader::new(socket.try_clone()?);
        std::thread::Builder::new().spawn(move || {
            while let Ok(reply) = wire::read_frame(&mut replies) {
                let _ = mail.send((number, Some(reply)));
            }
            let _ = mail.send((number, None));
        })?;
        let (outbox, commands) = std::sync::mpsc::channel();
        let writer = socket.try_clone()?;
        std::thread::Builder::new().spawn(move || {
            // A worker that is gone shows up as the end of its replies.
            let _ = commands.iter().try_for_each(|command| wire::write_frame(&writer, &command));
        })?;

        let lifeline = Lifeline::new()?;
        let child = std::process::Command::new(own_executable())
            .envs(variables)
            .env_remove(BLOCKING_VARIABLE)
            .env(wire::WORKER_VARIABLE, crate::supervisor::strays::mark())
            .stdin(OwnedFd::from(their_socket))
            .stdout(log.output.writer()?)
            .stderr(log.output.writer()?)
            // Keeps Ctrl-C away from it, and lets one signal reach whatever it has started.
            .process_group(0)
            .spawn()?;
        lifeline.tie(Pid::from_child(&child));
        let _ = outbox.send(Command::Setup(setup));
        Ok(Self { child, socket, outbox, board, log, _lifeline: lifeline })
    }

    fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }
}

impl Worker for Process {
    fn name(&self) -> String {
        format!("process {}", self.child.id())
    }

    fn is_remote(&self) -> bool {
        false
    }

    fn send(&self, command: Command) {
        let _ = self.outbox.send(command);
    }

    fn statuses(&self) -> Vec<Status> {
        (0..self.board.seats()).map(|seat| self.board.status(seat)).collect()
    }

    /// Leaves an ended process unreaped, so that its id cannot pass to a stranger.
    fn life(&self) -> Life {
        use WaitIdOptions as Options;
        let options = Options::EXITED | Options::STOPPED | Options::NOHANG | Options::NOWAIT;
        let status = match rustix::process::waitid(WaitId::Pid(self.pid()), options) {
            Ok(Some(status)) => status,
            Ok(None) => return Life::Running,
            Err(error) => {
                return Life::Ended(Symptom::Harness(format!("lost track of a worker: {error}")));
            }
        };
        match (status.exit_status(), status.terminating_signal()) {
            (Some(code), _) => Life::Ended(Symptom::Exited { code }),
            (_, Some(signal)) => Life::Ended(Symptom::Crashed { signal }),
            _ => Life::Stopped,
        }
    }

    fn stop_listening(&self) {
        let _ = self.socket.shutdown(Shutdown::Read);
    }

    fn cancel(&self) {
        self.board.cancel();
        let _ = self.socket.shutdown(Shutdown::Write);
    }

    fn signal(&self, signal: Signal) {
        let _ = rustix::process::kill_process_group(self.pid(), signal);
        // The library may have moved the worker to another group.
        let _ = rustix::process::kill_process(self.pid(), signal);
    }

    fn tend_log(&mut self) {
        self.log.tend();
    }

    fn resident_bytes(&self) -> Option<u64> {
        let sizes = std::fs::read_to_string(format!("/proc/{}/statm", self.child.id())).ok()?;
        Some(sizes.split(' ').nth(1)?.parse::<u64>().ok()? * rustix::param::page_size() as u64)
    }

    fn log_tail(&self) -> String {
        self.log.tail()
    }

    fn stack(&self, seat: usize) -> Vec<String> {
        match self.board.stack(seat) {
            addresses if addresses.is_empty() => Vec::new(),
            addresses => symbols::describe(&addresses, &self.board.memory_map()),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        let _ = self.socket.shutdown(Shutdown::Both);
        // One that is stuck in a driver is left to the system rather than waited for.
        wait_until(TIME_TO_REAP, || self.has_ended());
        self.tend_log();
        let _ = self.child.try_wait();
    }
}

/// A parent may have left SIGCHLD ignored, and the kernel then discards how each worker ended.
fn keep_exit_statuses() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let _ = signal_hook::flag::register(signal_hook::consts::SIGCHLD, Arc::default());
    });
}

/// By its own name where that still works, so that `ps` shows what the workers are.
fn own_executable() -> PathBuf {
    std::env::current_exe().ok().filter(|path| path.exists()).unwrap_or("/proc/self/exe".into())
}
