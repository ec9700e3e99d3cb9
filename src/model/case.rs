//! A case: a program, the ranks it runs on and what it needs.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Flavor, Fp8Encoding, MscclDeadlock, MscclFile, Program, Stopwatch, Version, case_key,
    named_enum,
};

/// The most ranks a case may have.
pub const MAX_RANKS: u32 = 1024;

named_enum! {
    /// How ranks map to processes and threads.
    pub enum Mode: "mode" {
        /// One thread drives all ranks.
        Single = "single",
        /// One process, with a thread for each rank.
        Threads = "threads" | "thread",
        /// A process for each rank.
        Processes = "processes" | "process",
    }
}

named_enum! {
    /// Which thread makes the communicators in the mode `threads`.
    #[derive(Default)]
    pub enum Init: "way to init" {
        /// Each rank's own.
        #[default]
        PerRank = "per_rank",
        /// One thread makes them all, and others use them, as in rccl-UnitTests.
        Together = "together",
    }
}

/// A test of the API that moves no data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Check {
    /// `ncclCommRegister` gives handles as `NCCL_LOCAL_REGISTER` says.
    Registration,
    /// A null communicator is refused when asked for its rank, size or device.
    NullQueries,
}

/// The threads of each process and the ranks of each thread, where the mode does not say them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Crew {
    pub threads: u32,
    pub ranks_per_thread: u32,
}

impl Crew {
    pub fn ranks(self) -> u32 {
        self.threads * self.ranks_per_thread
    }
}

/// Everything that is fixed when workers start. Cases of one layout share workers.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Layout {
    pub msccl: Option<Arc<MscclFile>>,
    pub env: BTreeMap<String, String>,
    pub blocking: bool,
    pub ranks: u32,
    /// Neighbouring ranks put on one GPU on purpose. At 1, ranks share only if GPUs run out.
    pub ranks_per_gpu: u32,
    pub mode: Mode,
    #[serde(default)]
    pub init: Init,
    #[serde(default)]
    pub crew: Option<Crew>,
}

/// The order of a run. Plain layouts of several ranks come first. They have the long sweeps, beside
/// which the workers of the others can start.
impl Ord for Layout {
    fn cmp(&self, other: &Self) -> Ordering {
        fn place(layout: &Layout) -> impl Ord + use<'_> {
            let Layout { msccl, env, blocking, ranks, ranks_per_gpu, mode, init, crew } = layout;
            (msccl, env, !blocking, *ranks == 1, ranks, ranks_per_gpu, mode, init, crew)
        }
        place(self).cmp(&place(other))
    }
}

impl PartialOrd for Layout {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Layout {
    pub fn new(mode: Mode, ranks: u32) -> Self {
        let (env, init) = (BTreeMap::new(), Init::PerRank);
        Self { msccl: None, env, blocking: true, ranks, ranks_per_gpu: 1, mode, init, crew: None }
    }

    pub fn each_process(&self) -> Crew {
        self.crew.unwrap_or(match self.mode {
            Mode::Single => Crew { threads: 1, ranks_per_thread: self.ranks },
            Mode::Threads => Crew { threads: self.ranks, ranks_per_thread: 1 },
            Mode::Processes => Crew { threads: 1, ranks_per_thread: 1 },
        })
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/r{}", self.mode, self.ranks)?;
        if self.ranks_per_gpu > 1 {
            write!(f, " {} a GPU", self.ranks_per_gpu)?;
        }
        if let Some(Crew { threads, ranks_per_thread }) = self.crew {
            write!(f, " -t {threads} -g {ranks_per_thread}")?;
        }
        if !self.blocking {
            write!(f, " non-blocking")?;
        }
        if self.init == Init::Together {
            write!(f, " made together")?;
        }
        if let Some(file) = &self.msccl {
            write!(f, " msccl={}", file.name)?;
        }
        self.env.iter().try_for_each(|(name, value)| write!(f, " {name}={value}"))
    }
}

/// What must hold for a case to run. A case whose requirement fails is skipped.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Requirements {
    /// Any of these; empty means any library.
    pub libraries: Vec<Flavor>,
    pub min_version: Option<Version>,
    /// Every GPU's architecture starts with one of these; empty means any.
    pub architectures: Vec<String>,
    /// No GPU's architecture starts with one of these.
    pub excluded_architectures: Vec<String>,
    pub min_gpus: u32,
    pub max_gpus: Option<u32>,
    pub min_ranks: u32,
    /// The bytes that every device has in all.
    pub min_memory: u64,
    pub fp8: Option<Fp8Encoding>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Work {
    Program(Arc<Program>),
    /// A program of one call, checked and then timed.
    Timed(Arc<Program>, Stopwatch),
    /// Fills and then calls, each of which is timed.
    Laps(Arc<Program>),
    /// Stands for some of what `health` has done or found.
    Survey,
    /// Reads the stack size of each kernel from the library's code objects. Needs no ranks.
    StackSize,
    Check(Check),
    /// A function registered under the test's name through the Rust API.
    Function,
    /// Stands for a test that has no valid case in this run, and says why.
    Impossible(String),
    /// Stands for the probe of a GPU that turned out to be faulty.
    Probe,
    /// Stands for the calls that would hang in the layout's MSCCL file. Needs no ranks.
    Deadlock(MscclDeadlock),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Case {
    /// Starts with the test's name, then `/`.
    pub id: String,
    pub layout: Arc<Layout>,
    pub requires: Arc<Requirements>,
    pub work: Work,
    /// How often a repeated run has been through its plan before.
    pub round: u64,
}

impl Case {
    pub fn new(id: String, layout: Layout, work: Work) -> Self {
        Self { id, layout: layout.into(), requires: Arc::default(), work, round: 0 }
    }

    /// Each round has new data: that of a first round with this seed.
    pub fn seed(&self, run_seed: u64) -> u64 {
        run_seed.wrapping_add(self.round)
    }

    /// What all its data follows from.
    pub fn key(&self, run_seed: u64) -> u64 {
        match self.program().and_then(|program| program.key) {
            Some(key) => key.wrapping_add(self.round),
            None => case_key(self.seed(run_seed), &self.id),
        }
    }

    /// `Suite.Name`.
    pub fn test(&self) -> &str {
        self.id.split('/').next().unwrap_or_default()
    }

    pub fn stopwatch(&self) -> Option<&Stopwatch> {
        if let Work::Timed(_, watch) = &self.work { Some(watch) } else { None }
    }

    pub fn program(&self) -> Option<&Program> {
        self.shared_program().map(Arc::as_ref)
    }

    pub fn shared_program(&self) -> Option<&Arc<Program>> {
        match &self.work {
            Work::Program(program) | Work::Timed(program, _) | Work::Laps(program) => Some(program),
            _ => None,
        }
    }
}
