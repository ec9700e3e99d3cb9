//! The cases of one sweep on one layout, made only as they are asked for.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{id, steps};
use crate::model::{Case, Layout, Program, Requirements, Work};
use crate::suite::{Chosen, Key, Setting, Space, Template};

const MOST_IN_A_SAMPLE: u64 = 24;
/// A sample takes cases until they make so many calls, and none that makes twice as many alone.
const CALLS_OF_A_SAMPLE: u64 = 200;

#[derive(Clone, Debug)]
pub struct Slice {
    pub layout: Arc<Layout>,
    pub requires: Arc<Requirements>,
    pub id_prefix: String,
    pub content: Content,
    /// It stands for cases that were asked for and do not run, so it is kept whatever its id.
    pub is_stand_in: bool,
}

#[derive(Clone, Debug)]
pub enum Content {
    Programs(Arc<Programs>),
    Steps(steps::Programs),
    One(Work),
}

/// The programs of one sweep at one rank count.
#[derive(Debug)]
pub struct Programs {
    pub template: Arc<Template>,
    pub space: Space,
    /// The branches and case numbers that `combine: pairwise` picked.
    pub rows: Option<Vec<(usize, u64)>>,
}

impl Programs {
    fn size(&self) -> u64 {
        match &self.rows {
            Some(rows) => rows.len() as u64,
            None => self.space.branches.iter().fold(0, |sum, b| sum.saturating_add(b.cases())),
        }
    }

    fn choices(&self) -> Box<dyn Iterator<Item = Chosen> + Send + '_> {
        let branches = &self.space.branches;
        match &self.rows {
            Some(rows) => Box::new(rows.iter().map(|&(branch, case)| branches[branch].case(case))),
            None => Box::new(branches.iter().flat_map(|b| (0..b.cases()).map(|case| b.case(case)))),
        }
    }
}

impl Slice {
    pub fn size(&self) -> u64 {
        match &self.content {
            Content::Programs(programs) => programs.size(),
            Content::Steps(programs) => programs.len() as u64,
            Content::One(_) => 1,
        }
    }

    pub fn into_stand_in(self, reason: String) -> Self {
        Self { content: Content::One(Work::Impossible(reason)), is_stand_in: true, ..self }
    }

    pub fn cases(&self) -> Box<dyn Iterator<Item = Case> + Send + '_> {
        let suffix = id::suffix(&self.layout);
        let case = move |id: String, work| Case {
            id: id + &suffix,
            layout: self.layout.clone(),
            requires: self.requires.clone(),
            work,
            round: 0,
        };
        if let Content::One(work) = &self.content {
            return Box::new([case(self.id_prefix.clone(), work.clone())].into_iter());
        }
        Box::new(self.programs(self.id_prefix.clone(), |_| true).map(move |(mut id, program)| {
            id.extend(id::falls_back(&self.layout, &program).then_some("/fallback"));
            case(id, Work::Program(program))
        }))
    }

    /// Those at the positions kept, each with `prefix` and the tokens of its id.
    fn programs<'a>(
        &'a self,
        prefix: String,
        is_kept: impl Fn(u64) -> bool + Send + 'a,
    ) -> Box<dyn Iterator<Item = (String, Arc<Program>)> + Send + 'a> {
        match &self.content {
            Content::One(_) => Box::new(std::iter::empty()),
            Content::Steps(programs) => {
                let kept =
                    (0..).zip(programs.iter()).filter(move |(position, _)| is_kept(*position));
                Box::new(
                    kept.map(move |(_, (tokens, program))| {
                        (prefix.clone() + tokens, program.clone())
                    }),
                )
            }
            Content::Programs(programs) => {
                let kept =
                    (0..).zip(programs.choices()).filter(move |(position, _)| is_kept(*position));
                Box::new(kept.map(move |(_, chosen)| {
                    let (template, ranks) = (&programs.template, self.layout.ranks);
                    let outline = template.outline(&chosen, ranks);
                    let is_told = |it: &Setting| {
                        it.key() != Key::Collective || template.values(Key::Collective).len() > 1
                    };
                    let mut id = String::with_capacity(prefix.len() + 64) + &prefix;
                    id::push_tokens(
                        &mut id,
                        chosen.iter().filter(is_told),
                        Template::default_repeats(&outline),
                    );
                    (id, outline.lower(ranks).into())
                }))
            }
        }
    }

    /// A few cases from all over it, for a layout in which every call is slow.
    pub fn into_sample(self) -> Self {
        if matches!(self.content, Content::One(_)) {
            return self;
        }
        // Steps of the golden ratio spread any number of first picks evenly, and over every axis.
        let size = self.size();
        let spread = (0..u64::MAX)
            .map(|turn| ((turn as f64 * 0.618_033_988_749_895).fract() * size as f64) as u64);
        let (mut seen, wanted) = (BTreeSet::new(), size.min(MOST_IN_A_SAMPLE) as usize);
        let picks = Vec::from_iter(spread.filter(|&pick| seen.insert(pick)).take(wanted));
        let found =
            Vec::from_iter(self.programs(String::new(), |position| seen.contains(&position)));
        let mut so_far = 0;
        let in_turn = picks.iter().map(|pick| found[seen.range(..pick).count()].clone());
        let sample = in_turn
            .filter(|(_, program)| calls_in(program) <= 2 * CALLS_OF_A_SAMPLE)
            .take_while(|(_, program)| {
                let has_room = so_far < CALLS_OF_A_SAMPLE;
                so_far += calls_in(program);
                has_room
            });
        Self { content: Content::Steps(sample.collect()), ..self }
    }
}

/// A MiB takes about as long as a call, and a leak check makes a hundred runs.
fn calls_in(program: &Program) -> u64 {
    let runs = program.leak_check.map_or(program.repeats, |_| program.repeats.max(100));
    (program.calls.len() as u64 + (program.bytes_counted() >> 20)) * u64::from(runs)
}
