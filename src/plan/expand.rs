//! From one test to its cases on each layout, within the limits of a plan.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::layouts::{Machine, variation_count, variations};
use super::selection::Wanted;
use super::slice::{Content, Programs, Slice};
use super::{Selection, id, msccl, pairwise, steps};
use crate::model::{Layout, Mode, MscclFile, Work, set_of};
use crate::suite::{
    Job, Key, Layouts, MscclSource, RankCount, Setting, Space, SuiteError, Sweep, Template, Test,
    msccl_deadlock,
};

const MAX_CASES: u64 = 20_000_000;
/// Each layout of each test counts.
const MAX_SLICES: usize = 100_000;
/// Bounds the memory of a plan: axis values, pairwise rows and variables, which it has to store.
const MAX_STORED: usize = 1_000_000;
/// So many bytes of a generated MSCCL file count as one of those.
const BYTES_AN_ITEM: usize = 128;

pub struct Expander<'a> {
    machine: Machine<'a>,
    layouts: HashSet<Arc<Layout>>,
    /// By name and rank count.
    own_files: HashMap<(String, u32), Arc<MscclFile>>,
    cases: u64,
    slices: usize,
    storage_left: usize,
}

impl<'a> Expander<'a> {
    pub fn new(selection: &'a Selection, gpus: Option<u32>) -> Self {
        let machine = Machine { selection, gpus };
        let (layouts, own_files, cases, slices) = Default::default();
        Self { machine, layouts, own_files, cases, slices, storage_left: MAX_STORED }
    }

    /// Those of each variant and MSCCL file apart. One that has no case gets a skip.
    pub fn slices(
        &mut self,
        test: &Test,
        built_in: bool,
        wanted: &Wanted,
    ) -> Result<Vec<Vec<Slice>>, SuiteError> {
        let mut parts = Vec::new();
        for sweep in &test.sweeps {
            let files = sweep.layouts.msccl.iter().map(Some);
            for source in files.chain(sweep.layouts.msccl.is_empty().then_some(None)) {
                let bases = match source {
                    None => self.bases(sweep, &sweep.layouts, built_in, wanted)?,
                    Some(source) => self.bases_with_file(test, sweep, source, built_in, wanted)?,
                };
                let mut slices = Vec::new();
                self.add_sweep(test, sweep, &bases, &mut slices)?;
                if let Some(base) = self
                    .machine
                    .for_sample(&sweep.layouts, &bases)
                    .filter(|_| built_in && wanted.usual)
                {
                    let mut whole = Vec::new();
                    self.add_sweep(test, sweep, &base, &mut whole)?;
                    slices.extend(
                        whole.into_iter().map(Slice::into_sample).filter(|it| it.size() > 0),
                    );
                }
                if slices.is_empty() && (wanted.usual || !bases.is_empty()) {
                    slices.push(self.impossible(test, sweep, source, bases));
                }
                parts.push(slices);
            }
        }
        Ok(parts)
    }

    /// The sweep's modes, rank counts and selected algorithms.
    fn bases(
        &self,
        sweep: &Sweep,
        own: &Layouts,
        built_in: bool,
        wanted: &Wanted,
    ) -> Result<BTreeSet<Layout>, SuiteError> {
        if matches!(sweep.job, Job::StackSize | Job::Skip(_)) {
            return Ok([Layout::new(Mode::Single, 1)].into());
        }
        let usual = if wanted.usual { self.machine.usual(own, built_in) } else { [].into() };
        let tuned =
            usual.into_iter().flat_map(|base| self.machine.selection.tuning.apply(own, base));
        let mut bases = set_of(tuned);
        if let Job::Programs(template) = &sweep.job
            && let Some((key, rank, place)) = &template.highest_rank
            && let Some(most) = bases.iter().map(|layout| layout.ranks).max()
            && *rank >= most
            && (own.pinned || !self.machine.ranks_are_chosen() && !self.machine.selection.pow2_gpus)
        {
            let role = key.singular();
            return Err(place.error(format!(
                "{role} {rank} fits none of the test's rank counts, of which the highest is {most}"
            )));
        }
        for id in &wanted.named {
            let named = self.machine.named(own, id);
            bases.extend(named.into_iter().flat_map(|base| id.tuning.apply(own, base)));
        }
        Ok(bases)
    }

