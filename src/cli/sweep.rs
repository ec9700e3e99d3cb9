//! Turns the flags of nccl-tests into layouts and cases, for `bench` and the `*_perf` programs.

use std::sync::Arc;
use std::time::Duration;

use super::args::{CtaPolicy, Root, SweepArguments};
use super::cluster;
use super::exit::warn;
use crate::model::{
    Action, Average, Blocking, Call, Case, Clock, Collective, Colors, Crew, Init, Layout,
    MAX_RANKS, Making, Memory, Mode, Op, Shape, Stopwatch, StreamId, Target, Version, Work,
};
use crate::plan;
use crate::supervisor::Settings;

pub const MOST_ROWS: usize = 100_000;
pub const DEFAULT_BYTES: u64 = 32 << 20;
const CTA_POLICY: &str = "NCCL_CTA_POLICY";

/// What the cases of a sweep have in common, besides the flags.
pub struct Stage {
    pub layout: Layout,
    /// Where the buffers live unless a flag says otherwise.
    pub memory: Memory,
    pub has_bias: bool,
    /// If the calls run on several communicators at once.
    pub colors: Option<Colors>,
}

impl Stage {
    pub fn new(layout: Layout) -> Self {
        Self { layout, memory: Memory::Device, has_bias: false, colors: None }
    }
}

pub fn limit_rows(rows: usize) -> Result<(), String> {
    if rows > MOST_ROWS {
        return Err(format!("the sweep has more than {MOST_ROWS} rows; use -f, or a larger -i"));
    }
    Ok(())
}

impl SweepArguments {
    /// Refuses flags that cannot go together, and passes on those that are settings.
    pub fn apply(&self, settings: &mut Settings) -> Result<(), String> {
        let (has_graph, blocks) = (self.cudagraph > 0, self.blocking != Blocking::Never);
        let waits_in_group = blocks && self.blocking != Blocking::MeetAfterIteration;
        let clashes = [
            (has_graph && blocks, "-z cannot wait inside the graph of -G"),
            (has_graph && self.stream_null == 1, "-G cannot capture the default stream of -y"),
            (
                waits_in_group && self.agg_iters > 1,
                "-z 1 and -z 2 cannot wait inside the group of -m; -z 3 waits after it",
            ),
            (self.local_register > 0 && self.is_managed(), "-R cannot register -Y managed memory"),
        ];
        if let Some((_, reason)) = clashes.into_iter().find(|(clashes, _)| *clashes) {
            return Err(reason.to_owned());
        }
        if let Some(CtaPolicy::Stray(word)) = &self.cta_policy {
            warn(&format!("-x {word} sets no variable here; mpirun takes it before the program"));
        }
        if self.stream_timeout > 0 {
            settings.timeouts.stream_wait = Some(Duration::from_secs(self.stream_timeout.into()));
        }
        Ok(())
    }

    fn is_managed(&self) -> bool {
        self.memory_type == "managed"
    }

    pub fn sizes(&self, first: u64, last: u64) -> Result<Vec<u64>, String> {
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

    /// Each task has `-t` threads, and each thread drives `-g` ranks.
    pub fn layout_of_tasks(&self, settings: &mut Settings) -> Result<Layout, String> {
        let &[ranks_per_thread] = self.ngpus.as_deref().unwrap_or(&[1]) else {
            return Err("-g takes one number here".to_owned());
        };
        let crew = Crew { threads: self.nthreads.unwrap_or(1), ranks_per_thread };
        let ranks = crew.ranks().saturating_mul(cluster::tasks().unwrap_or(1));
        if ranks > MAX_RANKS {
            return Err(format!("-g and -t give {ranks} ranks, but {MAX_RANKS} is the most"));
        }
        settings.ranks_per_task = Some(crew.ranks());
        let mode = match (cluster::tasks(), crew.threads) {
            (Some(_), _) => Mode::Processes,
            (None, 1) => Mode::Single,
            (None, _) => Mode::Threads,
        };
        let plain = Layout::new(mode, ranks);
        Ok(Layout { crew: (crew != plain.each_process()).then_some(crew), ..plain })
    }

    /// With what `-p` and `-x` ask for.
    pub fn complete(&self, mut layout: Layout, target: &Target) -> Result<Layout, String> {
        if self.parallel_init == Some(0) && layout.each_process().threads > 1 {
            layout.init = Init::Together;
        }
        if let Some(CtaPolicy::Number(policy @ 1..)) = self.cta_policy {
            let first = if policy == 1 { Version(2, 27, 0) } else { Version(2, 28, 0) };
            if target.library.version < first {
                return Err(format!("-x {policy} needs version {first} of the library"));
            }
            layout.env.insert(CTA_POLICY.to_owned(), policy.to_string());
        }
        Ok(layout)
    }

    /// Every call but for its count and placement.
    pub fn calls(&self, collective: Collective, ranks: u32) -> Result<Vec<Call>, String> {
        let mut plain = Call::new(collective);
        if collective.has_shape() {
            plain.shape = Shape::Ramp;
        }
        let roots = match self.root {
            _ if !collective.has_root() => 0..1,
            Root::All => 0..ranks,
            Root::Rank(root) if root < ranks => root..root + 1,
            Root::Rank(root) => return Err(format!("there is no root {root} among {ranks} ranks")),
        };
        let is_typed = collective != Collective::Barrier;
        let mut calls = Vec::new();
        for &datatype in
            if is_typed { &self.datatype } else { std::slice::from_ref(&plain.datatype) }
        {
            for &op in if collective.reduces() { &self.op[..] } else { &[Op::Sum] } {
                calls.extend(roots.clone().map(|root| Call {
                    datatype,
                    op,
                    root,
                    ..plain.clone()
                }));
            }
        }
        Ok(calls)
    }

    /// Whether each is in place.
    pub fn placements(&self) -> &'static [bool] {
        match self.out_of_place {
            None => &[false, true],
            Some(0) => &[true],
            Some(_) => &[false],
        }
    }

