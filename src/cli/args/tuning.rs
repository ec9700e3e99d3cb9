//! `--algo` and `--proto`, and the algorithms that they can choose.

use std::collections::{BTreeMap, BTreeSet};

use clap::Args;

use crate::model::{
    Choice, Collective, Flavor, Named, NativeAlgorithm, Protocol, fold, nearest, set_of,
    unknown_word,
};
use crate::plan::Tuning;
use crate::{config, reference};

const EVERY: &str = "all";

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Algorithms")]
pub struct TuningArguments {
    /// The default algorithm, or one collective's; several names, or `all`, are swept
    #[arg(long = "algo", value_name = "[COLLECTIVE=]NAME|all")]
    algorithms: Vec<String>,
    /// Any of Simple, LL and LL128, or `all`
    #[arg(long = "proto", value_name = "LIST")]
    protocols: Vec<String>,
}

pub struct Algorithm {
    pub collective: Collective,
    pub name: &'static str,
    pub summary: &'static str,
}

pub fn algorithms_of(flavor: Flavor) -> Vec<Algorithm> {
    if flavor == Flavor::Reference {
        let entries = reference::ALGORITHMS.iter();
        return entries
            .map(|own| Algorithm {
                collective: own.collective,
                name: own.name,
                summary: own.summary,
            })
            .collect();
    }
    let entries = NativeAlgorithm::ALL.iter().flat_map(|&algorithm| {
        let (name, summary) = (algorithm.name(), algorithm.summary());
        algorithm.collectives().iter().map(move |&collective| Algorithm {
            collective,
            name,
            summary,
        })
    });
    let mut entries: Vec<_> = entries.collect();
    entries.sort_by_key(|entry| entry.collective);
    entries
}

/// Each algorithm with each protocol that it has.
pub fn choices_of(flavor: Flavor) -> Vec<Choice> {
    let with_protocols = |Algorithm { collective, name, .. }| {
        let native = NativeAlgorithm::named(name).filter(|_| flavor != Flavor::Reference);
        native.map_or(Protocol::ALL, NativeAlgorithm::protocols).iter().map(move |protocol| {
            Choice {
                collective: Some(collective),
                algorithm: name.to_owned(),
                protocol: protocol.name().to_owned(),
            }
        })
    };
    algorithms_of(flavor).into_iter().flat_map(with_protocols).collect()
}

/// The names that `text` stands for, among those of one collective or of all.
fn names(
    table: &[Algorithm],
    only: Option<Collective>,
    text: &str,
) -> Result<Vec<&'static str>, String> {
    let entries = table.iter().filter(|entry| only.is_none_or(|only| only == entry.collective));
    let mut valid = Vec::from_iter(set_of(entries.map(|entry| entry.name)));
    let kind = only.map_or("algorithm".to_owned(), |collective| format!("{collective} algorithm"));
    if valid.is_empty() {
        return Err(format!("the library has no {kind} to choose"));
    }
    if fold(text) == EVERY {
        return Ok(valid);
    }
    let found = valid.iter().find(|name| fold(name) == fold(text)).map(|&name| vec![name]);
    valid.push(EVERY);
    found.ok_or_else(|| unknown_word(&kind, text, nearest(text, valid.iter().copied()), &valid))
}

fn items(lists: &[String]) -> Result<Vec<&str>, String> {
    Ok(lists.iter().map(|list| config::items(list)).collect::<Result<Vec<_>, _>>()?.concat())
}

impl TuningArguments {
    pub fn resolve(&self, flavor: Flavor) -> Result<Tuning, String> {
        let mut tuning =
            self.algorithms(&algorithms_of(flavor)).map_err(|cause| format!("--algo: {cause}"))?;
        for text in items(&self.protocols).map_err(|cause| format!("--proto: {cause}"))? {
            let protocols = match fold(text) == EVERY {
                true => Protocol::ALL.to_vec(),
                false => {
                    vec![Protocol::from_name(text).map_err(|cause| format!("--proto: {cause}"))?]
                }
            };
            tuning.protocols.extend(protocols.iter().map(ToString::to_string));
        }
        Ok(tuning)
    }

    fn algorithms(&self, table: &[Algorithm]) -> Result<Tuning, String> {
        let mut chosen = BTreeMap::<Option<Collective>, BTreeSet<&str>>::new();
        for text in items(&self.algorithms)? {
            let (only, name) = match text.split_once('=') {
                Some((collective, name)) => {
                    (Some(Collective::from_name(collective)?.carrier()), name)
                }
                None => (None, text),
            };
            chosen.entry(only).or_default().extend(names(table, only, name)?);
        }
        // The collectives with several names are swept side by side, not as a product.
        let rounds = chosen.values().map(BTreeSet::len).max().unwrap_or(0);
        let mut tuning = Tuning::default();
        for round in 0..rounds {
            let (mut parts, mut reach) = (Vec::new(), BTreeSet::new());
            for (only, names) in &chosen {
                let name =
                    names.iter().nth(round.min(names.len() - 1)).copied().unwrap_or_default();
                parts.push(
                    only.map_or(name.to_owned(), |only| format!("{}:{name}", fold(only.name()))),
                );
                let with_name = table.iter().filter(|entry| entry.name == name);
                let reached = with_name.map(|entry| entry.collective);
                reach.extend(reached.filter(|&reached| only.is_none_or(|only| only == reached)));
            }
            tuning.algorithms.push(parts.join(";"));
            tuning.reach.extend((rounds > 1).then(|| (parts.join(";"), reach)));
        }
        Ok(tuning)
    }
}
