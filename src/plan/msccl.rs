//! The cases that follow from an MSCCL file: inside what it serves, and just outside.

use std::collections::BTreeSet;

use crate::model::{Datatype, MscclFile, set_of};
use crate::suite::{Key, Pick, Setting, Template};

/// A range that ends above this is taken to have no end.
const FARTHEST_END: u64 = 1 << 30;
/// No call inside a range is larger, but for those at its ends.
const MOST_BYTES: u64 = 64 << 20;

#[derive(Default)]
struct Counts {
    inside: BTreeSet<u64>,
    outside: BTreeSet<u64>,
}

/// `None` if the file serves no count.
fn counts(file: &MscclFile, datatype: Datatype) -> Option<Counts> {
    let (chunks, per_count) = (u64::from(file.chunks), file.elements_per_count());
    let divides = |count: u64| (count * per_count).is_multiple_of(chunks);
    let (mut counts, has_end) = (Counts::default(), file.max_bytes <= FARTHEST_END);
    // Older releases of RCCL want the count itself to be a multiple of the chunks, so the ends
    // are tried in both units.
    for unit in [chunks, (1..=chunks).find(|&count| divides(count))?] {
        let unit_bytes = unit * per_count * datatype.bytes();
        let (first, last) =
            (file.min_bytes.div_ceil(unit_bytes).max(1), file.max_bytes / unit_bytes);
        if first > last || first * unit > crate::model::MAX_COUNT {
            continue;
        }
        if counts.inside.is_empty() {
            // Once a chunk exceeds a message, larger calls only repeat what the file does.
            let two_passes = chunks * file.protocol.payload_bytes() / unit_bytes + 1;
            let top = match file.max_bytes <= MOST_BYTES {
                true => last,
                false => two_passes.min(MOST_BYTES / unit_bytes).clamp(first, last),
            };
            let middle = (first.saturating_mul(top).isqrt() | 1).clamp(first, top);
            counts.inside.extend([middle * unit, top * unit]);
            counts.outside.extend(Some(middle * unit + 1).filter(|&count| !divides(count)));
        }
        counts.inside.extend([first * unit].into_iter().chain(has_end.then(|| last * unit)));
        counts.outside.extend((first > 1).then(|| (first - 1) * unit));
        counts.outside.extend(has_end.then(|| (last + 1) * unit));
    }
    // Where the chunks divide no count below the range, another stands for them.
    let below = file.min_bytes.saturating_sub(1) / (per_count * datatype.bytes());
    if below > 0 && counts.outside.range(..=below).next().is_none() {
        counts.outside.insert(below);
    }
    (!counts.inside.is_empty()).then_some(counts)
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
        templates.push(filled(&served, set_of(inside.iter().chain(&outside).copied())));
        if !others.is_empty() && test.open.contains(&Key::InPlace) {
            // The second is the smallest that older releases of RCCL serve.
            let whole = inside.iter().find(|count| count.is_multiple_of(file.chunks.into()));
            templates
                .push(filled(&others, set_of(inside.first().into_iter().chain(whole).copied())));
        }
    }
    templates
}