    /// The arguments stand where the flags say nothing.
    pub fn stopwatch(&self, warm_ups: u32, across: Average, clock: Clock) -> Stopwatch {
        Stopwatch {
            warm_ups: self.warmup_iters.unwrap_or(warm_ups),
            iterations: self.iters,
            graph_launches: self.cudagraph,
            overhead: false,
            aggregated: self.agg_iters,
            checks: self.check,
            blocking: self.blocking,
            across: self.average.unwrap_or(across),
            clock,
        }
    }

    /// Through suite text, so that a row has the id and the data that a suite would give it.
    pub fn case(
        &self,
        stage: &Stage,
        call: &Call,
        in_place: bool,
        watch: Stopwatch,
    ) -> Result<Case, String> {
        let (Call { collective, datatype, op, count, root, shape, .. }, Layout { ranks, mode, .. }) =
            (call, &stage.layout);
        let memory = match self.local_register {
            0 if self.is_managed() => Memory::Managed,
            0 => stage.memory,
            1 => Memory::Registered,
            _ => Memory::Window,
        };
        let mut keys = format!(
            "name: {collective}, collective: {collective}, datatype: {datatype}, op: {op}, \
             count: {count}, root: {root}, shape: {shape}, in_place: {in_place}, ranks: {ranks}, \
             mode: {mode}, memory: {memory}"
        );
        if self.unalign > 0 {
            keys += &format!(", input_offsets: {}", self.unalign);
            keys.extend((!in_place).then(|| format!(", output_offsets: {}", self.unalign)));
        }
        keys.extend(stage.has_bias.then_some(", bias: true"));
        keys.extend(stage.colors.is_some().then_some(", split: whole, scope: child"));
        let text = format!("{{suite: Bench, tests: {{{keys}}}}}");
        let suites = crate::suite::parse("bench", text.as_bytes()).ok();
        let Some(Case { id, work: Work::Program(mut program), requires, .. }) =
            suites.and_then(plan::only_case)
        else {
            return Err(format!(
                "no case may have {count} elements of {collective} with these flags"
            ));
        };
        let own = Arc::make_mut(&mut program);
        if self.stream_null == 1 {
            own.calls[0].stream = StreamId::Null;
        }
        if let (Action::NewComm { making: Making::Split { colors, .. }, .. }, Some(chosen)) =
            (&mut own.steps[0].action, &stage.colors)
        {
            colors.clone_from(chosen);
        }
        let (id, work) = (id + &self.id_suffix(&stage.layout), Work::Timed(program, watch));
        Ok(Case { requires, ..Case::new(id, stage.layout.clone(), work) })
    }

    /// Times that were taken in another way are not to be compared with plain ones.
    fn id_suffix(&self, layout: &Layout) -> String {
        let parts = [
            layout.crew.map(|crew| format!("/t{}g{}", crew.threads, crew.ranks_per_thread)),
            layout.env.get(CTA_POLICY).map(|policy| format!("/cta_policy{policy}")),
            (self.agg_iters > 1).then(|| format!("/agg{}", self.agg_iters)),
            (self.blocking != Blocking::Never).then(|| format!("/blocking{}", self.blocking)),
            self.average.filter(|&it| it != Average::Slowest).map(|it| format!("/average{it}")),
            (self.stream_null == 1).then(|| "/stream_null".to_owned()),
            (self.cudagraph > 0).then(|| "/graph".to_owned()),
        ];
        parts.into_iter().flatten().collect()
    }

    /// The flags that give the same rows again, but for `-g`.
    pub fn words(&self) -> String {
        let root = if let Root::Rank(rank) = self.root { rank.to_string() } else { "all".into() };
        let mut text = format!(
            "-b {} -i {} -f {} -n {} -G {} -d {} -o {} -r {root}",
            self.minbytes,
            self.stepbytes,
            self.stepfactor,
            self.iters,
            self.cudagraph,
            list(&self.datatype),
            list(&self.op),
        );
        let unless = |value: u32, default| (value != default).then_some(value);
        let policy =
            if let Some(CtaPolicy::Number(it)) = self.cta_policy { Some(it) } else { None };
        let numbers = [
            ('w', self.warmup_iters),
            ('t', self.nthreads),
            ('p', self.parallel_init),
            ('m', unless(self.agg_iters, 1)),
            ('c', unless(self.check, 1)),
            ('z', unless(self.blocking as u32, 0)),
            ('a', self.average.map(|it| it as u32)),
            ('y', unless(self.stream_null, 0)),
            ('u', unless(self.unalign, 0)),
            ('R', unless(self.local_register, 0)),
            ('T', unless(self.stream_timeout, 0)),
            ('x', policy),
        ];
        text.extend(numbers.iter().filter_map(|&(flag, it)| Some(format!(" -{flag} {}", it?))));
        text.extend(self.maxbytes.map(|bytes| format!(" -e {bytes}")));
        text.extend(self.is_managed().then_some(" -Y managed"));
        text
    }
}

pub fn list(values: &[impl ToString]) -> String {
    Vec::from_iter(values.iter().map(ToString::to_string)).join(",")
}
