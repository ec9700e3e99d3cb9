//! Ctrl-C and TERM, turned into a flag so that the run can end in order.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;

static SIGNAL: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

/// A second Ctrl-C ends the supervisor at once, and the kernel then kills its workers.
pub fn catch_interrupts() -> io::Result<()> {
    let pressed = Arc::new(AtomicBool::new(false));
    flag::register_conditional_shutdown(SIGINT, 128 + SIGINT, pressed.clone())?;
    flag::register(SIGINT, pressed)?;
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        if signal != SIGHUP || !ignores_hangups() {
            flag::register_usize(signal, SIGNAL.clone(), signal as usize)?;
        }
    }
    Ok(())
}

/// As under `nohup`.
fn ignores_hangups() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (SIGHUP - 1) & 1 == 1)
}

pub fn interruption() -> Option<i32> {
    Some(SIGNAL.load(Ordering::Relaxed) as i32).filter(|&signal| signal != 0)
}
