//! The sizes that the files of a folder claim: where they overlap, and where they leave a gap.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use super::{Algorithm, Executor};
use crate::model::{Collective, set_of};

/// What files share if an executor chooses between them by size alone. It reads one folder.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rivalry {
    pub folder: PathBuf,
    pub collective: Collective,
    pub ranks: u32,
    pub in_place: bool,
}

/// Sizes that several files claim, or that none does although sizes on both sides are claimed.
pub struct Stretch {
    pub rivalry: Rivalry,
    pub bytes: RangeInclusive<u64>,
    /// Empty for a gap.
    pub files: Vec<String>,
}

/// By the file's name, so that one that is given twice is not its own rival.
type Ranges = BTreeMap<String, RangeInclusive<u64>>;

#[derive(Default)]
pub struct Claims(BTreeMap<Rivalry, Ranges>);

impl Claims {
    pub fn add(&mut self, path: &Path, algorithm: &Algorithm, executor: Option<Executor>) {
        let bytes = executor.map_or(algorithm.sizes(), |executor| executor.sizes(algorithm));
        let Some(collective) = algorithm.collective.filter(|_| !bytes.is_empty()) else { return };
        // `send` and `recv` files serve different calls, and nothing selects an `alltoallv`.
        if matches!(collective, Collective::SendRecv | Collective::AllToAllV) {
            return;
        }
        let folder = path.parent().filter(|it| !it.as_os_str().is_empty());
        let folder = self.first_spelling(folder.unwrap_or(Path::new(".")));
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        for in_place in algorithm.placements() {
            let rivalry =
                Rivalry { folder: folder.clone(), collective, ranks: algorithm.ranks, in_place };
            self.0.entry(rivalry).or_default().insert(name.to_string(), bytes.clone());
        }
    }

    fn first_spelling(&self, folder: &Path) -> PathBuf {
        let known = set_of(self.0.keys().map(|rivalry| rivalry.folder.as_path()));
        let real = folder.canonicalize().ok();
        let is_same = |other: &&Path| real.is_some() && other.canonicalize().ok() == real;
        known.into_iter().find(is_same).unwrap_or(folder).to_owned()
    }

    pub fn overlaps_and_gaps(&self) -> Vec<Stretch> {
        self.0.iter().flat_map(|(rivalry, ranges)| stretches(rivalry, ranges)).collect()
    }
}

fn stretches(rivalry: &Rivalry, ranges: &Ranges) -> Vec<Stretch> {
    // Wider than a size, as a range without an end stops at the largest.
    let edges = ranges.values().flat_map(|it| [(*it.start()).into(), u128::from(*it.end()) + 1]);
    let edges = Vec::from_iter(set_of(edges));
    let between = |pair: &[u128]| {
        let bytes = pair[0] as u64..=(pair[1] - 1) as u64;
        let claiming = ranges.iter().filter(|(_, range)| range.contains(bytes.start()));
        let files = claiming.map(|(name, _)| name.clone()).collect();
        Stretch { rivalry: rivalry.clone(), bytes, files }
    };
    edges.windows(2).map(between).filter(|stretch| stretch.files.len() != 1).collect()
}
