//! The speed of filling and checking, beside a copy of the same bytes on the same threads.
//!
//! `cargo bench --bench oracle`. Every figure is the best of several runs.

#![expect(dead_code, unused_imports, reason = "these modules are included for part of their API")]

#[path = "../src/model/mod.rs"]
mod model;
#[path = "../src/oracle/mod.rs"]
mod oracle;

use std::hint::black_box;
use std::time::Instant;

use rayon::prelude::*;

use model::{Call, Collective, Datatype, Fp8Encoding, Named, Op, Program};
use oracle::{Findings, Image, Scene};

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

fn image(call: Call, ranks: u32) -> Image {
    let scene = Scene { rank: ranks - 1, ranks, key: 1, repetition: 0, fp8: Fp8Encoding::Ocp };
    Image::new(&Program::single(call), scene)
}

fn all_reduce(datatype: Datatype, op: Op, bytes: u64) -> Call {
    Call { datatype, op, count: bytes / datatype.bytes(), ..Call::new(Collective::AllReduce) }
}

/// Turns the poison into the right result: they differ by one mask in every byte.
fn cure(image: &Image, arena: &mut [u8], bytes: u64) {
    let output = image.arguments(0).and_then(|arguments| arguments.output).expect("an output");
    arena[output as usize..][..bytes as usize].iter_mut().for_each(|byte| *byte ^= 0xa5);
}

fn wrong_buffers(image: &Image, arena: &[u8]) -> usize {
    let mut findings = Findings::default();
    image.check(0, arena, &mut findings);
    image.verdict(findings, None).wrong.len()
}

struct Seconds {
    fill: f64,
    check: f64,
}

const UNMEASURED: Seconds = Seconds { fill: f64::INFINITY, check: f64::INFINITY };

fn improve(best: &mut Seconds, image: &Image, arena: &mut [u8]) {
    let arena = &mut arena[..image.bytes() as usize];
    best.fill = best.fill.min(best_seconds(|| image.fill(0, arena)));
    cure(image, arena, BUFFER_BYTES);
    best.check = best.check.min(best_seconds(|| assert_eq!(wrong_buffers(image, arena), 0)));
}

struct Row {
    name: String,
    image: Image,
    best: Seconds,
}

fn rows() -> Vec<Row> {
    let row = |name, call, ranks| Row { name, image: image(call, ranks), best: UNMEASURED };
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
    let baseline = image(all_reduce(Datatype::F32, Op::Sum, BUFFER_BYTES), 8);
    let mut arena = vec![1; baseline.bytes() as usize + SPARE_BYTES];
    let source = vec![2; arena.len()];
    let mut rows = rows();
    let (mut copy, mut base) = (f64::INFINITY, UNMEASURED);
    for _ in 0..PASSES {
        copy = copy.min(best_seconds(|| {
            let jobs = arena.par_chunks_mut(1 << 20).zip(source.par_chunks(1 << 20));
            jobs.for_each(|(to, from)| to.copy_from_slice(black_box(from)));
        }));
        improve(&mut base, &baseline, &mut arena);
        rows.iter_mut().for_each(|row| improve(&mut row.best, &row.image, &mut arena));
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

    arena.truncate(baseline.bytes() as usize);
    baseline.fill(0, &mut arena);
    let all_wrong = best_seconds(|| assert_eq!(wrong_buffers(&baseline, &arena), 1));
    println!(
        "\nchecking and explaining an output that is all wrong: {:.1} GB/s",
        gigabytes / all_wrong
    );

    let small = best_seconds(|| {
        for _ in 0..1000 {
            let image = image(all_reduce(Datatype::F32, Op::Sum, 4096), 8);
            let arena = &mut arena[..image.bytes() as usize];
            image.fill(0, arena);
            cure(&image, arena, 4096);
            assert_eq!(wrong_buffers(&image, arena), 0);
        }
    });
    println!("a 4 KB case, from layout to verdict: {:.1} microseconds", small * 1e3);
}
