//! Symbolic contents of chunks. Equal values have equal bits: a reduction commutes, but its
//! grouping is kept, as rounding depends on it.

use std::collections::HashMap;

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(u32);

/// A chunk of a rank's input, as the call found it.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Contribution {
    pub chunk: u32,
    pub rank: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Term {
    /// Whatever the memory held before the call, or anything made from that.
    Stale,
    Input(Contribution),
    Reduced(Value, Value),
}

#[derive(Default)]
pub struct Values {
    /// Each with how many contributions it holds.
    terms: Vec<(Term, u32)>,
    known: HashMap<Term, Value>,
}

impl Values {
    pub fn intern(&mut self, term: Term) -> Value {
        let size = match term {
            Term::Reduced(left, right) => self.size(left).saturating_add(self.size(right)),
            _ => 1,
        };
        *self.known.entry(term).or_insert_with(|| {
            self.terms.push((term, size));
            Value(self.terms.len() as u32 - 1)
        })
    }

    pub fn reduce(&mut self, left: Value, right: Value) -> Value {
        let is_stale = [left, right].iter().any(|&value| self.term(value) == Term::Stale);
        self.intern(if is_stale {
            Term::Stale
        } else {
            Term::Reduced(left.min(right), left.max(right))
        })
    }

    pub fn term(&self, value: Value) -> Term {
        self.terms[value.0 as usize].0
    }

    fn size(&self, value: Value) -> u32 {
        self.terms[value.0 as usize].1
    }

    /// Sorted, with repeats. `None` if there are more than `limit`.
    pub fn contributions(&self, term: Term, limit: u32) -> Option<Vec<Contribution>> {
        if matches!(term, Term::Reduced(a, b) if self.size(a).saturating_add(self.size(b)) > limit)
        {
            return None;
        }
        let (mut found, mut pending) = (Vec::new(), vec![term]);
        while let Some(term) = pending.pop() {
            match term {
                Term::Stale => {}
                Term::Input(contribution) => found.push(contribution),
                Term::Reduced(left, right) => pending.extend([self.term(left), self.term(right)]),
            }
        }
        found.sort_unstable();
        Some(found)
    }
}
