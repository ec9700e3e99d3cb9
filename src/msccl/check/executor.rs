//! What each executor refuses to load, never selects or cannot run.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::layout::Layout;
use super::program::{FUSION_CUT, Program, Thread, has_receive};
use super::report::{Kind, Place, Report};
use crate::model::{Collective, named_enum};
use crate::msccl::{Algorithm, Protocol, StepKind};

const MAX_BLOCKS_PER_CHANNEL: usize = 32;
const MAX_ELEMENTS: usize = 4095;
const MAX_AWAITED_BLOCK: usize = 127;

named_enum! {
    pub enum Executor: "target" {
        /// From ROCm 6.2.
        Rccl = "rccl",
        Azure = "azure",
        Microsoft = "microsoft" | "ms",
    }
}

impl Executor {
    /// What one message holds, with the default buffer sizes.
    pub(super) fn message_bytes(self, protocol: Protocol) -> u64 {
        match (protocol, self) {
            (Protocol::Simple, _) => 2 << 20,
            (Protocol::Ll, Self::Rccl) => 16384,
            (Protocol::Ll, _) => 32768,
            (Protocol::Ll128, Self::Rccl) => 50176,
            (Protocol::Ll128, _) => 576_000,
        }
    }

    pub fn sizes(self, algorithm: &Algorithm) -> RangeInclusive<u64> {
        match (self, algorithm.max_bytes) {
            (Self::Microsoft, Some(end @ 1..)) => *algorithm.sizes().start()..=end - 1,
            _ => algorithm.sizes(),
        }
    }

    /// Each rule is reported once, where it is first broken.
    pub(super) fn check(self, algorithm: &Algorithm, program: &Program, report: &mut Report) {
        let mut rules = Rules { executor: self, algorithm, report };
        if self == Self::Microsoft {
            rules.microsoft_header();
        } else {
            rules.header();
        }
        rules.limits(program);
        let is_fused = |kind| has_receive(kind) && kind != StepKind::Recv;
        if let Some(fused) = program.operations().find(|op| self == Self::Rccl && is_fused(op.kind))
        {
            let kind = fused.kind;
            rules.refuse(
                fused.place,
                format!("cannot run fused steps such as `{kind}`, from ROCm 6.0 on"),
            );
        }
    }
}

struct Rules<'a> {
    executor: Executor,
    algorithm: &'a Algorithm,
    report: &'a mut Report,
}

