//! `cclcheck list` and `cclcheck devices`.

use std::io::{self, BufWriter, ErrorKind, Write};

use super::arguments::{RunArguments, TargetArguments};
use super::job::{self, Job};
use super::{Exit, cannot_print, print};
use crate::model::{DeviceStatus, LibraryChoice, printable};
use crate::report::{Verdict, describe_target};
use crate::supervisor::{self, Depth};

pub fn cases(arguments: &RunArguments) -> Exit {
    let job = Job::new(arguments)?;
    let plan = job.plan_with_cases(&job::probe(&job.settings, Depth::ToList)?)?;
    let mut out = BufWriter::new(io::stdout().lock());
    let written = plan.cases().try_for_each(|case| writeln!(out, "{}", printable(&case.id)));
    match written.and_then(|()| out.flush()) {
        // `list | head` is ordinary use.
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(cannot_print(error)),
        _ => Ok(0),
    }
}

pub fn devices(arguments: &TargetArguments) -> Exit {
    let settings = job::settings(arguments, None, &job::read_variables()?)?;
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
    let can_run = has(DeviceStatus::Compatible) && !has(DeviceStatus::LibraryFails);
    Ok(if can_run { 0 } else { Verdict::COULD_NOT_RUN })
}
