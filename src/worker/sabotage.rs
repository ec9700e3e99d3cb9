//! Mishaps planted with `--sabotage`.

use std::sync::{Mutex, OnceLock};

use signal_hook::consts::{SIGKILL, SIGSEGV, SIGSTOP};
use signal_hook::low_level::raise;

use crate::model::{Mishap, Phase, Sabotage, lock};
use crate::wire::{Role, Setup};

struct Planted {
    mishaps: Vec<Sabotage>,
    first_rank: u32,
    /// None in a probe.
    case: Mutex<Option<String>>,
}

static PLANTED: OnceLock<Planted> = OnceLock::new();

pub fn install(setup: &Setup) {
    let (first_rank, case) = match &setup.role {
        Role::Probe(_) => (0, None),
        Role::Ranks(assignment) => (assignment.first_rank, Some(assignment.first_case.clone())),
    };
    if !setup.sabotage.is_empty() {
        let mishaps = setup.sabotage.clone();
        PLANTED.get_or_init(|| Planted { mishaps, first_rank, case: Mutex::new(case) });
    }
}

pub fn note_case(id: &str) {
    if let Some(planted) = PLANTED.get() {
        *lock(&planted.case) = Some(id.to_owned());
    }
}

pub fn strike(seat: usize, phase: Phase) {
    let Some(planted) = PLANTED.get() else { return };
    let case = lock(&planted.case).clone();
    let is_due = |sabotage: &&Sabotage| {
        let in_case =
            case.as_ref().map_or(phase == Phase::Probe, |id| id.contains(&sabotage.filter));
        in_case && sabotage.phase == phase && sabotage.rank == planted.first_rank + seat as u32
    };
    let signal = match planted.mishaps.iter().find(is_due).map(|sabotage| sabotage.mishap) {
        None => return,
        Some(Mishap::Hang) => loop {
            std::thread::park();
        },
        Some(Mishap::Exit) => std::process::exit(0),
        Some(Mishap::Crash) => SIGSEGV,
        Some(Mishap::Stop) => SIGSTOP,
        Some(Mishap::Kill) => SIGKILL,
    };
    raise(signal).expect("a process may signal itself");
}
