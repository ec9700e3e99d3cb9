//! Signal handlers that leave a thread's stack on the board when it crashes or is asked for it.
//! They only collect addresses; the supervisor finds the names.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::Mutex;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

use super::presence;
use crate::wire::{MOST_FRAMES, STACK_SIGNAL};

const FATAL_SIGNALS: [c_int; 5] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGABRT, libc::SIGILL, libc::SIGFPE];
/// The handler, and the code that the kernel has it return to.
const OWN_FRAMES: usize = 2;
/// The unwinder may need a lock that the crashed code holds.
const SECONDS_TO_UNWIND: u32 = 2;
const HANDLER_STACK_BYTES: usize = 128 << 10;

/// The first one, of which the process dies whatever happens in the handlers.
static FATAL: AtomicI32 = AtomicI32::new(0);

thread_local! {
    static HAS_CRASHED: Cell<bool> = const { Cell::new(false) };
}

type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

pub fn install() {
    // SAFETY: the buffer has room for one frame. The first call loads the unwinder, which a
    // handler must not do.
    unsafe { libc::backtrace([null_mut()].as_mut_ptr(), 1) };
    for signal in FATAL_SIGNALS {
        handle(signal, Some(on_signal), libc::SA_ONSTACK | libc::SA_NODEFER);
    }
    handle(STACK_SIGNAL.as_raw(), Some(on_signal), libc::SA_RESTART);
    make_room();
}

/// For a thread that lasts as long as the worker. The standard library's stack for handlers is too
/// small for the unwinder.
pub fn make_room() {
    // Kept where a leak sanitizer can see them.
    static ROOMS: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());
    let mut memory = vec![0u8; HANDLER_STACK_BYTES];
    let room = memory.as_mut_ptr();
    crate::model::lock(&ROOMS).push(memory);
    let stack = libc::stack_t { ss_sp: room.cast(), ss_flags: 0, ss_size: HANDLER_STACK_BYTES };
    // SAFETY: the memory is that large, is never freed, and has no other use.
    unsafe { libc::sigaltstack(&stack, null_mut()) };
}

fn handle(signal: c_int, handler: Option<Handler>, flags: c_int) {
    // SAFETY: zeros are a valid action, and the handlers neither allocate nor unwind.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = handler.map_or(libc::SIG_DFL, |handler| handler as usize);
        action.sa_flags = flags | libc::SA_SIGINFO;
        // A limit on the size of files must not change what the worker dies of.
        libc::sigaddset(&mut action.sa_mask, libc::SIGXFSZ);
        libc::sigaction(signal, &action, null_mut());
    }
}

extern "C" fn on_signal(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    let Some(board) = presence::board() else { return };
    let is_fatal = signal != STACK_SIGNAL.as_raw();
    // SAFETY: the kernel passes a valid `info`, and `errno` is this thread's own.
    let (code, errno) = unsafe { ((*info).si_code, *libc::__errno_location()) };
    let is_first = is_fatal && begin_to_die(signal);
    if is_fatal || code == libc::SI_TKILL {
        let mut frames = [0usize; OWN_FRAMES + MOST_FRAMES];
        // SAFETY: the buffer has room for that many pointers. It is called here, and not in a
        // helper, so that the number of our own frames is known.
        let depth = unsafe { libc::backtrace(frames.as_mut_ptr().cast(), frames.len() as c_int) };
        let frames = frames.get(OWN_FRAMES..depth as usize).unwrap_or_default();
        // The first crash must have the map too, as it ends the process.
        if is_first || !is_fatal {
            board.keep_memory_map();
        }
        board.note_stack(presence::thread_id(), frames, is_first);
    } else {
        // The supervisor can only signal the whole process, as it may be on another host.
        for thread in board.threads() {
            // SAFETY: the signal can only reach a thread of this process.
            unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), thread, signal) };
        }
    }
    if is_first {
        die(signal, info, null_mut());
    }
    while is_fatal && HAS_CRASHED.get() {
        std::thread::sleep(std::time::Duration::from_secs(1));
    }
    // SAFETY: as above.
    unsafe { *libc::__errno_location() = errno };
}

/// Whether this thread is the first to crash. Any other waits for it to end the process.
fn begin_to_die(signal: c_int) -> bool {
    presence::mark_dying();
    let is_first = FATAL.compare_exchange(0, signal, SeqCst, SeqCst).is_ok();
    // The unwinder itself has crashed, on a stack that was overwritten.
    if HAS_CRASHED.replace(true) {
        die(signal, null_mut(), null_mut());
    }
    if is_first {
        handle(libc::SIGALRM, Some(die), libc::SA_ONSTACK);
        // SAFETY: `alarm` is safe in a handler.
        unsafe { libc::alarm(SECONDS_TO_UNWIND) };
    }
    is_first
}

extern "C" fn die(_: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {
    let signal = FATAL.load(SeqCst);
    handle(signal, None, 0);
    // SAFETY: both are safe in a handler. The second is for a thread that blocks the signal.
    unsafe {
        libc::raise(signal);
        libc::kill(libc::getpid(), signal);
    }
}
