//! The speed of filling and checking, beside a copy of the same bytes on the same threads.
//!
//! `cargo bench --bench oracle`. Every figure is the best of several runs.

#![expect(dead_code, unused_imports, reason = "these modules are included for part of their API")]

#[path = "../src/model/mod.rs"]
mod model;
#[path = "../src/oracle/mod.rs"]
mod oracle;
#[path = "../src/program/mod.rs"]
mod program;

use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use rayon::prelude::*;

use model::{Call, Collective, Datatype, Fp8Encoding, Named, Op};
use oracle::{Data, Findings, Image, Scene, Timeline};
use program::{Flow, Outline, OutlinedCall, OutlinedGroup};

const BUFFER_BYTES: u64 = 32 << 20;
/// A scalar and its guard bands make the arena of PreMulSum a little larger.
const SPARE_BYTES: usize = 4096;
const RUNS: usize = 3;
/// A busy host slows all the runs of one moment, so the whole table is measured several times.
const PASSES: usize = 5;

fn best_seconds(mut work: impl FnMut()) -> f64 {
    let timed = |_| {
        let start = Instant::now();
        work();
        start.elapsed().as_secs_f64()
    };
    (0..RUNS).map(timed).fold(f64::INFINITY, f64::min)
}

/// The last rank's arena before and after one call.
struct Images {
    start: Image,
    end: Image,
    /// Where the output lies.
    output: usize,
}

impl Images {
    fn new(call: Call, ranks: u32) -> Self {
        let scene = Scene { key: 1, repetition: 0, fp8: Fp8Encoding::Ocp };
        let group = OutlinedGroup { calls: vec![OutlinedCall::from(call)], graph: false };
        let program = Outline::of(vec![group]).lower(ranks);
        let flow = Flow::of_rank(&program, ranks, ranks - 1, scene.key).expect("a valid program");
        let timeline = Timeline::new(&program, &flow, ranks - 1);
        let output = flow.arena.slots[program.calls[0].output.expect("an output").buffer].start;
        let data = Arc::new(Data::new(program.into(), flow.into(), scene));
        let [start, end] = [timeline.start, timeline.end].map(|sheet| Image::new(&data, &sheet));
        Self { start, end, output: output as usize }
    }

    fn bytes(&self) -> usize {
        self.start.bytes().end as usize
    }
}

fn all_reduce(datatype: Datatype, op: Op, bytes: u64) -> Call {
    Call { datatype, op, count: bytes / datatype.bytes(), ..Call::new(Collective::AllReduce) }
}

/// Turns the poison into the right result: they differ by one mask in every byte.
fn cure(images: &Images, arena: &mut [u8], bytes: u64) {
    arena[images.output..][..bytes as usize].iter_mut().for_each(|byte| *byte ^= 0xa5);
}

fn wrong_buffers(images: &Images, arena: &[u8]) -> usize {
    let mut findings = Findings::default();
    images.end.check(0, arena, &mut findings);
    images.end.verdict(findings, None).wrong.len()
}

struct Seconds {
    fill: f64,
    check: f64,
}

const UNMEASURED: Seconds = Seconds { fill: f64::INFINITY, check: f64::INFINITY };

fn improve(best: &mut Seconds, images: &Images, arena: &mut [u8]) {
    let arena = &mut arena[..images.bytes()];
    best.fill = best.fill.min(best_seconds(|| images.start.fill(0, arena)));
    cure(images, arena, BUFFER_BYTES);
    best.check = best.check.min(best_seconds(|| assert_eq!(wrong_buffers(images, arena), 0)));
}

struct Row {
    name: String,
    images: Images,
    best: Seconds,
}

fn rows() -> Vec<Row> {
    let row = |name, call, ranks| Row { name, images: Images::new(call, ranks), best: UNMEASURED };
    let mut rows = Vec::new();
    for &datatype in Datatype::ALL {
        let cases = Op::ALL.iter().filter(|&&op| op != Op::PreMulDevice).map(|&op| (op, 8));
        for (op, ranks) in cases.chain([(Op::Avg, 7), (Op::Sum, 256)]) {
            let call = all_reduce(datatype, op, BUFFER_BYTES);
            rows.push(row(format!("{datatype} {op} r{ranks}"), call, ranks));
        }
    }
    let copying = all_reduce(Datatype::U8, Op::Sum, BUFFER_BYTES);
    rows.push(row("broadcast r8".into(), Call { collective: Collective::Broadcast, ..copying }, 8));
    rows
}

fn main() {
    // `cargo test --all-targets` starts benchmarks too, without this flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return;
    }
    let baseline = Images::new(all_reduce(Datatype::F32, Op::Sum, BUFFER_BYTES), 8);
    let mut arena = vec![1; baseline.bytes() + SPARE_BYTES];
    let source = vec![2; arena.len()];
    let mut rows = rows();
    let (mut copy, mut base) = (f64::INFINITY, UNMEASURED);
    for _ in 0..PASSES {
        copy = copy.min(best_seconds(|| {
            let jobs = arena.par_chunks_mut(1 << 20).zip(source.par_chunks(1 << 20));
            jobs.for_each(|(to, from)| to.copy_from_slice(black_box(from)));
        }));
        improve(&mut base, &baseline, &mut arena);
        rows.iter_mut().for_each(|row| improve(&mut row.best, &row.images, &mut arena));
    }

    let (gigabytes, threads) = (arena.len() as f64 / 1e9, rayon::current_num_threads());
    println!("memcpy: {:.1} GB/s on {threads} threads\n", gigabytes / copy);
    println!("{:24}{:>30}{:>30}", "", "fill", "check");
    println!("{:24}{1}{1}", "", "      GB/s  x memcpy  x f32 sum");
    let columns = |time: f64, base: f64| {
        format!("{:10.1}{:10.2}{:11.2}", gigabytes / time, time / copy, time / base)
    };
    for Row { name, best, .. } in rows {
        println!("{name:24}{}{}", columns(best.fill, base.fill), columns(best.check, base.check));
    }

    arena.truncate(baseline.bytes());
    baseline.start.fill(0, &mut arena);
    let all_wrong = best_seconds(|| assert_eq!(wrong_buffers(&baseline, &arena), 1));
    println!(
        "\nchecking and explaining an output that is all wrong: {:.1} GB/s",
        gigabytes / all_wrong
    );

    let small = best_seconds(|| {
        for _ in 0..1000 {
            let images = Images::new(all_reduce(Datatype::F32, Op::Sum, 4096), 8);
            let arena = &mut arena[..images.bytes()];
            images.start.fill(0, arena);
            cure(&images, arena, 4096);
            assert_eq!(wrong_buffers(&images, arena), 0);
        }
    });
    println!("a 4 KB case, from layout to verdict: {:.1} microseconds", small * 1e3);
}
