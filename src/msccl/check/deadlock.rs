//! Finds the call sizes that deadlock. The larger the call, the more messages a step takes, while
//! a FIFO holds a fixed number of them.

use super::Executor;
use super::program::Program;
use super::report::{Kind, Place, Report};
use super::schedule::{self, Fifo, Need, Stuck};
use crate::model::{Named, counted};
use crate::msccl::{Algorithm, Protocol};

const LINKS_SHOWN: usize = 8;

pub fn check(
    algorithm: &Algorithm,
    program: &Program,
    executor: Option<Executor>,
    report: &mut Report,
) {
    let depth = if algorithm.protocol == Protocol::Simple { 2 } else { 8 };
    let executors = executor.as_ref().map_or(Executor::ALL, std::slice::from_ref);
    let payloads = executors.iter().map(|executor| executor.message_bytes(algorithm.protocol));
    let (least, most) = (payloads.clone().min().unwrap_or(0), payloads.max().unwrap_or(0));
    let chunks = u64::from(algorithm.chunks_per_loop);
    let sizes = executor.map_or(algorithm.sizes(), |executor| executor.sizes(algorithm));
    let longest = program.operations().map(|operation| operation.count).fold(1, u32::max);

    let mut latent = None;
    for chunks_per_message in (1..=longest).rev() {
        let Err(cycle) = schedule::run(program, Fifo { chunks_per_message, depth }, |_, _| {})
        else {
            continue;
        };
        let packed = u64::from(chunks_per_message);
        let above = if chunks_per_message == longest { 0 } else { chunks * (least / (packed + 1)) };
        let up_to = if packed == 1 { u64::MAX } else { chunks * (most / packed) };
        report.deadlock_above.get_or_insert(above);
        let cause = format!(
            "a FIFO holds {depth} messages of up to {}: {}",
            counted(packed, "chunk"),
            describe(program, &cycle)
        );
        let place = place(program, &cycle[0]);
        if above + chunks <= *sizes.end() && up_to >= *sizes.start() {
            let calls = match above {
                0 => "even the smallest calls deadlock".to_owned(),
                _ => format!("calls above {above} bytes deadlock"),
            };
            return report.add(Kind::Deadlock, place, || format!("{calls}; {cause}"));
        }
        latent.get_or_insert((place, above, cause));
    }
    if let Some((place, above, cause)) = latent {
        report.add(Kind::LatentDeadlock, place, || {
            let (min, max) = sizes.into_inner();
            format!(
                "calls above {above} bytes deadlock, but none of the {min} to {max} bytes that the \
                 file admits; {cause}"
            )
        });
    }
}

/// For a cycle that FIFOs without a limit would have too.
pub fn at_every_size(program: &Program, cycle: &[Stuck], report: &mut Report) {
    report.deadlock_above = Some(0);
    report.add(Kind::Deadlock, place(program, &cycle[0]), || {
        format!("every call deadlocks: {}", describe(program, cycle))
    });
}

fn place(program: &Program, link: &Stuck) -> Place {
    program.blocks[link.block].operations[link.operation].place
}

fn describe(program: &Program, cycle: &[Stuck]) -> String {
    let mut text = "this step".to_owned();
    for (index, link) in cycle.iter().enumerate().take(LINKS_SHOWN) {
        let need = match link.need {
            Need::Dependence => "waits on",
            Need::Data => "waits for data from",
            Need::Room => "waits for FIFO room from",
        };
        text += &match cycle.get(index + 1) {
            Some(next) => format!(" {need} {}, which", place(program, next).with_line()),
            None => return format!("{text} {need} this block"),
        };
    }
    format!("{text} closes the cycle after {}", counted((cycle.len() - LINKS_SHOWN) as u64, "wait"))
}
