//! `cclcheck explore`: random programs until the time is up.

use std::collections::HashSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::cli::args::ExploreArguments;
use crate::cli::cluster;
use crate::cli::execute::{as_value, execute, run_info};
use crate::cli::exit::{Exit, exit_of, print, warn};
use crate::cli::start_up::{Purpose, StartUp};
use crate::model::{
    ALGORITHM_VARIABLE, CHANNEL_VARIABLES, Case, Finding, Layout, Mode, Named, PROTOCOL_VARIABLE,
    Target, Version, derive_key, printable,
};
use crate::plan;
use crate::report::Reports;

const SUITE: &str = "Explore";
/// A layout takes seconds to start on a GPU, so it gets at least this long.
const LEAST_TURN_ON_A_GPU: Duration = Duration::from_secs(6);

pub fn explore(arguments: &ExploreArguments, reports: &mut Reports) -> Exit {
    let mut start = StartUp::new(Purpose::Explore, &arguments.target, arguments.seed)?;
    let (ranks, modes) = start.ranks_and_modes(arguments.ranks.clone(), arguments.mode.clone())?;
    reports.add(start.console());
    let mut target = start.target()?;

    let settings = &mut start.settings;
    (settings.fail_fast, settings.investigate_for) = (arguments.fail_fast, arguments.shrink_for);
    settings.investigate_hangs = true;
    // Only the leader makes up programs, so there is no plan to agree on.
    cluster::assemble(settings, &mut target, std::iter::empty())?;
    let (layouts, notes) = layouts(ranks.as_deref(), modes, &target, settings.seed);
    let path = arguments.save.clone().unwrap_or_else(|| unused_path(settings.seed));
    if path.exists() {
        return Err(format!("{} exists, and would be overwritten by a failure", path.display()));
    }
    if arguments.save.is_some() {
        let tried = std::fs::File::create_new(&path).and_then(|_| std::fs::remove_file(&path));
        tried.map_err(|error| format!("cannot write {}: {error}", path.display()))?;
    }
    let suite_words = vec!["--suite".to_owned(), as_value(&path.display().to_string())];
    let mut info =
        run_info("run", settings, &target, vec![(format!("{SUITE}.Programs"), 0)], suite_words);
    info.is_open_ended = true;

    let least_turn = if target.gpus().is_some() { LEAST_TURN_ON_A_GPU } else { Duration::ZERO };
    let turn = (arguments.duration / layouts.len() as u32).max(least_turn).min(arguments.duration);
    let end = Instant::now() + arguments.duration;
    start.settings.until = Some(end);
    let runnable = layouts.iter().take_while(|_| Instant::now() < end);
    let cases = runnable
        .flat_map(|layout| programs(layout, start.settings.seed, end.min(Instant::now() + turn)));
    execute(reports, &info, &notes, &start, cases, std::iter::empty());

    if let Some(tally) = reports.tally().filter(|tally| !tally.findings.is_empty()) {
        match save(&tally.findings, &path) {
            Ok(()) => print(&printable(&format!("saved as the suite file {}", path.display())))?,
            Err(reason) => warn(&reason),
        }
    }
    exit_of(reports)
}

/// In an order that the seed decides, as a short run may not reach them all. Also gives notes on
/// those that cannot run.
fn layouts(
    ranks: Option<&[u32]>,
    modes: Option<Vec<Mode>>,
    target: &Target,
    seed: u64,
) -> (Vec<Layout>, Vec<String>) {
    let gpus = target.gpus().unwrap_or(u32::MAX);
    let is_quick = |layout: &Layout| layout.mode != Mode::Processes || layout.ranks <= gpus.max(2);
    let modes = modes.unwrap_or(Mode::ALL.to_vec());
    let counts = ranks.unwrap_or(&[2, 3, 4, 5, 8]);
    let all =
        modes.iter().flat_map(|&mode| counts.iter().map(move |&count| Layout::new(mode, count)));
    let can_run = |layout: &Layout| crate::supervisor::can_place(layout, target);
    let mut layouts: Vec<Layout> =
        all.filter(|layout| ranks.is_some() || is_quick(layout)).collect();
    let mut notes = Vec::new();
    if layouts.iter().any(can_run) {
        let left_out = layouts.extract_if(.., |layout| !can_run(layout));
        notes.extend(left_out.map(|layout| format!("the layout {layout} cannot run here")));
    }
    let is_users_choice = [ALGORITHM_VARIABLE, PROTOCOL_VARIABLE]
        .iter()
        .chain(&CHANNEL_VARIABLES)
        .any(|name| std::env::var_os(name).is_some());
    let with_peers = layouts.iter().filter(|layout| layout.ranks > 1 && !is_users_choice);
    layouts.extend(Vec::from_iter(with_peers.map(|layout| forced(layout, target, seed))));
    layouts.sort_by_key(|layout| layout_key(layout, seed));
    (layouts, notes)
}

