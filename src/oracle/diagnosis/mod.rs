//! Names the pattern that wrong values follow, from a bounded sample of them.

mod trial;

use std::ops::Range;

use self::trial::{Probe, Standard, Trial};
use super::data::Data;
use super::findings::{Miss, Tally};
use super::fold::Terms;
use super::format::{Format, load};
use super::image::Image;
use super::segments::Zone;
use crate::model::{BufferRole, Diagnosis, Op};
use crate::program::Term;

/// Every shift up to this many elements is searched; beyond it, powers of two and whole pieces.
const NEAR_SHIFTS: u64 = 1 << 15;
const MOST_NEAR_SHIFTS: usize = 512;
/// How many calls to either side are searched for stale data and for scalars.
const NEAR_CALLS: usize = 32;
/// How many elements of a stretch are looked at to tell whether it was written.
const GLANCE: usize = 256;

/// Where in a rank's input an element may have come from.
type Position<'a> = &'a dyn Fn(&Probe, u32) -> u64;

pub fn diagnose(image: &Image, previous: Option<&Image>, tally: &Tally) -> Option<Diagnosis> {
    let zone = tally.zone;
    match zone.role {
        BufferRole::GuardBefore | BufferRole::GuardAfter => Some(Diagnosis::GuardOverwritten),
        BufferRole::Input => Some(Diagnosis::InputChanged),
        BufferRole::Unused => Some(Diagnosis::UnusedBufferWritten),
        BufferRole::Output => {
            let (data, format) = (&*image.data, image.format(&zone));
            let term = image.segment_at(zone.offset_of(tally.misses[0].index))?.now.term;
            Inquiry { image, previous, zone, data, format, term, bound: data.bound(term) }
                .run(tally)
        }
    }
}

/// The search for what went wrong in one output.
struct Inquiry<'a> {
    image: &'a Image,
    previous: Option<&'a Image>,
    zone: Zone,
    data: &'a Data,
    format: Format,
    /// What belongs where the first wrong element is.
    term: Term,
    bound: u64,
}

