//! `cclcheck bench`: a sweep over sizes.

use crate::cli::args::{BenchArguments, Root};
use crate::cli::cluster;
use crate::cli::execute::{execute, run_info};
use crate::cli::exit::{Exit, exit_of};
use crate::cli::start_up::{Purpose, StartUp};
use crate::model::{Call, Case, Collective, Layout, Mode, Op, Shape, Stopwatch, Work};
use crate::plan;
use crate::report::Reports;

const MOST_ROWS: usize = 100_000;

pub fn bench(arguments: &BenchArguments, reports: &mut Reports) -> Exit {
    let mut start = StartUp::new(Purpose::Bench, &arguments.target, arguments.seed)?;
    let sizes = arguments.sizes()?;
    let (counts, modes) = start.ranks_and_modes(arguments.ranks.clone(), arguments.mode.clone())?;
    reports.add(start.console());
    let mut target = start.target()?;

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
    cluster::assemble(&mut start.settings, &mut target, cases.iter().cloned())?;
    let count = |collective: &Collective| {
        let name = format!("Bench.{collective}");
        let cases = cases.iter().filter(|case| case.test() == name).count() as u64;
        (cases > 0).then_some((name, cases))
    };
    let tests = arguments.collectives.iter().filter_map(count).collect();
    let info = run_info("bench", &start.settings, &target, tests, arguments.words(counts, modes));
    execute(reports, &info, &[], &start, cases.into_iter(), std::iter::empty());
    exit_of(reports)
}

impl BenchArguments {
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
                    let case = plain_case(layout, &call, count, in_place)
                        .ok_or_else(|| format!("{count} elements are more than a case may have"))?;
                    let Work::Program(program) = case.work.clone() else { continue };
                    // A graph's times are not to be compared with those of plain calls.
                    let id = case.id.clone() + if self.cudagraph > 0 { "/graph" } else { "" };
                    cases.push(Case { id, work: Work::Timed(program, watch), ..case });
                }
            }
        }
        Ok(())
    }
}

/// Through suite text, so that a row has the id and the data that a suite would give it.
fn plain_case(layout: &Layout, call: &Call, count: u64, in_place: bool) -> Option<Case> {
    let (Call { collective, datatype, op, root, shape, .. }, Layout { ranks, mode, .. }) =
        (call, layout);
    let text = format!(
        "{{suite: Bench, tests: {{name: {collective}, collective: {collective}, datatype: {datatype}, \
         op: {op}, count: {count}, root: {root}, shape: {shape}, in_place: {in_place}, \
         ranks: {ranks}, mode: {mode}}}}}"
    );
    plan::only_case(crate::suite::parse("bench", text.as_bytes()).ok()?)
}
