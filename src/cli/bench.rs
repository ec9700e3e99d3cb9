//! `cclcheck bench`: a sweep over sizes, with the flags of nccl-tests.

use std::time::Instant;

use clap::Args;

use super::arguments::{List, ReportArguments, TargetArguments};
use super::{Exit, cluster, run, target};
use crate::config;
use crate::model::{
    Call, Case, Collective, Datatype, Layout, Mode, Op, Program, Shape, Stopwatch, Work,
};
use crate::plan;
use crate::report::{Console, ConsoleOptions, Reports};
use crate::suite::parse_number;
use crate::supervisor::Depth;

const MOST_ROWS: usize = 100_000;
const MOST_LAPS: i64 = 100_000;

#[derive(Args)]
#[command(after_help = "Example: cclcheck bench all_reduce -b 8 -e 128M -f 2 -g 8")]
pub struct Arguments {
    /// One collective, a list, or `all`
    #[arg(default_value = "all_reduce", value_parser = config::names::<Collective>)]
    collectives: List<Collective>,
    /// The first size, in bytes; K, M and G are powers of 1024
    #[arg(short = 'b', long, default_value = "32M", value_parser = parse_number)]
    minbytes: u64,
    /// The last size [default: 32M, or the first if that is larger]
    #[arg(short = 'e', long, value_parser = parse_number)]
    maxbytes: Option<u64>,
    /// Add this from one size to the next
    #[arg(short = 'i', long, default_value = "1M", value_parser = parse_number)]
    stepbytes: u64,
    /// Multiply by this instead, if it is above 1
    #[arg(short = 'f', long, default_value = "1", value_parser = parse_number)]
    stepfactor: u64,
    /// Timed iterations
    #[arg(short = 'n', long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=MOST_LAPS))]
    iters: u32,
    /// Iterations before those
    #[arg(short = 'w', long = "warmup_iters", default_value_t = 5, value_parser = clap::value_parser!(u32).range(0..=MOST_LAPS))]
    warmup_iters: u32,
    /// One datatype, a list, or `all`
    #[arg(short = 'd', long, default_value = "f32", value_parser = config::names::<Datatype>)]
    datatype: List<Datatype>,
    /// One op, a list, or `all`
    #[arg(short = 'o', long, default_value = "sum", value_parser = config::names::<Op>)]
    op: List<Op>,
    /// A rank, or `all`
    #[arg(short = 'r', long, default_value = "0", value_parser = root)]
    root: Root,
    /// Capture the iterations in a graph, and launch it this often
    #[arg(short = 'G', long, default_value_t = 0, value_parser = clap::value_parser!(u32).range(0..=MOST_LAPS))]
    cudagraph: u32,
    /// Rank counts [default: one for each GPU, and at least 2]
    #[arg(short = 'g', long, alias = "ngpus", value_name = "LIST", value_parser = config::rank_counts)]
    ranks: Option<List<u32>>,
    /// Any of single, threads and processes [default: threads, or processes where that cannot run]
    #[arg(long, value_name = "LIST", value_parser = config::names::<Mode>)]
    mode: Option<List<Mode>>,
    /// Also time one checked run against the host-device copies that it needs
    #[arg(long)]
    overhead: bool,
    /// Only the row with this id
    #[arg(long, value_name = "ID")]
    exact: Option<String>,
    /// What the data follows from; random unless given
    #[arg(long, value_name = "N", value_parser = parse_number)]
    seed: Option<u64>,
    #[command(flatten)]
    pub target: TargetArguments,
    #[command(flatten)]
    pub reports: ReportArguments,
}

#[derive(Clone, Copy)]
enum Root {
    Rank(u32),
    All,
}

fn root(text: &str) -> Result<Root, String> {
    if text.eq_ignore_ascii_case("all") {
        return Ok(Root::All);
    }
    text.parse().map(Root::Rank).map_err(|_| "valid: a rank, or `all`".to_owned())
}

pub fn bench(arguments: &Arguments, reports: &mut Reports) -> Exit {
    let (start, variables) = (Instant::now(), target::read_variables()?);
    target::warn_of_selecting_variables("bench");
    let mut settings = target::settings(&arguments.target, arguments.seed, &variables)?;
    let sizes = arguments.sizes()?;
    reports.add(Console::new(ConsoleOptions {
        is_bench: true,
        show_names: false,
        show_timing: Some(false),
    }));
    run::catch_interrupts()?;
    let mut target = target::probe(&settings, Depth::ToRun)?;
    let min_gpus = variables.min_gpus.filter(|_| arguments.ranks.is_none());
    target::confirm(&settings, &target, min_gpus, false)?;

    let (mut counts, mut modes) =
        (arguments.ranks.clone(), arguments.mode.clone().or(variables.modes));
    cluster::restrict(&mut counts, &mut modes)?;
    let mut cases = Vec::new();
    for &ranks in counts.as_ref().unwrap_or(&vec![target.gpus().unwrap_or(0).max(2)]) {
        let threads_can_run =
            crate::supervisor::can_place(&Layout::new(Mode::Threads, ranks), &target);
        let default = vec![if threads_can_run { Mode::Threads } else { Mode::Processes }];
        for &mode in modes.as_ref().unwrap_or(&default) {
            arguments.add_cases(&Layout::new(mode, ranks), &sizes, &mut cases)?;
        }
    }
    cases.retain(|case| arguments.exact.as_ref().is_none_or(|id| *id == case.id));
    cluster::assemble(&mut settings, &mut target, cases.iter().cloned())?;
    let count = |collective: &Collective| {
        let name = format!("Bench.{collective}");
        let cases = cases.iter().filter(|case| case.test() == name).count() as u64;
        (cases > 0).then_some((name, cases))
    };
    let tests = arguments.collectives.iter().filter_map(count).collect();
    let info = target::run_info("bench", &settings, &target, tests, arguments.words(counts, modes));
    run::execute(reports, &info, &[], &settings, cases.into_iter(), start);
    run::exit_of(reports)
}