impl Inquiry<'_> {
    fn run(&self, tally: &Tally) -> Option<Diagnosis> {
        let bytes = &self.image.segment_at(self.zone.offset_of(tally.misses[0].index))?.bytes;
        let piece = self.zone.index_at(bytes.start)..self.zone.index_at(bytes.end);
        // Pieces from different ranks can be wrong in different ways, so the first is tried alone.
        let (in_piece, others) =
            tally.misses.split_at(tally.misses.partition_point(|miss| miss.index < piece.end));
        let diagnosis = match self.best_theory(in_piece) {
            None if !others.is_empty() => self.best_theory(&tally.misses)?,
            found => found?,
        };
        let is_tail = diagnosis == Diagnosis::NeverWritten
            && (self.is_tail_of(piece, tally) || self.is_tail_of(0..self.zone.elements, tally));
        Some(if is_tail { Diagnosis::TailNeverWritten } else { diagnosis })
    }

    /// Of theories that explain equally much, the one tried first wins.
    fn best_theory(&self, misses: &[Miss]) -> Option<Diagnosis> {
        let mut trial = Trial::new(self.image, &self.zone, misses);
        let steps = [
            Self::unbiased,
            Self::untouched,
            Self::stale,
            Self::misreduced,
            Self::misscaled,
            Self::shifted,
            Self::foreign,
            Self::damaged,
        ];
        for step in steps {
            if !trial.is_settled() {
                step(self, &mut trial);
            }
        }
        trial.finish()
    }

    fn standard(&self, rivals: usize) -> Standard {
        Standard { rivals, slack: self.bound, share: 0.75 }
    }

    /// First, because on one rank and in place it also leaves the output as it was.
    fn unbiased(&self, trial: &mut Trial) {
        if let Some((reduction, _)) =
            self.data.reduction(self.term).filter(|(it, _)| !it.biases.is_empty())
        {
            trial.theory(Diagnosis::BiasMissing, self.standard(1), |probe| {
                self.terms(probe)?.without(reduction.team.len())
            });
        }
    }

    fn terms(&self, probe: &Probe) -> Option<Terms> {
        Terms::new(self.data, probe.segment.now.term, probe.position())
    }

    fn ranks(&self) -> u32 {
        self.data.flow.teams.largest(crate::model::WORLD)
    }

    fn untouched(&self, trial: &mut Trial) {
        trial.theory(Diagnosis::NeverWritten, Standard { slack: 0, ..self.standard(1) }, |probe| {
            Some(self.image.before(probe.segment, probe.offset + probe.skew, self.zone.width()))
        });
        trial.pattern(Diagnosis::Zeroed, 1, |miss| miss.actual == 0);
    }

    /// The data of another call, at the same index or at the same address.
    fn stale(&self, trial: &mut Trial) {
        let mut places: Vec<(&Image, u64)> = Vec::new();
        for (image, is_previous) in
            self.previous.map(|image| (image, true)).into_iter().chain([(self.image, false)])
        {
            let last_call = image.segments.last().map_or(0, |segment| segment.zone.call);
            let mut starts: Vec<u64> = (image.segments.iter().map(|segment| segment.zone))
                .filter(|zone| matches!(zone.role, BufferRole::Input | BufferRole::Output))
                .filter(|zone| is_previous || zone.call != self.zone.call)
                .filter(|zone| {
                    zone.call.abs_diff(self.zone.call) <= NEAR_CALLS
                        || (is_previous && zone.call == last_call)
                })
                .map(|zone| zone.start)
                .chain(is_previous.then_some(self.zone.start))
                .collect();
            starts.sort_unstable();
            starts.dedup();
            places.extend(starts.into_iter().map(|start| (image, start)));
        }
        let standard = self.standard(places.len());
        let theories = places.into_iter().map(|place| (place, Diagnosis::LeftFromPreviousCall));
        trial.contest(standard, theories, |(image, start), probe| {
            let offset = start + (probe.offset - self.zone.start);
            let segment = image.segment_at(offset)?;
            let is_data = matches!(segment.zone.role, BufferRole::Input | BufferRole::Output);
            is_data.then(|| image.now(segment, offset + probe.skew, self.zone.width()))
        });
    }

    /// A rank left out or counted twice, or another op or scalar.
    fn misreduced(&self, trial: &mut Trial) {
        let Some((reduction, call)) = self.data.reduction(self.term) else { return };
        let terms: Vec<_> = trial.probes.iter().map(|probe| self.terms(probe)).collect();
        let theories = reduction.team.iter().enumerate().flat_map(|(rank, &parent)| {
            [
                ((rank, false), Diagnosis::RankMissing(parent)),
                ((rank, true), Diagnosis::RankCountedTwice(parent)),
            ]
        });
        let standard = self.standard(2 * reduction.team.len());
        trial.contest(standard, theories, |(rank, twice), probe| {
            let terms = terms[probe.number].as_ref()?;
            if twice { terms.with_twice(rank) } else { terms.without(rank) }
        });

        // Of calls that fit alike, the nearest earlier one is named.
        let (calls, own) = (&self.data.program.calls, reduction.call);
        let others = (0..own).rev().chain(own + 1..calls.len());
        let others = others.filter(|&index| calls[index].collective.reduces());
        // Inputs built for one op round under another. At the edges, a few places are a fault.
        let rounds = !call.edges && matches!(self.format, Format::Float(float) if float.bits > 8);
        let standard = |op, rivals| {
            let slack = if rounds && !matches!(op, Op::Max | Op::Min) { 4 } else { 0 };
            Standard { slack: self.bound + slack, ..self.standard(rivals) }
        };
        let mut ops = [Op::Sum, Op::Max, Op::Min, Op::Prod, Op::Avg]
            .map(|op| (op, others.clone().find(|&index| calls[index].op == op)));
        ops.sort_by_key(|(_, index)| index.is_none());
        for (op, index) in ops.into_iter().filter(|&(op, _)| op != call.op) {
            let found = index.map_or(Diagnosis::OtherOp(op), |it| Diagnosis::OpOfCall(it as u32));
            trial.theory(found, standard(op, ops.len()), |it| terms[it.number].as_ref()?.under(op));
        }

        let scalars: Vec<_> = others
            .filter(|&index| calls[index].op.is_premul() && calls[index].datatype == call.datatype)
            .filter_map(|index| Some((index as u32, self.data.scalars_of(index, &reduction.team)?)))
            .take(2 * NEAR_CALLS)
            .collect();
        for (index, own) in &scalars {
            trial.theory(Diagnosis::OpOfCall(*index), standard(Op::Sum, scalars.len()), |it| {
                terms[it.number].as_ref()?.scaled_by(own)
            });
        }
    }

    /// The two encodings of fp8 differ by a factor of two, and so does a scale made in the wrong one.
    fn misscaled(&self, trial: &mut Trial) {
        let (Format::Float(float), Term::Reduced(_)) = (self.format, self.term) else { return };
        for (diagnosis, factor) in [(Diagnosis::Halved, 0.5), (Diagnosis::Doubled, 2.0)] {
            trial.theory(diagnosis, self.standard(2), |probe| {
                let right =
                    self.data.read(probe.segment.now.term, probe.position(), self.zone.width());
                Some(float.encode(float.decode(right) * factor))
            });
        }
    }

    fn shifted(&self, trial: &mut Trial) {
        let (misses, width) = (trial.misses(), self.zone.width());
        let bytes = &misses[0].segment.bytes;
        let piece = (bytes.end - bytes.start) as i64 / width as i64;
        let pieces = (1..i64::from(self.ranks())).map(|pieces| pieces * piece);
        let far = (NEAR_SHIFTS.ilog2()..40).map(|power| 1 << power).chain(pieces);
        let mut shifts: Vec<i64> = far.flat_map(|shift| [shift, -shift]).collect();
        let rivals = shifts.len() + 2 * NEAR_SHIFTS.min(self.zone.elements) as usize;
        // The elements at one end of a shifted buffer come from outside it.
        for anchor in [0, misses.len() / 2, misses.len() - 1] {
            shifts.extend(self.near_shifts(&misses[anchor]));
        }
        shifts.sort_unstable();
        shifts.dedup();
        let theories = shifts.into_iter().map(|shift| (shift, Diagnosis::Shifted(shift)));
        trial.contest(
            Standard { share: 0.5, ..self.standard(rivals) },
            theories,
            |shift, probe| {
                let position = probe.position().checked_add_signed(shift * width as i64)?;
                Some(self.data.read(probe.segment.now.term, position, width))
            },
        );
    }

    /// The smallest shifts that would explain one miss.
    fn near_shifts(&self, probe: &Probe) -> Vec<i64> {
        let (width, reach) = (self.zone.width(), NEAR_SHIFTS.min(self.zone.elements));
        let back = reach.min(probe.position() / width as u64);
        let mut window = vec![0; (back + reach + 1) as usize * width];
        let start = probe.position() - back * width as u64;
        self.data.write(probe.segment.now.term, start, 0, &mut window);
        let mut shifts: Vec<i64> = (window.chunks(width).zip(-(back as i64)..))
            .filter(|(value, _)| load(value).abs_diff(probe.miss.actual) <= self.bound)
            .map(|(_, shift)| shift)
            .collect();
        shifts.sort_by_key(|shift| shift.abs());
        shifts.truncate(MOST_NEAR_SHIFTS);
        shifts
    }

    /// Some rank's input: from where the right data lies in its sender's input, from the same
    /// index as in the output, from its start, or from that rank's own piece of it.
    fn foreign(&self, trial: &mut Trial) {
        let input = self.data.reduction(self.term).map_or(self.term, |(it, _)| it.inputs[0].term);
        let Term::Fill { step, .. } = input else { return };
        let positions: [Position; 4] = [
            &|probe, _| probe.position(),
            &|probe, _| probe.offset - self.zone.start + probe.skew,
            &|probe, _| probe.depth(),
            &|probe, rank| {
                u64::from(rank) * (probe.segment.bytes.end - probe.segment.bytes.start)
                    + probe.depth()
            },
        ];
        let theories = (0..self.ranks()).flat_map(|rank| {
            positions.map(|position| ((rank, position), Diagnosis::DataOfRank(rank)))
        });
        let standard =
            Standard { slack: 0, ..self.standard(positions.len() * self.ranks() as usize) };
        trial.contest(standard, theories, |(rank, position), probe| {
            Some(self.data.read(
                Term::Fill { step, rank },
                position(probe, rank),
                self.zone.width(),
            ))
        });
    }

    /// Values close to the right ones.
    fn damaged(&self, trial: &mut Trial) {
        let (bits, bound) = (self.format.bits(), self.bound);
        trial.pattern(Diagnosis::BitFlips, bits as u64 * (2 * bound + 1), |miss| {
            (0..bits).any(|bit| (miss.actual ^ (1 << bit)).abs_diff(miss.expected) <= bound)
        });
        // In fp8, every fault of arithmetic lands a few places away.
        if let (Format::Float(float), Term::Reduced(_), 16..) = (self.format, self.term, bits) {
            let reach = bound + (1 << (float.mantissa * 2 / 3));
            trial.pattern(Diagnosis::PrecisionLost, 2 * reach, |miss| {
                miss.actual.abs_diff(miss.expected) <= reach
            });
        }
    }

    /// Whether `span` was written before the first miss, and nowhere that we know of after it.
    fn is_tail_of(&self, span: Range<u64>, tally: &Tally) -> bool {
        let first = tally.ranges[0].start;
        let holes = tally.ranges.windows(2).map(|pair| pair[0].end..pair[1].start);
        let mut holes = holes.chain(std::iter::once(tally.last_index + 1..span.end));
        self.was_written((span.start..first).rev())
            && !holes.any(|hole| self.was_written(hole.start..hole.end.min(span.end)))
    }

    /// Whether one of these right elements had to change to be right. In place, not all do.
    fn was_written(&self, indices: impl Iterator<Item = u64>) -> bool {
        let Self { image, zone, .. } = self;
        indices.take(GLANCE).map(|index| zone.offset_of(index)).any(|at| {
            image.segment_at(at).is_some_and(|segment| {
                let before = image.before(segment, at, zone.width());
                before.abs_diff(image.now(segment, at, zone.width())) > self.bound
            })
        })
    }
}
