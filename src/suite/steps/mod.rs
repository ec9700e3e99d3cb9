//! A test that is written as `steps`. Its text is read once for each rank count and each
//! combination of its axes, which give the defaults of its buffers and calls.

mod builder;
mod calls;
mod makings;
mod other_steps;
pub(super) mod schema;
mod words;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use self::builder::Builder;
use super::tree::{Node, Problem, Source};
use super::{Chosen, Setting, SuiteError};
use crate::model::{Program, counted};
use crate::program::validate;

pub struct StepsText {
    pub buffers: Option<Node>,
    pub setup: Option<Node>,
    pub steps: Node,
    pub key: Option<u64>,
    pub own_windows: bool,
    pub returns_at_once: bool,
    pub latency_limit: Option<Duration>,
}

pub struct Steps {
    source: Arc<Source>,
    text: StepsText,
    /// The values of each axis that has an effect.
    axes: Vec<Vec<Setting>>,
}

impl Steps {
    /// Finds the mistakes that do not depend on the rank count.
    pub(super) fn new(
        source: Arc<Source>,
        text: StepsText,
        mut axes: Vec<Vec<Setting>>,
    ) -> Result<Self, Problem> {
        let first = axes.iter().map(|values| values[0]).collect();
        let used = Builder::read(&text, &first, 1)?.used_axes;
        axes.retain(|values| used.contains(&values[0].key()));
        Ok(Self { source, text, axes })
    }

    pub fn combinations(&self) -> usize {
        self.axes.iter().fold(1, |count, values| count.saturating_mul(values.len()))
    }

    /// The first axis changes least often.
    pub fn combination(&self, mut number: usize) -> Chosen {
        let pick = |values: &Vec<Setting>| {
            let value = values[number % values.len()];
            number /= values.len();
            value
        };
        self.axes.iter().rev().map(pick).collect()
    }

    /// A program that the validator has accepted.
    pub fn program(&self, chosen: &Chosen, ranks: u32) -> Result<Program, SuiteError> {
        let built = Builder::read(&self.text, chosen, ranks)
            .map_err(|problem| self.source.error(problem))?;
        let Err(flaw) = validate(&built.program, ranks) else { return Ok(built.program) };
        let values = chosen.iter().filter(|_| self.combinations() > 1);
        let values: String =
            values.map(|value| format!(", {} {value}", value.key().singular())).collect();
        let message = format!("{} (at {}{values})", flaw.reason, counted(ranks.into(), "rank"));
        Err(self
            .source
            .error(Problem { at: built.node_of(flaw.at).unwrap_or(self.text.steps.at), message }))
    }
}

impl fmt::Debug for Steps {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "steps of {}", self.source.origin)
    }
}
