//! Has the kernel kill a worker's whole process group when the supervisor ends, however it ends.
//!
//! The supervisor holds both ends of a pipe. Whichever closes first signals the other's owner.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsRawFd;

use rustix::process::Pid;

const F_SETSIG: i32 = 10;

pub struct Lifeline(PipeReader, PipeWriter);

impl Lifeline {
    pub fn new() -> io::Result<Self> {
        io::pipe().map(|(reader, writer)| Self(reader, writer))
    }

    pub fn tie(&self, group: Pid) {
        let owner = -group.as_raw_nonzero().get();
        for end in [self.0.as_raw_fd(), self.1.as_raw_fd()] {
            for (command, value) in
                [(libc::F_SETOWN, owner), (F_SETSIG, libc::SIGKILL), (libc::F_SETFL, libc::O_ASYNC)]
            {
                // SAFETY: the descriptor is open, and each command takes an integer.
                unsafe { libc::fcntl(end, command, value) };
            }
        }
    }
}
