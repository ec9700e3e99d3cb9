//! What the supervisor and its workers share: messages over a socket, and a status board.

mod board;
mod frame;
mod message;

pub use board::{Board, Status};
pub use frame::{read_frame, receive_descriptor, send_descriptor, write_frame};
pub use message::*;

/// Set in a worker's environment. A variable, because `cargo test` owns the arguments.
pub const WORKER_VARIABLE: &str = "CCLCHECK_WORKER";
