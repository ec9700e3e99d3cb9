//! The cases that follow from an MSCCL file: inside what it serves, and just outside.

use std::collections::BTreeSet;

use crate::model::{Datatype, MscclFile};
use crate::suite::{Key, Pick, Setting, Template};

/// No derived call is larger, unless the file's range starts above it.
const MOST_BYTES: u64 = 64 << 20;

struct Counts {
    /// Ascending, and never empty.
    inside: Vec<u64>,
    outside: Vec<u64>,
}

fn counts(file: &MscclFile, datatype: Datatype) -> Option<Counts> {
    let (chunks, per_count) = (u64::from(file.chunks), file.elements_per_count());
    let divides = |count: u64| (count * per_count).is_multiple_of(chunks);
    // Older releases of RCCL want the count itself to be a multiple of the chunks.
    let units = [chunks, (1..=chunks).find(|&count| divides(count))?];
    units.into_iter().find_map(|unit| {
        let unit_bytes = unit * per_count * datatype.bytes();
        let (first, last) =
            (file.min_bytes.div_ceil(unit_bytes).max(1), file.max_bytes / unit_bytes);
        if first > last || first * unit > crate::suite::MAX_COUNT {
            return None;
        }
        // Once a chunk exceeds a message, larger calls only repeat what the file does.
        let two_passes = chunks * file.protocol.payload_bytes() / unit_bytes + 1;
        let reaches_end = file.max_bytes <= MOST_BYTES;
        let top = if reaches_end {
            last
        } else {
            two_passes.min(MOST_BYTES / unit_bytes).clamp(first, last)
        };
        let middle = (first.saturating_mul(top).isqrt() | 1).clamp(first, top);
        let outside = [
            (first > 1).then(|| (first - 1) * unit),
            reaches_end.then(|| (last + 1) * unit),
            Some(middle * unit + 1).filter(|&count| !divides(count)),
        ];
        let inside = BTreeSet::from([first, middle, top]).into_iter().map(|units| units * unit);
        Some(Counts { inside: inside.collect(), outside: outside.into_iter().flatten().collect() })
    })
}

/// The test with what it leaves open filled in. Sizes are in bytes, so each datatype has its own
/// counts. Empty if no call can run the file.
pub fn derive(test: &Template, file: &MscclFile) -> Vec<Template> {
    let possible =
        [false, true].into_iter().filter(|&flag| !flag || file.collective.has_placement());
    let (served, others): (Vec<_>, Vec<_>) =
        possible.partition(|flag| file.placements.contains(flag));
    let mut templates = Vec::new();
    for &datatype in test.values(Key::Datatype).iter().filter(|_| !served.is_empty()) {
        let Setting::Datatype(of) = datatype else { continue };
        let Some(Counts { inside, outside }) = counts(file, of) else { continue };
        let filled = |placements: &[bool], counts: BTreeSet<u64>| {
            let mut template = test.clone();
            let derived = [
                vec![Setting::Collective(file.collective)],
                vec![Setting::Root(Pick::Rank(file.root))],
                placements.iter().map(|&flag| Setting::InPlace(flag)).collect(),
                counts.into_iter().map(Setting::Count).collect(),
            ];
            let axes = derived.into_iter().map(|values| (values[0].key(), values));
            template.axes.extend(axes.filter(|(key, _)| test.open.contains(key)));
            template.axes.insert(Key::Datatype, vec![datatype]);
            template
        };
        templates.push(filled(&served, inside.iter().chain(&outside).copied().collect()));
        if !others.is_empty() && test.open.contains(&Key::InPlace) {
            templates.push(filled(&others, [inside[0]].into()));
        }
    }
    templates
}
