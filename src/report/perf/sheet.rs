//! What a `*_perf` run was asked for, and what it has measured.

use std::ops::RangeInclusive;
use std::time::SystemTime;

use crate::model::{
    Call, Crew, Datatype, Device, Flavor, LibraryInfo, Measurement, Named, Op, RuntimeKind,
    Stopwatch, Version, counted,
};

/// A run fails below this share of `NCCL_TESTS_MIN_BW`.
const TOLERATED_SHARE: f64 = 0.9;

pub struct Heading {
    pub name: String,
    pub title: &'static str,
    pub library: LibraryInfo,
    pub runtime: RuntimeKind,
    pub seed: u64,
    /// Under a launcher.
    pub tasks: Option<u32>,
    pub crew: Crew,
    /// By rank.
    pub seats: Vec<Seat>,
    /// The ranks of one communicator.
    pub team: u32,
    pub bytes: RangeInclusive<u64>,
    pub step_factor: u64,
    pub step_bytes: u64,
    pub watch: Stopwatch,
    pub unalign: u32,
    pub parallel_init: bool,
    /// Whether each cell of a row is in place.
    pub placements: &'static [bool],
    pub shows_enqueue: bool,
    pub shows_timestamps: bool,
    pub min_bandwidth: Option<f64>,
}

impl Heading {
    pub(super) fn is_rccl(&self) -> bool {
        self.library.flavor == Flavor::Rccl
    }

    pub(super) fn version_code(&self) -> u32 {
        let version @ Version(major, minor, patch) = self.library.version;
        major * if version < Version(2, 9, 0) { 1000 } else { 10_000 } + minor * 100 + patch
    }

    pub(super) fn type_name(&self, datatype: Datatype) -> &'static str {
        use Datatype::*;
        match datatype {
            I8 => "int8",
            U8 => "uint8",
            I32 => "int32",
            U32 => "uint32",
            I64 => "int64",
            U64 => "uint64",
            F16 => "half",
            F32 => "float",
            F64 => "double",
            Bf16 => "bfloat16",
            E4M3 if self.is_rccl() => "fp8_e4m3",
            E5M2 if self.is_rccl() => "fp8_e5m2",
            E4M3 => "f8e4m3",
            E5M2 => "f8e5m2",
        }
    }
}

/// Where a rank runs.
pub struct Seat {
    pub group: u32,
    pub host: String,
    pub process: u32,
    pub device: Device,
}

impl Seat {
    /// Without the PCI function.
    pub(super) fn bus(&self) -> String {
        let bus = self.device.properties.bus_id.split('.').next().filter(|it| !it.is_empty());
        bus.unwrap_or("0000:00:00").to_lowercase()
    }
}

/// What a row is of.
#[derive(Clone)]
pub struct Label {
    pub call: Call,
    pub op: Option<Op>,
    pub cycle: u64,
}

impl Label {
    pub(super) fn op_name(&self) -> &'static str {
        self.op.map_or("none", |op| if op == Op::PreMulHost { "mulsum" } else { op.name() })
    }

    pub(super) fn root(&self) -> i64 {
        if self.call.collective.has_root() { self.call.root.into() } else { -1 }
    }
}

/// One placement of one row.
#[derive(Clone)]
pub struct Cell {
    pub micros: f64,
    pub algorithm_gb_s: f64,
    pub bus_gb_s: f64,
    /// `None` if it was not checked.
    pub wrong: Option<u64>,
}

impl Cell {
    pub fn new(heading: &Heading, label: &Label, time: &Measurement, wrong: Option<u64>) -> Self {
        let bytes = label.call.size_bytes(heading.team) as f64;
        let algorithm_gb_s = if time.median_us > 0.0 { bytes / time.median_us / 1e3 } else { 0.0 };
        Self {
            micros: time.enqueue_us.filter(|_| heading.shows_enqueue).unwrap_or(time.median_us),
            algorithm_gb_s,
            bus_gb_s: algorithm_gb_s * label.call.collective.bus_factor(heading.team),
            wrong,
        }
    }
}

#[derive(Clone)]
pub struct Row {
    pub label: Label,
    pub cells: Vec<Cell>,
}

pub struct Sheet {
    pub(super) heading: Heading,
    /// Kept only for a file, as a run may have no end.
    pub(super) rows: Option<Vec<Row>>,
    unfinished: Vec<Cell>,
    pub(super) wrong_cells: u64,
    cells: u64,
    total_bus_gb_s: f64,
}

impl Sheet {
    pub(super) fn new(heading: Heading, keeps_rows: bool) -> Self {
        let (rows, unfinished) = (keeps_rows.then(Vec::new), Vec::new());
        Self { heading, rows, unfinished, wrong_cells: 0, cells: 0, total_bus_gb_s: 0.0 }
    }

    /// Gives the row that the cell completes.
    pub(super) fn note(&mut self, label: Label, cell: Cell) -> Option<Row> {
        self.wrong_cells += u64::from(cell.wrong.is_some_and(|wrong| wrong > 0));
        (self.cells, self.total_bus_gb_s) = (self.cells + 1, self.total_bus_gb_s + cell.bus_gb_s);
        self.unfinished.push(cell);
        if self.unfinished.len() < self.heading.placements.len() {
            return None;
        }
        let row = Row { label, cells: std::mem::take(&mut self.unfinished) };
        self.rows.iter_mut().for_each(|rows| rows.push(row.clone()));
        Some(row)
    }

    pub(super) fn mean_bus_gb_s(&self) -> f64 {
        self.total_bus_gb_s / self.cells.max(1) as f64
    }

    /// `None` if no bandwidth was asked for.
    pub(super) fn is_fast_enough(&self) -> Option<bool> {
        self.heading.min_bandwidth.map(|least| self.mean_bus_gb_s() >= least * TOLERATED_SHARE)
    }

    /// Why a run that has all its rows is no pass.
    pub fn complaint(&self) -> Option<String> {
        if self.wrong_cells > 0 {
            return Some(format!("the data was wrong in {}", counted(self.wrong_cells, "check")));
        }
        let is_slow = self.is_fast_enough() == Some(false);
        is_slow.then(|| format!("the average is below {TOLERATED_SHARE} times NCCL_TESTS_MIN_BW"))
    }
}

/// In UTC.
pub fn now() -> String {
    let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    time.trim_end_matches('Z').replace('T', " ")
}
