//! `cclcheck list`, `devices` and `algorithms`: what could be run, and on what.

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Write};

use crate::cli::args::{
    Algorithm, DevicesArguments, ReportArguments, RunArguments, TargetArguments, algorithms_of,
};
use crate::cli::exit::{Exit, for_skimming, print, warn};
use crate::cli::job::Job;
use crate::cli::start_up::{Purpose, StartUp};
use crate::model::{DeviceStatus, ErrCode, Flavor, LibraryChoice, printable};
use crate::report::{Message, Reports, could_not_run_code, describe_target};

pub fn cases(arguments: &RunArguments) -> Exit {
    let job = Job::new(Purpose::List, arguments)?;
    let plan = job.plan_with_cases(&job.start.target()?)?;
    job.notes(&plan).iter().for_each(|note| warn(note));
    let ReportArguments { junit, json, html } = &arguments.reports;
    if [junit, json, html, &arguments.gtest.output].iter().any(|path| path.is_some()) {
        warn("`list` writes no report");
    }
    let mut out = BufWriter::new(io::stdout().lock());
    let written = plan.cases().try_for_each(|case| writeln!(out, "{}", printable(&case.id)));
    for_skimming(written.and_then(|()| out.flush())).map(|()| 0)
}

pub fn devices(arguments: &DevicesArguments, reports: &mut Reports) -> Exit {
    let start = StartUp::new(Purpose::Devices, &arguments.target, None)?;
    let (target, settings) = (start.probe()?, &start.settings);
    if settings.library == LibraryChoice::Found
        && settings.runtime.is_none()
        && target.gpus().is_none()
    {
        print(
            "no GPU driver: looked for /dev/nvidiactl, /proc/driver/nvidia, /dev/kfd and libcuda.so.1",
        )?;
    }
    print(&describe_target(&target))?;
    reports.send(&Message::Devices(&target));
    reports.error().map_or(Ok(()), |error| Err(error.to_owned()))?;
    let has = |status| target.devices.iter().any(|device| device.status == status);
    if !target.faulty_devices().is_empty() {
        return Ok(ErrCode::Fail as u8);
    }
    start.confirm(&target)?;
    let has_problem = has(DeviceStatus::LibraryFails) || has(DeviceStatus::Unavailable);
    Ok(if has(DeviceStatus::Compatible) && !has_problem { 0 } else { could_not_run_code() })
}

pub fn algorithms(arguments: &TargetArguments) -> Exit {
    let flavor = StartUp::new(Purpose::List, arguments, None)?.probe()?.library.flavor;
    let mut seen = BTreeSet::new();
    let line = |Algorithm { collective, name, summary }| {
        let is_default = seen.insert(collective) && flavor == Flavor::Reference;
        format!("{collective:15} {name:19} {summary}{}", if is_default { " (default)" } else { "" })
    };
    print(&algorithms_of(flavor).into_iter().map(line).collect::<Vec<_>>().join("\n")).map(|()| 0)
}
