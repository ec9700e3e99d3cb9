//! `cclcheck export`: one case as a C file. It loads no library, and looks at no GPU.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::cli::args::{ExportArguments, RunArguments};
use crate::cli::exit::Exit;
use crate::cli::job::Job;
use crate::cli::outputs::save;
use crate::cli::start_up::Purpose;
use crate::export::{self, MARK, Options, flavor_of};
use crate::model::{
    BLOCKING_VARIABLE, Case, Fp8Encoding, LibraryInfo, Named, REFERENCE_FP8_VARIABLE, RuntimeKind,
    Target, Version, printable,
};
use crate::{config, supervisor};

const MOST_IDS_SHOWN: usize = 5;

pub fn export(arguments: &ExportArguments) -> Exit {
    let &ExportArguments { runtime, seed, timeout, ref output, .. } = arguments;
    if arguments.selection.rerun_failed.is_some() {
        return Err("`export` takes one case; select it as its `rerun` command does".to_owned());
    }
    let (selection, tuning) = (arguments.selection.clone(), arguments.tuning.clone());
    let job =
        Job::new(Purpose::List, &RunArguments { selection, seed, tuning, ..Default::default() })?;
    let case = only_case(&job, runtime)?;
    let of_reference =
        std::env::var(REFERENCE_FP8_VARIABLE).ok().filter(|_| runtime == RuntimeKind::Host);
    let is_piped = output == Path::new("-");
    let options = Options {
        runtime,
        seed: job.start.settings.seed,
        fp8: arguments.fp8.or(of_reference.and_then(|name| Fp8Encoding::named(&name))),
        timeout,
        variables: variables(&case, runtime),
        file_name: match output.file_name().filter(|_| !is_piped) {
            Some(name) => name.to_string_lossy().into_owned(),
            None => "FILE.c".to_owned(),
        },
    };
    let code = export::c_file(&case, &options)
        .map_err(|reason| format!("cannot export {}: {reason}", printable(&case.id)))?;
    save(output, &code, MARK, "exported case")?;
    Ok(0)
}

fn only_case(job: &Job, runtime: RuntimeKind) -> Result<Case, String> {
    // As on the host, there is room for any number of ranks.
    let (flavor, version, features) =
        (flavor_of(runtime), Version(u32::MAX, 0, 0), BTreeSet::new());
    let anywhere = Target {
        library: LibraryInfo {
            path: None,
            flavor,
            version,
            features,
            stamp: None,
            sha256: None.into(),
        },
        runtime: RuntimeKind::Host,
        fp8: Fp8Encoding::Ocp,
        fp8_doubt: None,
        devices: Vec::new(),
        tasks: Vec::new(),
    };
    let plan = job.plan_with_cases(&anywhere)?;
    let mut cases = Vec::from_iter(plan.cases().take(MOST_IDS_SHOWN));
    if cases.len() == 1 {
        return Ok(cases.remove(0));
    }
    let count: u64 = plan.tests().iter().map(|test| test.cases).sum();
    let ids = String::from_iter(cases.iter().map(|case| format!("\n{}", printable(&case.id))));
    Err(format!(
        "`export` takes one case, but the selection has {count}; pick one with --exact, such as:{ids}"
    ))
}

/// Those that a run would set, and the library's that the user has set.
fn variables(case: &Case, runtime: RuntimeKind) -> BTreeMap<String, String> {
    let is_setting = |name: &str| {
        let is_local =
            name.ends_with("_FILE") || name.ends_with("_HOME") || name == BLOCKING_VARIABLE;
        name == REFERENCE_FP8_VARIABLE
            || (name.starts_with("NCCL_") || name.starts_with("RCCL_")) && !is_local
    };
    let mut all = supervisor::switches_on_one_host(case, flavor_of(runtime));
    all.extend(config::recorded_variables().into_iter().filter(|(name, _)| is_setting(name)));
    all
}