    /// A file brings its rank count. Only the test itself can put it on another.
    fn bases_with_file(
        &mut self,
        test: &Test,
        sweep: &Sweep,
        source: &MscclSource,
        built_in: bool,
        wanted: &Wanted,
    ) -> Result<BTreeSet<Layout>, SuiteError> {
        let mut own = sweep.layouts.clone();
        if let MscclSource::File(file) = source {
            own.ranks.get_or_insert(vec![RankCount::Exactly(file.ranks)]);
        }
        let is_allowed = |base: &Layout| {
            let fits = |count| !matches!(count, RankCount::Exactly(other) if other != base.ranks);
            matches!(source, MscclSource::Own { .. })
                || own.ranks.iter().flatten().copied().any(fits)
        };
        let bases = self.bases(sweep, &own, built_in, wanted)?;
        let with_file = |base: Layout| {
            let error = |message| test.place.error(format!("`{}`: {message}", test.name));
            Ok(Layout { msccl: Some(self.file(source, base.ranks).map_err(error)?), ..base })
        };
        bases.into_iter().filter(is_allowed).map(with_file).collect()
    }

    fn file(&mut self, source: &MscclSource, ranks: u32) -> Result<Arc<MscclFile>, String> {
        let key = (source.name(), ranks);
        match (source, self.own_files.get(&key)) {
            (MscclSource::File(file), _) | (_, Some(file)) => return Ok(file.clone()),
            _ => {}
        }
        let file = source.at(ranks)?;
        self.store(file.xml.len() / BYTES_AN_ITEM).map_err(|_| {
            let most = MAX_STORED * BYTES_AN_ITEM / 1_000_000;
            format!("the run's generated MSCCL files are over the limit of {most} MB")
        })?;
        Ok(self.own_files.entry(key).or_insert(file).clone())
    }

    fn add_sweep(
        &mut self,
        test: &Test,
        sweep: &Sweep,
        bases: &BTreeSet<Layout>,
        slices: &mut Vec<Slice>,
    ) -> Result<(), SuiteError> {
        let error = |message| test.place.error(format!("`{}` {message}", test.name));
        let beyond =
            |limit: u64, what| error(format!("takes the run over the limit of {limit} {what}"));
        let added = bases.iter().map(|base| variation_count(&sweep.layouts, base));
        self.slices = added.fold(self.slices, usize::saturating_add);
        if self.slices > MAX_SLICES {
            return Err(beyond(MAX_SLICES as u64, "layouts, summed over its tests"));
        }
        let written = match &sweep.job {
            Job::Steps(own) => steps::by_rank_count(own, &sweep.layouts, bases, |size| {
                self.store(size).map_err(error)
            })?,
            _ => BTreeMap::new(),
        };
        let mut bases: Vec<_> = bases.iter().collect();
        bases.sort_by_key(|&base| (&base.msccl, base.ranks));
        for same_ranks in bases.chunk_by(|a, b| (&a.msccl, a.ranks) == (&b.msccl, b.ranks)) {
            let contents = match written.get(&same_ranks[0].ranks).cloned() {
                Some(programs) => vec![
                    programs.map_or_else(|why| Content::One(Work::Impossible(why)), Content::Steps),
                ],
                None => self.contents(&sweep.job, same_ranks[0]).map_err(error)?,
            };
            let layouts = same_ranks.iter().flat_map(|base| variations(&sweep.layouts, base));
            for (layout, content) in
                layouts.flat_map(|it| contents.iter().map(move |content| (it.clone(), content)))
            {
                let variables = layout.env.iter().map(|(name, value)| name.len() + value.len());
                self.store(variables.map(|bytes| 2 + bytes / 64).sum()).map_err(error)?;
                let slice = Slice {
                    id_prefix: id::prefix(&test.name, &layout, sweep.variant.as_deref()),
                    layout: self.share(layout),
                    requires: sweep.requires.clone(),
                    content: content.clone(),
                    is_stand_in: false,
                };
                self.cases = self.cases.saturating_add(slice.size());
                if self.cases > MAX_CASES {
                    return Err(beyond(MAX_CASES, "cases"));
                }
                slices.extend(Some(slice).filter(|slice| slice.size() > 0));
            }
        }
        Ok(())
    }