impl Rules<'_> {
    fn refuse(&mut self, place: Place, reason: String) {
        self.report.add(Kind::Refused, place, || format!("{} {reason}", self.executor));
    }

    fn refuse_header(&mut self, is_broken: bool, reason: &str) {
        if is_broken {
            self.refuse(Place::line(self.algorithm.line), reason.to_owned());
        }
    }

    fn collective(&mut self, unknown: &[&str]) {
        let word = self.algorithm.word_as_written();
        let hint = match word {
            "reducescatter" => "; it spells that `reduce_scatter`",
            "reduce_scatter" => "; it spells that `reducescatter`",
            _ => "",
        };
        self.refuse_header(
            unknown.contains(&word),
            &format!("does not know the `coll` `{word}`{hint}"),
        );
    }

    fn header(&mut self) {
        let algorithm = self.algorithm;
        self.collective(&["reduce_scatter", "custom"]);
        self.refuse_header(
            algorithm.word_as_written() == "alltoallv",
            "never selects an `alltoallv`",
        );
        self.refuse_header(algorithm.max_bytes.is_none(), "needs the attribute `maxBytes`");
        self.refuse_header(algorithm.min_bytes.is_none(), "needs the attribute `minBytes`");
        self.refuse_header(algorithm.out_of_place.is_none(), "needs the attribute `outofplace`");
    }

    fn microsoft_header(&mut self) {
        let algorithm = self.algorithm;
        self.collective(&["reducescatter", "send", "recv", "gather", "scatter", "alltoallv"]);
        let is_all_to_all = algorithm.collective == Some(Collective::AllToAll);
        let is_built_in = is_all_to_all && algorithm.name.as_deref() == Some("2D");
        let has_no_size =
            algorithm.max_bytes > Some(0) && algorithm.max_bytes == algorithm.min_bytes;
        let has_odd_threads = algorithm.threads.is_some_and(|threads| threads % 32 != 0);
        for (is_broken, reason) in [
            (algorithm.max_bytes == Some(0), "never selects a file whose `maxBytes` is 0"),
            (has_no_size, "never selects a file whose `maxBytes` equals its `minBytes`"),
            (algorithm.ranks == 1, "never selects a file for one rank"),
            (algorithm.name.is_none(), "needs the attribute `name`"),
            (has_odd_threads, "needs `nthreads` to be a multiple of 32"),
            (is_all_to_all && algorithm.in_place, "refuses an alltoall in place"),
            (is_built_in, "runs its own code for an alltoall named `2D`"),
        ] {
            self.refuse_header(is_broken, reason);
        }
        let layout = Layout::of(algorithm, &mut Report::default());
        let Some(Layout { inputs, outputs, collective: Some(_), .. }) = layout else { return };
        let mut declared = algorithm.gpus.iter().flat_map(|gpu| {
            [
                (gpu, "i_chunks", gpu.input_chunks, inputs),
                (gpu, "o_chunks", gpu.output_chunks, outputs),
            ]
        });
        if let Some((gpu, name, is, real)) =
            declared.find(|&(_, _, is, real)| is != 0 && is != real)
        {
            self.refuse(
                Place::rank(gpu.line, gpu.rank),
                format!("needs `{name}` to be 0 or {real}, not {is}"),
            );
        }
    }

    fn limits(&mut self, program: &Program) {
        let algorithm = self.algorithm;
        let (max_steps, max_blocks, max_channels, max_run) = match self.executor {
            Executor::Rccl => (64, 64, 128, usize::MAX),
            Executor::Azure => (64, 1024, 32, FUSION_CUT),
            Executor::Microsoft => (256, 216, 32, FUSION_CUT),
        };
        self.at_most(
            max_channels,
            "channels",
            [(Place::line(algorithm.line), algorithm.channels as usize)],
        );

        let gpus = algorithm.gpus.iter().map(|gpu| (Place::rank(gpu.line, gpu.rank), &gpu.blocks));
        self.at_most(
            max_blocks,
            "blocks on a rank",
            gpus.clone().map(|(place, blocks)| (place, blocks.len())),
        );
        let elements = gpus.map(|(place, blocks)| {
            let own: usize = blocks.iter().map(|block| 1 + block.steps.len()).sum();
            (place, 1 + algorithm.gpus.len() + own)
        });
        self.at_most(MAX_ELEMENTS, "XML elements for a rank", elements);

        let written = algorithm.gpus.iter().flat_map(|gpu| &gpu.blocks);
        let steps = program.blocks.iter().zip(written).map(|(thread, block)| {
            let labels = block.steps.iter().map(|step| step.label as usize + 1);
            (thread.place, labels.fold(block.steps.len(), usize::max))
        });
        self.at_most(max_steps, "steps in a block", steps);
        self.at_most(
            max_run,
            "`re`s in a run",
            program.operations().map(|op| (op.place, op.sources.len())),
        );
        let waits = program.operations().flat_map(|operation| &operation.waits);
        self.at_most(
            MAX_AWAITED_BLOCK,
            "as a `depid`",
            waits.map(|(on, place)| (*place, on.block as usize)),
        );

        let sharing = |has_peer: fn(&Thread) -> bool| {
            let mut channels = BTreeMap::new();
            for block in program.blocks.iter().filter(|block| has_peer(block)) {
                channels.entry((block.rank, block.channel)).or_insert((block.place, 0)).1 += 1;
            }
            channels.into_values()
        };
        self.at_most(
            MAX_BLOCKS_PER_CHANNEL,
            "sending blocks on a channel",
            sharing(|b| b.send.is_some()),
        );
        self.at_most(
            MAX_BLOCKS_PER_CHANNEL,
            "receiving blocks on a channel",
            sharing(|b| b.recv.is_some()),
        );
    }

    fn at_most(
        &mut self,
        limit: usize,
        what: &str,
        counts: impl IntoIterator<Item = (Place, usize)>,
    ) {
        if let Some((place, count)) = counts.into_iter().find(|&(_, count)| count > limit) {
            self.refuse(place, format!("allows at most {limit} {what}, not {count}"));
        }
    }
}
