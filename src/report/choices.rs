//! Which of the library's algorithms and protocols a run has reached.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{Choice, Named, Protocol, counted, fold, set_of};

/// A log that holds more is not to be believed, and must not fill the memory.
const MOST_KEPT: usize = 1000;

#[derive(Default)]
pub struct Coverage {
    /// Those whose log showed a choice.
    cases: u64,
    pub reached: BTreeSet<Choice>,
    pub never_reached: BTreeSet<Choice>,
    offered: Vec<Choice>,
}

impl Coverage {
    pub fn new(offered: &[Choice]) -> Self {
        let never_reached = set_of(offered.iter().cloned());
        Self { never_reached, offered: offered.to_vec(), ..Self::default() }
    }

    pub fn count(&mut self, logged: &BTreeSet<Choice>) {
        self.cases += u64::from(!logged.is_empty());
        for line in logged.iter().take(MOST_KEPT.saturating_sub(self.reached.len())) {
            // A log has its own spellings, and that of an older release names no collective.
            let is_meant = |it: &&Choice| {
                line.collective.is_none_or(|own| it.collective == Some(own))
                    && fold(&it.algorithm) == fold(&line.algorithm)
                    && fold(&it.protocol) == fold(&line.protocol)
            };
            let known = self.offered.iter().find(is_meant).unwrap_or(line);
            self.reached.insert(Choice { collective: line.collective, ..known.clone() });
            self.never_reached.retain(|it| !is_meant(&it));
        }
    }

    /// None if no log showed a choice.
    pub fn lines(&self) -> Vec<String> {
        let cases = counted(self.cases, "case");
        let titles = [format!("reached in the {cases} with a log"), "never reached there".into()];
        let parts = titles.into_iter().zip([&self.reached, &self.never_reached]);
        let told = parts.filter(|(_, choices)| self.cases > 0 && !choices.is_empty());
        told.map(|(title, choices)| format!("{title}: {}", listed(choices))).collect()
    }
}

/// `all_reduce ring, tree (LL); reduce ring`, where a bare name stands for every protocol.
fn listed(choices: &BTreeSet<Choice>) -> String {
    let mut all = BTreeMap::<_, BTreeMap<&str, Vec<&str>>>::new();
    for Choice { collective, algorithm, protocol } in choices {
        all.entry(*collective).or_default().entry(algorithm).or_default().push(protocol);
    }
    let algorithm = |(name, protocols): (&&str, &Vec<&str>)| match protocols.len() {
        count if count == Protocol::ALL.len() => (*name).to_owned(),
        _ => format!("{name} ({})", protocols.join(" ")),
    };
    let collectives = all.iter().map(|(collective, algorithms)| {
        let algorithms = Vec::from_iter(algorithms.iter().map(algorithm)).join(", ");
        format!("{} {algorithms}", collective.map_or("some collective", Named::name))
    });
    Vec::from_iter(collectives).join("; ")
}
