//! `cclcheck bench`: a sweep over sizes.

use super::bench_msccl;
use crate::cli::args::BenchArguments;
use crate::cli::cluster;
use crate::cli::execute::{as_value, execute_reviewed, run_info};
use crate::cli::exit::{Exit, exit_of};
use crate::cli::start_up::{Purpose, StartUp};
use crate::cli::sweep::{DEFAULT_BYTES, Stage, limit_rows, list};
use crate::model::{Average, Call, Case, Clock, Collective, Layout, Mode, Stopwatch};
use crate::report::Reports;

const WARM_UPS: u32 = 5;

pub fn bench(mut arguments: BenchArguments, reports: &mut Reports) -> Exit {
    let file = bench_msccl::adopt_file(&mut arguments)?;
    let sweep = &arguments.sweep;
    let mut start = StartUp::new(Purpose::Bench, &arguments.target, arguments.seed)?;
    arguments.check()?;
    sweep.apply(&mut start.settings)?;
    let last = sweep.maxbytes.unwrap_or(sweep.minbytes.max(DEFAULT_BYTES));
    let sizes = sweep.sizes(sweep.minbytes, last)?;
    let is_by_task =
        sweep.nthreads.is_some() || cluster::tasks().and(sweep.ngpus.as_ref()).is_some();
    let of_tasks = is_by_task.then(|| sweep.layout_of_tasks(&mut start.settings)).transpose()?;
    let counts = arguments.ranks.clone().or(sweep.ngpus.clone().filter(|_| !is_by_task));
    let (counts, modes) = start.ranks_and_modes(counts, arguments.mode.clone())?;
    start.min_gpus = start.min_gpus.filter(|_| !is_by_task);
    reports.add(start.console());
    let mut target = start.target()?;

    let mut layouts = Vec::from_iter(of_tasks);
    let usual = vec![target.gpus().unwrap_or(0).max(2)];
    for &ranks in counts.as_ref().unwrap_or(&usual).iter().filter(|_| !is_by_task) {
        let threads_can_run =
            crate::supervisor::can_place(&Layout::new(Mode::Threads, ranks), &target);
        let default = vec![if threads_can_run { Mode::Threads } else { Mode::Processes }];
        layouts.extend(modes.as_ref().unwrap_or(&default).iter().map(|&it| Layout::new(it, ranks)));
    }
    let mut cases = Vec::new();
    for layout in layouts {
        arguments.add_cases(&Stage::new(sweep.complete(layout, &target)?), &sizes, &mut cases)?;
    }
    let contest = file.map(|file| bench_msccl::pair_up(&file, &mut cases, &target)).transpose()?;
    cases.retain(|case| arguments.exact.as_ref().is_none_or(|id| *id == case.id));
    cluster::assemble(&mut start.settings, &mut target, cases.iter().cloned())?;
    let count = |collective: &Collective| {
        let name = format!("Bench.{collective}");
        let cases = cases.iter().filter(|case| case.test() == name).count() as u64;
        (cases > 0).then_some((name, cases))
    };
    let tests = arguments.collectives.iter().filter_map(count).collect();
    let words =
        if is_by_task { arguments.words(None, None) } else { arguments.words(counts, modes) };
    let info = run_info("bench", &start.settings, &target, tests, words);
    let notes = Vec::from_iter((sweep.check == 0).then(|| "-c 0: no data was checked".to_owned()));
    let contest = contest.filter(|_| arguments.exact.is_none());
    // Its workers can start while the reports wait for the library's hash.
    let mut first = cases.first().cloned().into_iter();
    execute_reviewed(reports, &info, &notes, &start, &mut cases.into_iter(), &mut first, contest);
    exit_of(reports)
}

impl BenchArguments {
    fn check(&self) -> Result<(), String> {
        let (sweep, table) = (&self.sweep, &self.sweep.table);
        let of_perf = [
            ("-C", table.report_cputime == 1),
            ("-S", table.report_timestamps == 1),
            ("-J", table.output_file.is_some()),
            ("-X", table.rccl_output_file.is_some()),
            ("-N 0", sweep.run_cycles == 0),
        ];
        if let Some((flag, _)) = of_perf.into_iter().find(|(_, is_given)| *is_given) {
            return Err(format!("{flag} works only in the programs that `cclcheck links` makes"));
        }
        match self.collectives.iter().find(|it| !it.has_placement() && !it.has_one_buffer()) {
            Some(collective) if sweep.out_of_place == Some(0) => {
                Err(format!("-O 0 asks for calls in place, which {collective} does not have"))
            }
            _ => Ok(()),
        }
    }

    /// Those that give the same rows again.
    fn words(&self, ranks: Option<Vec<u32>>, modes: Option<Vec<Mode>>) -> Vec<String> {
        let mut text = format!("{} {}", list(&self.collectives), self.sweep.words());
        match (ranks, &self.sweep.ngpus) {
            (_, Some(each)) => text += &format!(" -g {}", list(each)),
            (Some(ranks), None) => text += &format!(" --ranks {}", list(&ranks)),
            (None, None) => {}
        }
        text.extend(modes.map(|modes| format!(" --mode {}", list(&modes))));
        text.extend(self.overhead.then_some(" --overhead"));
        let file = self.msccl.iter().flat_map(|path| ["--msccl".to_owned(), as_value(path)]);
        text.split(' ').map(str::to_owned).chain(file).collect()
    }

    fn add_cases(&self, stage: &Stage, sizes: &[u64], cases: &mut Vec<Case>) -> Result<(), String> {
        let (sweep, ranks) = (&self.sweep, stage.layout.ranks);
        let watch = sweep.stopwatch(WARM_UPS, Average::Slowest, Clock::Device);
        let watch = Stopwatch { overhead: self.overhead, ..watch };
        let calls = self.collectives.iter().map(|&collective| sweep.calls(collective, ranks));
        let calls = calls.collect::<Result<Vec<_>, _>>()?.concat();
        let rows = (calls.len() * sizes.len()).saturating_mul(sweep.run_cycles as usize);
        limit_rows(rows.saturating_add(cases.len()))?;
        let first = cases.len();
        for call in calls {
            let mut counts: Vec<u64> =
                sizes.iter().map(|&bytes| call.count_for_size(bytes, ranks)).collect();
            counts.dedup();
            let placements =
                if call.collective.has_placement() { sweep.placements() } else { &[false] };
            for &count in if call.collective == Collective::Barrier { &[1][..] } else { &counts } {
                for &in_place in placements {
                    cases.push(sweep.case(
                        stage,
                        &Call { count, ..call.clone() },
                        in_place,
                        watch,
                    )?);
                }
            }
        }
        let cycle = first..cases.len();
        for round in 1..sweep.run_cycles.into() {
            cycle.clone().for_each(|at| cases.push(Case { round, ..cases[at].clone() }));
        }
        Ok(())
    }
}
