//! Failures that the machine's limits cause, and that say nothing about the library.

use signal_hook::consts::{SIGKILL, SIGXCPU, SIGXFSZ};

use crate::model::{CallError, Device, Failure, Origin, Phase, RankReport, Symptom};
use crate::wire::NO_THREAD;

pub const NO_WORKER: &str = "cannot start a worker";

const NO_DESCRIPTOR: &str = "Too many open files";
const IN_ERRORS: [&str; 3] = [NO_WORKER, NO_DESCRIPTOR, "File too large"];
/// How a lack of threads shows. A library's sockets give it for other reasons too.
const TRY_AGAIN: &str = "Resource temporarily unavailable";

/// In lower case, as drivers, libraries and the system say that others hold what they need.
const OF_SHORTAGE: [&str; 8] = [
    "out of memory",
    "cannot allocate memory",
    "failed to cuda calloc",
    "no space left",
    "out_of_resources",
    "busy or unavailable",
    "address already in use",
    "resource temporarily unavailable",
];

/// The sign, if there is one, that a failure came from a lack of something that other workers use.
pub fn shortage(failure: &Failure) -> Option<String> {
    let is_telling = |text: &&str| OF_SHORTAGE.iter().any(|it| text.to_lowercase().contains(it));
    let mut signs = Vec::from_iter(check(failure).err());
    for (report, symptom) in failure.causes() {
        let words = report.describe(symptom);
        match symptom {
            Symptom::Broken { .. } | Symptom::WrongData(_) => return None,
            // The system's answer to a lack of memory.
            Symptom::Crashed { signal: SIGKILL } => signs.push(words),
            _ => signs.extend(is_telling(&&words[..]).then_some(words)),
        }
    }
    let mut lines = failure.logs.iter().flat_map(|log| log.tail.lines());
    signs.pop().or_else(|| lines.find(is_telling).map(str::to_owned))
}

/// Why the run cannot go on, if that is what happened.
pub fn check(failure: &Failure) -> Result<(), String> {
    let is_limit = |(report, symptom): &(&RankReport, &Symptom)| match symptom {
        Symptom::Harness(message) => tells(message) || message.contains(TRY_AGAIN),
        Symptom::CallFailed(CallError { origin, message, .. }) => {
            let is_ours = *origin == Origin::Runtime;
            tells(message)
                || (is_ours && message.contains(TRY_AGAIN))
                || (is_ours && report.phase == Phase::Allocate && message.contains("out of memory"))
        }
        Symptom::Crashed { signal } => [SIGXFSZ, SIGXCPU].contains(signal),
        _ => false,
    };
    let cause = failure.causes().find(is_limit).map(|(report, symptom)| report.describe(symptom));
    let has_wrong_data = failure.causes().any(|(_, it)| matches!(it, Symptom::WrongData(_)));
    let mut lines = failure.logs.iter().flat_map(|log| log.tail.lines());
    let logged = lines.find(|line| line.contains(NO_THREAD) || line.contains(NO_DESCRIPTOR));
    match cause.or(logged.map(str::to_owned)).filter(|_| !has_wrong_data) {
        Some(cause) => Err(cannot_go_on(&cause)),
        None => Ok(()),
    }
}

/// The same, for a device that the probe could not use.
pub fn check_device(device: &Device) -> Result<(), String> {
    device.problem.as_deref().filter(|it| tells(it)).map_or(Ok(()), |it| Err(cannot_go_on(it)))
}

fn tells(error: &str) -> bool {
    IN_ERRORS.iter().any(|words| error.contains(words))
        || (error.to_lowercase().contains("thread") && error.contains(TRY_AGAIN))
}

fn cannot_go_on(cause: &str) -> String {
    format!("this machine cannot go on (see `ulimit -a`): {cause}")
}
