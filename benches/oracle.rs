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
const RUNS: usize = 9;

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

/// Seconds to fill, and to check.
fn measure(image: &Image, arena: &mut [u8]) -> (f64, f64) {
    let arena = &mut arena[..image.bytes() as usize];
    let fill = best_seconds(|| image.fill(0, arena));
    cure(image, arena, BUFFER_BYTES);
    (fill, best_seconds(|| assert_eq!(wrong_buffers(image, arena), 0)))
}

fn main() {
    // `cargo test --all-targets` starts benchmarks too, without this flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return;
    }
    let baseline = image(all_reduce(Datatype::F32, Op::Sum, BUFFER_BYTES), 8);
    let mut arena = vec![1; baseline.bytes() as usize + SPARE_BYTES];
    let source = vec![2; arena.len()];
    let copy = best_seconds(|| {
        let jobs = arena.par_chunks_mut(1 << 20).zip(source.par_chunks(1 << 20));
        jobs.for_each(|(to, from)| to.copy_from_slice(black_box(from)));
    });
    let (gigabytes, threads) = (arena.len() as f64 / 1e9, rayon::current_num_threads());
    println!("memcpy: {:.1} GB/s on {threads} threads\n", gigabytes / copy);
    println!("{:24}{:>30}{:>30}", "", "fill", "check");
    println!("{:24}{1}{1}", "", "      GB/s  x memcpy  x f32 sum");

    let base = measure(&baseline, &mut arena);
    let mut report = |name: String, call: Call, ranks: u32| {
        let (fill, check) = measure(&image(call, ranks), &mut arena);
        let columns = |time: f64, base: f64| {
            format!("{:10.1}{:10.2}{:11.2}", gigabytes / time, time / copy, time / base)
        };
        println!("{name:24}{}{}", columns(fill, base.0), columns(check, base.1));
    };
    for &datatype in Datatype::ALL {
        let cases = Op::ALL.iter().filter(|&&op| op != Op::PreMulDevice).map(|&op| (op, 8));
        for (op, ranks) in cases.chain([(Op::Avg, 7), (Op::Sum, 256)]) {
            let call = all_reduce(datatype, op, BUFFER_BYTES);
            report(format!("{datatype} {op} r{ranks}"), call, ranks);
        }
    }
    let copying = all_reduce(Datatype::U8, Op::Sum, BUFFER_BYTES);
    report("broadcast r8".into(), Call { collective: Collective::Broadcast, ..copying }, 8);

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
