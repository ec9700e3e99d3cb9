//! What the supervisor and its workers share: messages over a socket, a status board, and the
//! output.

mod board;
mod frame;
mod message;
mod output;

pub use board::{Board, MOST_FRAMES, STACK_SIGNAL, Status};
pub use frame::{read_frame, receive_descriptor, send_descriptor, write_frame};
pub use message::*;
pub use output::{NO_THREAD, Output, is_sanitizer_report};

/// Set in a worker's environment. A variable, because `cargo test` owns the arguments.
pub const WORKER_VARIABLE: &str = "CCLCHECK_WORKER";
/// The user's `NCCL_DEBUG_FILE`, where the worker has to read the log first and then copy it there.
pub const LOG_COPY_VARIABLE: &str = "CCLCHECK_LOG_COPY";