    fn contents(&mut self, job: &Job, base: &Layout) -> Result<Vec<Content>, String> {
        let mut contents = Vec::new();
        let jobs: Vec<_> = match (job, &base.msccl) {
            (Job::Programs(test), Some(file)) if !test.open.is_empty() => {
                // The derived sizes may all lie below the hang.
                contents.extend(msccl_deadlock(file).map(Work::Deadlock).map(Content::One));
                msccl::derive(test, file).into_iter().map(|it| Job::Programs(it.into())).collect()
            }
            _ => vec![job.clone()],
        };
        if jobs.is_empty() {
            let reason = "no call that cclcheck can make has the file's placement and sizes";
            contents.push(Content::One(Work::Impossible(reason.into())));
        }
        for job in &jobs {
            contents.push(self.content(job, base.ranks)?);
        }
        Ok(contents)
    }

    fn content(&mut self, job: &Job, ranks: u32) -> Result<Content, String> {
        let template = match job {
            Job::Programs(template) => template.clone(),
            Job::Steps(_) => unreachable!("steps are read for each rank count"),
            Job::StackSize => return Ok(Content::One(Work::StackSize)),
            Job::Check(check) => return Ok(Content::One(Work::Check(*check))),
            Job::Skip(reason) => return Ok(Content::One(Work::Impossible(reason.clone()))),
            Job::Function => return Ok(Content::One(Work::Function)),
        };
        if may_overflow(&template, ranks) {
            return Err(format!("has counts whose bytes overflow 64 bits at {ranks} ranks"));
        }
        let space = Space::new(&template, ranks, &mut self.storage_left).ok_or_else(too_large)?;
        let rows = template.pairwise.then(|| pairwise::cover(&space, ranks.into())).transpose()?;
        self.store(rows.as_ref().map_or(0, Vec::len))?;
        Ok(Content::Programs(Arc::new(Programs { template, space, rows })))
    }

    fn store(&mut self, items: usize) -> Result<(), String> {
        self.storage_left = self.storage_left.checked_sub(items).ok_or_else(too_large)?;
        Ok(())
    }

    fn share(&mut self, layout: Layout) -> Arc<Layout> {
        let shared = self.layouts.get(&layout).cloned().unwrap_or_else(|| Arc::new(layout));
        self.layouts.insert(shared.clone());
        shared
    }

    fn impossible(
        &mut self,
        test: &Test,
        sweep: &Sweep,
        source: Option<&MscclSource>,
        tried: BTreeSet<Layout>,
    ) -> Slice {
        let has_room = |layout: &Layout| match &sweep.job {
            Job::Programs(it) => it.highest_rank.as_ref().is_none_or(|it| it.1 < layout.ranks),
            _ => true,
        };
        let (layout, reason) = match tried.into_iter().next_back() {
            Some(layout) if variation_count(&sweep.layouts, &layout) == 0 => {
                (layout, "`init: together` needs several ranks in the mode threads".to_owned())
            }
            Some(layout) if source.is_some() && has_room(&layout) => {
                (layout, "the file's collective cannot have the test's settings".to_owned())
            }
            Some(layout) => {
                let reason = format!("its root or peer needs a rank count above {}", layout.ranks);
                (layout, reason)
            }
            None => {
                let mode = self.machine.modes(&sweep.layouts).first().copied();
                let reason = match source {
                    Some(MscclSource::File(file)) => {
                        format!("the selection has no layout with the file's {} ranks", file.ranks)
                    }
                    _ => "the selection leaves it no layout that suits this machine".into(),
                };
                (Layout::new(mode.unwrap_or(Mode::Single), 1), reason)
            }
        };
        let file = source.filter(|_| layout.msccl.is_none());
        let file = file.map_or(String::new(), |file| id::assignment("msccl", &file.name()));
        Slice {
            is_stand_in: false,
            id_prefix: id::prefix(&test.name, &layout, sweep.variant.as_deref()) + &file,
            layout: self.share(layout),
            requires: sweep.requires.clone(),
            content: Content::One(Work::Impossible(reason)),
        }
    }
}

fn too_large() -> String {
    format!("takes the run over the limit of {MAX_STORED} axis values, summed over rank counts")
}

/// Judged by the widest type and by the collective that moves the most, 3n² counts a rank.
fn may_overflow(template: &Template, ranks: u32) -> bool {
    let settings = template.own_settings().flatten().chain(template.values(Key::Count));
    let counts = settings.filter_map(|s| if let Setting::Count(n) = s { Some(*n) } else { None });
    let per_element = 8 * 3 * u64::from(ranks).pow(2) * template.own_settings().count() as u64;
    counts.max().is_some_and(|count| count.checked_mul(per_element).is_none())
}
