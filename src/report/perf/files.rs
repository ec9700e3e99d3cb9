//! nccl-tests' JSON, and rccl-tests' records as CSV or JSON.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::sheet::{Heading, Row, Sheet, now};
use crate::model::{Blocking, named_enum, set_of};

named_enum! {
    pub enum RecordFormat: "format" {
        Csv = "csv",
        Json = "json",
    }
}

/// Opened before the run, so that no older result outlives a failed start.
#[derive(Default)]
pub struct Files {
    /// With the time at which it was opened.
    json: Option<(PathBuf, File, String)>,
    records: Option<(PathBuf, File, RecordFormat)>,
}

impl Files {
    pub fn open(
        json: Option<&Path>,
        records: Option<(&Path, RecordFormat)>,
    ) -> Result<Self, String> {
        let mut files = Self::default();
        if let Some((path, format)) = records {
            files.records =
                Some((path.into(), File::create(path).map_err(cannot_write(path))?, format));
        }
        if let Some(path) = json {
            let (path, file) = create_beside(path).map_err(cannot_write(path))?;
            files.json = Some((path, file, now()));
        }
        Ok(files)
    }

    pub(super) fn json_path(&self) -> Option<&Path> {
        self.json.as_ref().map(|(path, ..)| path.as_path())
    }

    pub(super) fn want_rows(&self) -> bool {
        self.json.is_some() || self.records.is_some()
    }

    /// `error` says why the run did not reach its end. `variables` are those that may be shown.
    pub fn write(
        self,
        sheet: Option<&Sheet>,
        error: Option<&str>,
        variables: Vec<String>,
    ) -> Result<(), String> {
        if let Some((path, mut file, started)) = self.json {
            let text = format!("{}\n", report(sheet, error, &started, variables));
            file.write_all(text.as_bytes()).map_err(cannot_write(&path))?;
        }
        if let (Some((path, mut file, format)), Some(sheet)) = (self.records, sheet) {
            let rows = sheet.rows.iter().flatten();
            let records = Vec::from_iter(rows.flat_map(|row| records(&sheet.heading, row)));
            let text = match format {
                RecordFormat::Csv => csv(&records),
                RecordFormat::Json => format!("{}\n", json!(records)),
            };
            file.write_all(text.as_bytes()).map_err(cannot_write(&path))?;
        }
        Ok(())
    }
}

fn cannot_write(path: &Path) -> impl Fn(io::Error) -> String {
    move |error| format!("cannot write {}: {error}", path.display())
}

/// A file that exists is kept, and the new one gets a number.
fn create_beside(path: &Path) -> io::Result<(PathBuf, File)> {
    let (mut own, mut number) = (path.to_owned(), 0u64);
    loop {
        match File::create_new(&own) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            made => return made.map(|file| (own, file)),
        }
        (own, number) = (path.with_added_extension(number.to_string()), number + 1);
    }
}

/// Its truth values are strings.
fn report(
    sheet: Option<&Sheet>,
    error: Option<&str>,
    started: &str,
    variables: Vec<String>,
) -> Value {
    let words = Vec::from_iter(std::env::args_os().map(|it| it.to_string_lossy().into_owned()));
    let version = if sheet.is_some_and(|it| it.heading.is_rccl()) { 1 } else { 3 };
    let mut all =
        json!({"version": version, "start_time": started, "args": words, "env": variables});
    if let Some(sheet @ Sheet { heading, .. }) = sheet {
        all["nccl_version"] = json!(heading.version_code());
        all["config"] = config(heading);
        all["results"] = sheet.rows.iter().flatten().map(|row| result(heading, row)).collect();
    }
    if let (Some(sheet), None) = (sheet, error) {
        let (wrong, is_fast) = (sheet.wrong_cells, sheet.is_fast_enough());
        all["out_of_bounds"] = json!({"count": wrong, "okay": (wrong == 0).to_string()});
        let okay = is_fast.map_or("unchecked".to_owned(), |it| it.to_string());
        all["average_bus_bandwidth"] = json!({"bandwidth": sheet.mean_bus_gb_s(), "okay": okay});
    }
    all["errors"] = json!([error.unwrap_or_default()]);
    all["end_time"] = json!(now());
    all
}

