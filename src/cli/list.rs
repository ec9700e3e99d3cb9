//! `cclcheck list` and `cclcheck devices`.

use std::io::{self, BufWriter, ErrorKind, Write};

use super::arguments::{ReportArguments, RunArguments, TargetArguments};
use super::job::Job;
use super::{Exit, cannot_print, print, target};
use crate::model::{DeviceStatus, ErrCode, LibraryChoice, printable};
use crate::report::{could_not_run_code, describe_target};
use crate::supervisor::{self, Depth};

pub fn cases(arguments: &RunArguments) -> Exit {
    let job = Job::new(arguments)?;
    let target = target::probe(&job.settings, Depth::ToList)?;
    let plan = job.plan_with_cases(&target)?;
    job.notes(&plan).iter().for_each(|note| super::warn(note));
    job.confirm(&target)?;
    let ReportArguments { junit, json, html } = &arguments.reports;
    if [junit, json, html, &arguments.gtest.output].iter().any(|path| path.is_some()) {
        super::warn("`list` writes no report");
    }
    let mut out = BufWriter::new(io::stdout().lock());
    let written = plan.cases().try_for_each(|case| writeln!(out, "{}", printable(&case.id)));
    match written.and_then(|()| out.flush()) {
        // `list | head` is ordinary use.
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(cannot_print(error)),
        _ => Ok(0),
    }
}

pub fn devices(arguments: &TargetArguments) -> Exit {
    let variables = target::read_variables()?;
    let settings = target::settings(arguments, None, &variables)?;
    let target = supervisor::probe(&settings, Depth::Thorough)?;
    if settings.library == LibraryChoice::Found
        && settings.runtime.is_none()
        && target.gpus().is_none()
    {
        print(
            "no GPU driver: looked for /dev/nvidiactl, /proc/driver/nvidia, /dev/kfd and libcuda.so.1",
        )?;
    }
    print(&describe_target(&target))?;
    let has = |status| target.devices.iter().any(|device| device.status == status);
    if !target.faulty_devices().is_empty() {
        return Ok(ErrCode::Fail as u8);
    }
    target::confirm(&settings, &target, variables.min_gpus, false)?;
    let has_problem = has(DeviceStatus::LibraryFails) || has(DeviceStatus::Unavailable);
    Ok(if has(DeviceStatus::Compatible) && !has_problem { 0 } else { could_not_run_code() })
}
