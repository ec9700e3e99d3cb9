//! The worker's end of the socket to the supervisor.

use std::fs::File;
use std::io::{self, BufReader};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Mutex;

use crate::model::lock;
use crate::wire::{self, Board, Command, Reply};

pub struct Channel {
    commands: Mutex<BufReader<UnixStream>>,
    replies: Mutex<UnixStream>,
}

impl Channel {
    /// Moves the socket off standard input, where the library could read from it.
    pub fn from_standard_input() -> io::Result<(Self, Board)> {
        let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
        let board = Board::open(wire::receive_descriptor(&socket)?)?;
        let commands = Mutex::new(BufReader::new(socket.try_clone()?));
        Ok((Self { commands, replies: Mutex::new(socket) }, board))
    }

    /// `None` once the supervisor has hung up, which it does to cancel.
    pub fn receive(&self) -> Option<Command> {
        wire::read_frame(&mut *lock(&self.commands)).ok()
    }

    /// A reply that cannot be sent ends the worker, so the supervisor never waits for it.
    pub fn send(&self, reply: &Reply) {
        let socket = lock(&self.replies);
        if let Err(error) = wire::write_frame(&*socket, reply) {
            eprintln!("cclcheck: cannot reach the supervisor: {error}");
            super::presence::leave_now();
        }
    }
}
