//! What the host writes to each buffer, and what it expects there, from the oracle's timelines.

use std::ops::Range;

use super::inputs::{Fill, Rounding, encoded, terms_of};
use super::lines::{Line, merged};
use super::results;
use super::subject::Subject;
use crate::model::{BufferRole, Collective, Datatype};
use crate::oracle::{Bytes, Sheet, Timeline};
use crate::program::Term;

/// A point at which the host writes or reads.
#[derive(Clone, Copy, PartialEq)]
pub enum Moment {
    Start,
    Fill(usize),
    Check(usize),
    End,
}

/// Elements of a buffer that hold those of one term.
#[derive(Clone, PartialEq)]
struct Stretch {
    buffer: usize,
    elements: Range<i64>,
    term: Term,
    /// From an index in the buffer to one in the term.
    shift: i64,
    is_poisoned: bool,
}

pub struct Contents<'a> {
    pub subject: &'a Subject<'a>,
    timelines: Vec<Timeline>,
    /// The results whose bits the ranks compare.
    agreements: Vec<(Moment, Stretch)>,
}

impl<'a> Contents<'a> {
    pub fn new(subject: &'a Subject) -> Self {
        let timeline = |(rank, flow)| Timeline::new(subject.program, flow, rank);
        let timelines = (0..).zip(&subject.flows).map(timeline).collect();
        Self { subject, timelines, agreements: Vec::new() }
    }

    pub fn digests(&self) -> usize {
        self.agreements.len()
    }

    pub fn at(&mut self, moment: Moment) -> Vec<String> {
        let all = Vec::from_iter(self.timelines.iter().map(|timeline| {
            let sheet = match moment {
                Moment::Start => Some(&timeline.start),
                Moment::End => Some(&timeline.end),
                Moment::Fill(step) | Moment::Check(step) => timeline.at(step),
            };
            sheet.map_or(Vec::new(), |sheet| self.stretches(sheet))
        }));
        let mut lines = Vec::new();
        for buffer in 0..self.subject.program.buffers.len() {
            lines.extend(merged(self.subject.layout.ranks, |rank| {
                let own = all[rank as usize].iter().filter(|it| it.buffer == buffer);
                own.filter_map(|stretch| self.line(stretch, moment)).collect()
            }));
        }
        match moment {
            _ if self.subject.program.buffers.is_empty() => {}
            Moment::Start => lines.push(self.guards("WRITE")),
            Moment::End => lines.push(self.guards("EXPECT")),
            _ => {}
        }
        lines
    }

    fn guards(&self, action: &str) -> String {
        let at_end = self.subject.program.buffers.iter().enumerate().filter(|(_, it)| it.is_at_end);
        let others =
            Vec::from_iter(at_end.map(|(it, _)| format!("b != {}", self.subject.buffer(it))));
        let condition = if others.is_empty() { "1".to_owned() } else { others.join(" && ") };
        format!("GUARDS({action}, {condition});")
    }

    fn stretches(&self, sheet: &Sheet) -> Vec<Stretch> {
        let mut stretches = Vec::<Stretch>::new();
        for segment in sheet.iter() {
            let (buffer, Bytes { term, start, is_poisoned }) = (segment.zone.buffer, segment.now);
            if matches!(segment.zone.role, BufferRole::GuardBefore | BufferRole::GuardAfter) {
                continue;
            }
            let slot = &self.subject.flow().arena.slots[buffer];
            let index = |offset: u64| ((offset - slot.start) / slot.width) as i64;
            let elements = index(segment.bytes.start)..index(segment.bytes.end);
            let shift = start as i64 / slot.width as i64 - elements.start;
            let next = Stretch { buffer, elements, term, shift, is_poisoned };
            match stretches.last_mut() {
                Some(last) if next == (Stretch { elements: next.elements.clone(), ..*last }) => {
                    last.elements.end = next.elements.end;
                }
                _ => stretches.push(next),
            }
        }
        stretches
    }

    fn line(&mut self, stretch: &Stretch, moment: Moment) -> Option<Line> {
        let (subject, &Stretch { buffer, term, shift, .. }) = (self.subject, stretch);
        let datatype = subject.program.buffers[buffer].datatype;
        let bits = match term {
            Term::Blank { buffer, rank } => {
                let text = format!("noise(~{}, @, i + @)", subject.buffer(buffer));
                Line::new(text, [rank.into(), shift])
            }
            Term::Fill { step, rank } => Fill::at(subject, step)?.bits(rank, shift),
            Term::Reduced(_) => encoded(datatype, results::value(subject, term, shift)),
            Term::Seeded { .. } | Term::Undefined => return None,
        };
        let (verb, bits) = match (moment, term) {
            _ if stretch.is_poisoned => ("WRITE", bits.between("~", "")),
            (Moment::Start | Moment::Fill(_), _) => ("WRITE", bits),
            (_, Term::Reduced(number)) => ("EXPECT", self.loosened(bits, number, stretch, moment)),
            _ => ("EXPECT", bits),
        };
        let ends = [stretch.elements.start, stretch.elements.end].map(Line::number);
        let place = Line::list([Line::plain(subject.buffer(buffer))].into_iter().chain(ends));
        Some(Line::list([place, bits]).checked(verb))
    }

    /// Accepts `got` wherever more than one answer is right.
    fn loosened(&mut self, bits: Line, number: usize, stretch: &Stretch, moment: Moment) -> Line {
        let reduction = &self.subject.flow().recipes.reductions[number];
        let call = &self.subject.program.calls[reduction.call];
        if call.edges {
            let mask = u64::MAX >> (65 - 8 * call.datatype.bytes());
            let fraction = (1 << (call.datatype.precision().unwrap_or(1) - 1)) - 1;
            let largest = mask - if call.datatype == Datatype::E4M3 { 1 } else { fraction };
            return bits.between(&format!("any_nan({mask:#x}, {largest:#x}, got, "), ")");
        }
        let rounding = Rounding::of(call, terms_of(reduction)).filter(|it| it.units > 0);
        let Some(Rounding { units, .. }) = rounding else { return bits };
        let bits = bits.between(&format!("within({units}, got, "), ")");
        if call.collective != Collective::AllReduce {
            return bits;
        }
        let agreement = (moment, stretch.clone());
        let slot = self.agreements.iter().position(|it| *it == agreement).unwrap_or_else(|| {
            self.agreements.push(agreement);
            self.agreements.len() - 1
        });
        Line::call("agreed", [Line::new("&digests[@][r]", [slot as i64]), bits])
    }
}
