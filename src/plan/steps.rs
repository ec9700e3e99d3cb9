//! The cases of a test that is written as steps.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::id;
use crate::model::{Layout, Program, set_of};
use crate::suite::{Layouts, RankCount, Steps, SuiteError};

/// Each with the tokens of its id.
pub type Programs = Arc<[(String, Arc<Program>)]>;

/// For each rank count its programs, or why it has none. Steps that are wrong at a count which the
/// test names, or at every count tried, are an error. `store` takes the size of each program.
pub fn by_rank_count(
    steps: &Steps,
    own: &Layouts,
    bases: &BTreeSet<Layout>,
    mut store: impl FnMut(usize) -> Result<(), SuiteError>,
) -> Result<BTreeMap<u32, Result<Programs, String>>, SuiteError> {
    let named = own
        .ranks
        .iter()
        .flatten()
        .filter_map(|it| if let RankCount::Exactly(count) = *it { Some(count) } else { None });
    let named = set_of(named);
    let (mut all, mut last_error) = (BTreeMap::new(), None);
    for ranks in set_of(bases.iter().map(|base| base.ranks).chain(named.clone())) {
        let mut programs = Vec::new();
        for chosen in (0..steps.combinations()).map(|number| steps.combination(number)) {
            match steps.program(&chosen, ranks) {
                Ok(program) => {
                    store(
                        (program.steps.len() + program.calls.len()) * ranks.div_ceil(8) as usize,
                    )?;
                    let mut tokens = String::new();
                    id::push_tokens(&mut tokens, chosen.iter(), 1);
                    programs.push((tokens, Arc::new(program)));
                }
                Err(error) if named.contains(&ranks) => return Err(error),
                Err(error) => {
                    all.insert(
                        ranks,
                        Err(format!("its steps do not fit this rank count: {error}")),
                    );
                    last_error = Some(error);
                    break;
                }
            }
        }
        all.entry(ranks).or_insert(Ok(programs.into()));
    }
    last_error.filter(|_| all.values().all(Result::is_err)).map_or(Ok(all), Err)
}