/// With an algorithm, a protocol and a number of channels that a small machine may never pick.
fn forced(layout: &Layout, target: &Target, seed: u64) -> Layout {
    let draw = |turn, values: usize| derive_key(layout_key(layout, seed), turn) as usize % values;
    // An older library keeps the ring for the collectives that have no tree.
    let tree =
        if target.library.version >= Version(2, 24, 0) { "Ring;allreduce:Tree" } else { "Tree" };
    // Forcing LL128 is safe only where no link lies between the ranks.
    let has_links = layout.mode == Mode::Processes || target.gpus().is_some_and(|gpus| gpus > 1);
    let protocols = &["Simple", "LL", "Simple", "LL128"][..4 - usize::from(has_links)];
    let env = [
        (ALGORITHM_VARIABLE, ["Ring", tree][draw(0, 2)]),
        (PROTOCOL_VARIABLE, protocols[draw(1, protocols.len())]),
        [("NCCL_MAX_NCHANNELS", "1"), ("NCCL_MAX_NCHANNELS", "2"), ("NCCL_MIN_NCHANNELS", "16")]
            [draw(2, 3)],
    ];
    Layout {
        env: env.map(|(name, value)| (name.to_owned(), value.to_owned())).into(),
        ..layout.clone()
    }
}

fn layout_key(layout: &Layout, seed: u64) -> u64 {
    [layout.mode as u64, layout.ranks.into(), layout.env.len() as u64]
        .into_iter()
        .fold(seed, derive_key)
}

fn programs(layout: &Layout, seed: u64, until: Instant) -> impl Iterator<Item = Case> {
    let numbers = (0u64..).take_while(move |&number| number == 0 || Instant::now() < until);
    numbers.filter_map(move |number| {
        let program =
            crate::program::generate(derive_key(layout_key(layout, seed), number), layout.ranks);
        // The programs of several layouts may be saved in one file, where no name may repeat.
        let mark = if layout.env.is_empty() { "" } else { "_forced" };
        let name = format!("Program{number}_{}_r{}{mark}", layout.mode, layout.ranks);
        plan::file_case(SUITE, &name, layout, &program).map(|(_, case)| case)
    })
}

fn unused_path(seed: u64) -> PathBuf {
    let name = |copy| match copy {
        1 => PathBuf::from(format!("explore-{seed}.yaml")),
        _ => PathBuf::from(format!("explore-{seed}-{copy}.yaml")),
    };
    (1..u32::MAX).map(name).find(|path| !path.exists()).unwrap_or_else(|| name(1))
}

/// A first case keeps its name, on which its data depends. A shrunk one has a key instead.
fn save(findings: &[Finding], path: &Path) -> Result<(), String> {
    let named = (1..).zip(findings).flat_map(|(number, Finding { first, shrunk, .. })| {
        let shrunk =
            shrunk.iter().map(move |(_, it)| (format!("{SUITE}.Shrunk{number}"), &it.case));
        shrunk.chain([(first.case.test().to_owned(), &first.case)])
    });
    let mut names = HashSet::new();
    let documents =
        named.filter(|(name, _)| names.insert(name.clone())).filter_map(|(name, case)| {
            let (suite, test) = name.split_once('.')?;
            plan::file_case(suite, test, &case.layout, case.program()?).map(|(text, _)| text)
        });
    let text = documents.collect::<Vec<_>>().join("---\n");
    std::fs::File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes())).map_err(
        |error| format!("cannot save {}: {error}; it would have held:\n{text}", path.display()),
    )
}
