//! `cclcheck bench --msccl`: the sweep that a file asks for, with and without the file.

use std::sync::Arc;

use crate::cli::args::{BenchArguments, Root};
use crate::model::{Call, Case, Flavor, Layout, MscclFile, Target};
use crate::report::Contest;
use crate::{plan, suite};

/// A range that ends above this is taken to have no end.
const FARTHEST_END: u64 = 1 << 30;
const LAST_WITHOUT_AN_END: u64 = 64 << 20;

/// Reads the file, and takes from it what the flags leave open.
pub fn adopt_file(arguments: &mut BenchArguments) -> Result<Option<Arc<MscclFile>>, String> {
    let Some(path) = &arguments.msccl else { return Ok(None) };
    let file = suite::msccl_file(path.as_ref())?;
    let (MscclFile { name, collective, root, .. }, sweep) = (&file, &mut arguments.sweep);
    if !arguments.collectives.contains(collective) {
        return Err(format!("{name} is a file for {collective}"));
    }
    if collective.has_root() && matches!(sweep.root, Root::Rank(other) if other != *root) {
        return Err(format!("{name} serves only the root {root}"));
    }
    if sweep.agg_iters > 1 {
        return Err("--msccl cannot prove that the file ran inside the group of -m".to_owned());
    }
    (arguments.collectives, sweep.root) = (vec![*collective], Root::Rank(*root));
    if sweep.ngpus.is_none() && sweep.nthreads.is_none() {
        arguments.ranks.get_or_insert(vec![file.ranks]);
    }
    if sweep.stepbytes == 0 && sweep.stepfactor <= 1 {
        sweep.stepfactor = 2;
    }
    let widest = sweep.datatype.iter().copied().max_by_key(|datatype| datatype.bytes());
    let plain = Call::new(*collective);
    let (first, last) = sizes(&file, &Call { datatype: widest.unwrap_or(plain.datatype), ..plain });
    if sweep.minbytes == 0 {
        sweep.minbytes = first;
    }
    sweep.maxbytes.get_or_insert(last.max(sweep.minbytes));
    Ok(Some(file.into()))
}

/// The first size that a sweep can ask for and the file's chunks divide, and the end of its range.
fn sizes(file: &MscclFile, call: &Call) -> (u64, u64) {
    let (chunks, elements) = (u64::from(file.chunks), file.elements_per_count());
    // For a gather or a scatter, a sweep counts every rank's piece and a file only one.
    let in_sweep = Call { count: 1, ..call.clone() }.size_bytes(file.ranks);
    let in_file = elements * call.datatype.bytes();
    let fits = |&count: &u64| {
        (count * elements).is_multiple_of(chunks)
            && call.count_for_size(count * in_sweep, file.ranks) == count
    };
    let unit = (1..=16 * chunks).find(fits).unwrap_or(chunks);
    let first = file.min_bytes.div_ceil(unit * in_file).max(1).saturating_mul(unit * in_sweep);
    let end = if file.max_bytes <= FARTHEST_END { file.max_bytes } else { LAST_WITHOUT_AN_END };
    (first, end / in_file * in_sweep)
}

/// Replaces each row that the file serves by two, and leaves the others to the contest to list.
pub fn pair_up(
    file: &Arc<MscclFile>,
    cases: &mut Vec<Case>,
    target: &Target,
) -> Result<Contest, String> {
    let MscclFile { name, ranks, chunks, .. } = &**file;
    // Otherwise an installed file, perhaps this very one, could stand in for the library's own.
    let is_azure = target.library.flavor == Flavor::Msccl;
    let switch = if is_azure { "NCCL_MSCCL_ENABLE" } else { "RCCL_MSCCL_ENABLE" };
    let mut contest = Contest::new(name, target);
    for of_layout in std::mem::take(cases).chunk_by(|left, right| left.layout == right.layout) {
        let mut layout = Layout::clone(&of_layout[0].layout);
        if layout.ranks != *ranks {
            return Err(format!("{name} is a file for {ranks} ranks, not {}", layout.ranks));
        }
        let with_file = Arc::new(Layout { msccl: Some(file.clone()), ..layout.clone() });
        layout.env.insert(switch.to_owned(), "0".to_owned());
        let (without, mut of_file) = (Arc::new(layout), Vec::new());
        for case in of_layout {
            let serves = |call: &Call| file.serves(call, *ranks);
            if !case.program().is_some_and(|program| program.calls().all(serves)) {
                contest.enter(case, None);
                continue;
            }
            let on = |layout: &Arc<Layout>, name: &str, value: &str| Case {
                id: case.id.clone() + &plan::assignment(name, value),
                layout: layout.clone(),
                ..case.clone()
            };
            let (own, rival) = (on(&without, switch, "0"), on(&with_file, "msccl", name));
            contest.enter(case, Some([&own.id, &rival.id]));
            cases.push(own);
            of_file.push(rival);
        }
        cases.append(&mut of_file);
    }
    if cases.is_empty() {
        return Err(format!(
            "{name} serves no row of this sweep; a row needs a placement and a size that the file \
             declares, elements that its {chunks} chunks divide, and sum, prod, min or max"
        ));
    }
    Ok(contest)
}