impl Arguments {
    /// Those that give the same rows again.
    fn words(&self, ranks: Option<Vec<u32>>, modes: Option<Vec<Mode>>) -> Vec<String> {
        fn list(values: &[impl ToString]) -> String {
            Vec::from_iter(values.iter().map(ToString::to_string)).join(",")
        }
        let root = if let Root::Rank(rank) = self.root { rank.to_string() } else { "all".into() };
        let mut text = format!(
            "{} -b {} -i {} -f {} -n {} -w {} -G {} -d {} -o {} -r {root}",
            list(&self.collectives),
            self.minbytes,
            self.stepbytes,
            self.stepfactor,
            self.iters,
            self.warmup_iters,
            self.cudagraph,
            list(&self.datatype),
            list(&self.op),
        );
        text.extend(self.maxbytes.map(|bytes| format!(" -e {bytes}")));
        text.extend(ranks.map(|ranks| format!(" -g {}", list(&ranks))));
        text.extend(modes.map(|modes| format!(" --mode {}", list(&modes))));
        text.extend(self.overhead.then_some(" --overhead"));
        text.split(' ').map(str::to_owned).collect()
    }

    fn sizes(&self) -> Result<Vec<u64>, String> {
        let (first, last) = (self.minbytes, self.maxbytes.unwrap_or(self.minbytes.max(32 << 20)));
        if first > last {
            return Err(format!("the first size (-b {first}) is above the last (-e {last})"));
        }
        if self.stepfactor <= 1 && self.stepbytes == 0 {
            return Err("the size would never grow: give -i above 0 or -f above 1".to_owned());
        }
        let next = |&size: &u64| match self.stepfactor {
            0 | 1 => size.checked_add(self.stepbytes),
            factor => size.checked_mul(factor).map(|size| size.max(1)),
        };
        let sizes = std::iter::successors(Some(first), next).take_while(|&size| size <= last);
        Ok(sizes.take(MOST_ROWS + 1).collect())
    }

    /// Every call but for its count and placement.
    fn calls(&self, ranks: u32) -> Result<Vec<Call>, String> {
        let mut calls = Vec::new();
        for &collective in &self.collectives {
            let mut plain = Call::new(collective);
            if collective.has_shape() {
                plain.shape = Shape::Ramp;
            }
            let roots = match self.root {
                _ if !collective.has_root() => 0..1,
                Root::All => 0..ranks,
                Root::Rank(root) if root < ranks => root..root + 1,
                Root::Rank(root) => {
                    return Err(format!("there is no root {root} among {ranks} ranks"));
                }
            };
            let datatypes = if collective == Collective::Barrier {
                &[plain.datatype][..]
            } else {
                &self.datatype
            };
            for &datatype in datatypes {
                for &op in if collective.reduces() { &self.op[..] } else { &[Op::Sum] } {
                    calls.extend(roots.clone().map(|root| Call {
                        datatype,
                        op,
                        root,
                        ..plain.clone()
                    }));
                }
            }
        }
        Ok(calls)
    }

    fn add_cases(
        &self,
        layout: &Layout,
        sizes: &[u64],
        cases: &mut Vec<Case>,
    ) -> Result<(), String> {
        let (warm_ups, iterations) = (self.warmup_iters, self.iters);
        let watch = Stopwatch {
            warm_ups,
            iterations,
            graph_launches: self.cudagraph,
            overhead: self.overhead,
        };
        let calls = self.calls(layout.ranks)?;
        if cases.len() + calls.len() * sizes.len() > MOST_ROWS {
            return Err(format!(
                "the sweep has more than {MOST_ROWS} rows; use -f, or a larger -i"
            ));
        }
        for call in calls {
            let mut counts: Vec<u64> =
                sizes.iter().map(|&bytes| call.count_for_size(bytes, layout.ranks)).collect();
            counts.dedup();
            let placements = &[false, true][..1 + usize::from(call.collective.has_placement())];
            for &count in if call.collective == Collective::Barrier { &[1][..] } else { &counts } {
                for &in_place in placements {
                    let program = Program::single(Call { count, in_place, ..call.clone() });
                    let (_, case) =
                        plan::file_case("Bench", &call.collective.to_string(), layout, &program)
                            .ok_or_else(|| {
                                format!("{count} elements are more than a case may have")
                            })?;
                    // A graph's times are not to be compared with those of plain calls.
                    let id = case.id.clone() + if self.cudagraph > 0 { "/graph" } else { "" };
                    cases.push(Case { id, work: Work::Timed(program, watch), ..case });
                }
            }
        }
        Ok(())
    }
}
