//! Ctrl-C and TERM, turned into a flag so that the run can end in order.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;

const TICK: Duration = Duration::from_millis(100);
/// After a signal, so many ticks may pass in which no worker is being ended.
const TICKS_OF_GRACE: u32 = 25;

static SIGNAL: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);
static IS_ENDING_WORKERS: AtomicBool = AtomicBool::new(false);

/// A second Ctrl-C ends the supervisor at once, and the kernel then kills its workers.
/// `launchers_variable` is one that a launcher has set: the launcher's end counts as TERM.
pub fn catch_interrupts(launchers_variable: Option<&str>) -> io::Result<()> {
    let launcher = launchers_variable.and_then(ancestor_without);
    std::thread::Builder::new().spawn(move || keep_watch(launcher))?;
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

/// The main thread may be planning, at a prompt, or writing to a pipe that nobody reads.
fn keep_watch(launcher: Option<u32>) {
    let mut idle_ticks = 0;
    loop {
        std::thread::sleep(TICK);
        if interruption().is_none() && launcher.is_some_and(|id| parent_of(id).is_none()) {
            SIGNAL.store(SIGTERM as usize, Ordering::Relaxed);
        }
        let Some(signal) = interruption() else { continue };
        let is_busy = IS_ENDING_WORKERS.swap(false, Ordering::Relaxed);
        idle_ticks = if is_busy { 0 } else { idle_ticks + 1 };
        if idle_ticks == TICKS_OF_GRACE {
            super::strays::end_strays();
            signal_hook::low_level::exit(128 + signal);
        }
    }
}

pub fn note_waiting_for_workers() {
    IS_ENDING_WORKERS.store(true, Ordering::Relaxed);
}

/// `None` once the process has ended.
fn parent_of(process: u32) -> Option<u32> {
    let status = std::fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    let mut fields = status.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|&state| state != "Z").and(fields.next())?.parse().ok()
}

/// The nearest, as a launcher may start a script that starts this program.
fn ancestor_without(variable: &str) -> Option<u32> {
    let entry = format!("{variable}=");
    let has_it = |id: &u32| {
        let environment = std::fs::read(format!("/proc/{id}/environ")).unwrap_or_default();
        environment.split(|&byte| byte == 0).any(|it| it.starts_with(entry.as_bytes()))
    };
    let ancestors = std::iter::successors(parent_of(std::process::id()), |&id| parent_of(id));
    // One that `/proc` hides cannot be watched.
    ancestors.into_iter().find(|id| !has_it(id)).filter(|&id| parent_of(id).is_some())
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