fn config(heading: &Heading) -> Value {
    let devices = heading.seats.iter().enumerate().map(|(rank, seat)| {
        json!({
            "rank": rank, "group": seat.group, "pid": seat.process, "hostname": seat.host,
            "device": seat.device.index, "device_hex": seat.bus(),
            "device_info": seat.device.properties.name,
        })
    });
    let (step, size) = match heading.step_factor {
        0 | 1 => ("step_bytes", heading.step_bytes),
        factor => ("step_factor", factor),
    };
    let Heading { crew, bytes, watch, .. } = heading;
    json!({
        "nthreads": crew.threads, "ngpus": crew.ranks_per_thread,
        "minimum_bytes": bytes.start(), "maximum_bytes": bytes.end(), step: size,
        "warmup_iters": watch.warm_ups, "iterations": watch.iterations,
        "aggregated_iterations": watch.aggregated, "validation": watch.checks,
        "graph": watch.graph_launches,
        "blocking_collectives": (watch.blocking != Blocking::Never).to_string(),
        "per_iter_timing": "false", "per_iter_skip": 0,
        "parallel_init": heading.parallel_init.to_string(),
        "devices": Vec::from_iter(devices),
    })
}

fn result(heading: &Heading, Row { label, cells }: &Row) -> Value {
    let mut result = json!({
        "size": label.call.size_bytes(heading.team), "count": label.call.count,
        "type": heading.type_name(label.call.datatype), "redop": label.op_name(),
        "root": format!("{:6}", label.root()), "out_of_place": null, "in_place": null,
        "actual_iterations": heading.watch.iterations, "experiment_name": "",
    });
    let time = if heading.shows_enqueue { "cpu_time" } else { "time" };
    for (&in_place, cell) in heading.placements.iter().zip(cells) {
        result[if in_place { "in_place" } else { "out_of_place" }] = json!({
            time: cell.micros, "alg_bw": cell.algorithm_gb_s, "bus_bw": cell.bus_gb_s,
            "nwrong": cell.wrong.map(|wrong| wrong as f64),
        });
    }
    result
}

/// One for each cell.
fn records(heading: &Heading, Row { label, cells }: &Row) -> Vec<Map<String, Value>> {
    let hosts = set_of(heading.seats.iter().map(|seat| &seat.host)).len() as u32;
    let extent = match heading.tasks {
        None => json!({"gpus": heading.crew.ranks()}),
        Some(tasks) => json!({
            "nodes": hosts, "ranks": tasks, "ranksPerNode": tasks / hosts,
            "gpusPerRank": heading.crew.ranks(),
        }),
    };
    let record = |(&in_place, cell): (&bool, &super::Cell)| {
        let rest = json!({
            "size": label.call.size_bytes(heading.team),
            "type": heading.type_name(label.call.datatype), "redop": label.op_name(),
            "inPlace": u8::from(in_place), "time": cell.micros, "algBw": cell.algorithm_gb_s,
            "busBw": cell.bus_gb_s, "wrong": cell.wrong.map_or("N/A".into(), |it| it.to_string()),
        });
        let parts = [&json!({"numCycle": label.cycle, "name": heading.title}), &extent, &rest];
        parts.into_iter().filter_map(Value::as_object).flat_map(Map::clone).collect()
    };
    heading.placements.iter().zip(cells).map(record).collect()
}

/// No value is the user's text, so JSON's quoting is CSV's too.
fn csv(records: &[Map<String, Value>]) -> String {
    let column = |key: &String| match &key[..] {
        "name" => "collective".to_owned(),
        "wrong" => "#wrong".to_owned(),
        "inPlace" | "algBw" | "busBw" => key.to_lowercase(),
        _ => key.clone(),
    };
    let head = records.first().map(|record| Vec::from_iter(record.keys().map(column)));
    let rows = records.iter().map(|record| Vec::from_iter(record.values().map(Value::to_string)));
    head.into_iter().chain(rows).map(|line| line.join(",") + "\n").collect()
}
