//! Keeps the status board true: which ranks each thread is working for, and what it is doing.

use std::cell::Cell;
use std::ops::Range;
use std::sync::OnceLock;

use super::sabotage;
use crate::model::{Function, Phase};
use crate::native::runtime;
use crate::wire::Board;

static BOARD: OnceLock<Board> = OnceLock::new();

thread_local! {
    /// Constant and without a destructor, so that a signal handler may read it.
    static ATTENDED: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
    static THREAD: Cell<u64> = const { Cell::new(0) };
}

unsafe extern "C" {
    static stdout: *mut libc::FILE;
}

pub fn install(board: Board) {
    BOARD.get_or_init(|| board);
    runtime::OBSERVER
        .get_or_init(|| |name| for_attended(|board, seat| board.note_runtime_call(seat, name)));
    // SAFETY: no other thread runs yet. The handler only stores to atomics.
    unsafe {
        // What the library printed must not die in a buffer when it crashes.
        libc::setvbuf(stdout, std::ptr::null_mut(), libc::_IOLBF, 0);
        libc::atexit(mark_dying);
    }
}

pub extern "C" fn mark_dying() {
    for_attended(Board::mark_dying);
}

pub fn board() -> Option<&'static Board> {
    BOARD.get()
}

pub fn thread_id() -> u64 {
    if THREAD.get() == 0 {
        THREAD.set(rustix::thread::gettid().as_raw_nonzero().get() as u64);
    }
    THREAD.get()
}

/// Ends the process without the library's destructors, which may hang after a failure.
pub fn leave_now() -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(0) }
}

fn for_attended(action: impl Fn(&Board, usize)) {
    if let Some(board) = BOARD.get() {
        let (start, end) = ATTENDED.get();
        (start..end).for_each(|seat| action(board, seat));
    }
}

/// From now on this thread works for these seats only.
pub fn attend(seats: Range<usize>) {
    if ATTENDED.get() != (seats.start, seats.end) {
        for_attended(|board, seat| board.attend(seat, None));
        ATTENDED.set((seats.start, seats.end));
        for_attended(|board, seat| board.attend(seat, Some(thread_id())));
    }
}

pub fn enter(seats: Range<usize>, phase: Phase) {
    for seat in seats.clone() {
        attend(seat..seat + 1);
        for_attended(|board, seat| board.enter(seat, phase));
        sabotage::strike(seat, phase);
    }
    attend(seats);
}

pub fn enter_all(phase: Phase) {
    enter(0..BOARD.get().map_or(0, Board::seats), phase);
}

/// Puts these ranks ahead of those that have not come this far.
pub fn advance() {
    for_attended(Board::advance);
}

pub fn begin_case() {
    for_attended(Board::begin_case);
}

/// Shows that a long stretch of the harness's own work is getting on.
pub fn beat() {
    for_attended(Board::beat);
}

pub fn note_call(function: Option<Function>) {
    for_attended(|board, seat| board.note_call(seat, function));
}

pub fn note_finished_groups(groups: usize) {
    for_attended(|board, seat| board.note_finished_groups(seat, groups));
}

pub fn note_lane(lane: usize) {
    for_attended(|board, seat| board.note_lane(seat, lane));
}

pub fn is_cancelled() -> bool {
    BOARD.get().is_some_and(Board::is_cancelled)
}
