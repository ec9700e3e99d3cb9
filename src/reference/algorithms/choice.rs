//! What `NCCL_ALGO` and `NCCL_PROTO` allow. Both have NCCL's syntax: `ring,tree;allreduce:^tree`.

use super::{ALGORITHMS, Algorithm};
use crate::model::{
    ALGORITHM_VARIABLE, Collective, Named, NativeAlgorithm, PROTOCOL_VARIABLE, Protocol, fold,
    unknown_word,
};
use crate::reference::error::{Error, Result};

#[derive(Clone, Copy)]
pub struct Choice([Option<(&'static Algorithm, Protocol)>; Collective::ALL.len()]);

/// One part of a variable, between semicolons.
struct Rule {
    collective: Option<Collective>,
    excludes: bool,
    names: Vec<String>,
}

impl Rule {
    fn allows(&self, name: &str) -> bool {
        self.names.contains(&fold(name)) != self.excludes
    }
}

fn rules(variable: &str, text: &str, valid: &[&str]) -> Result<Vec<Rule>> {
    let rule = |part: &str| {
        let (collective, list) = match part.split_once(':') {
            Some((prefix, list)) => (Some(Collective::from_name(prefix)?), list),
            None => (None, part),
        };
        let name = |name: &str| match valid.iter().any(|valid| fold(valid) == fold(name)) {
            true => Ok(fold(name)),
            false => Err(unknown_word("name", name, None, valid)),
        };
        let names = list.trim_start_matches('^').split(',').map(name);
        Ok(Rule {
            collective,
            excludes: list.starts_with('^'),
            names: names.collect::<std::result::Result<_, _>>()?,
        })
    };
    let rules = text.split(';').filter(|part| !part.is_empty()).map(rule);
    rules
        .map(|rule| rule.map_err(|cause: String| Error::usage(format!("{variable}: {cause}"))))
        .collect()
}

fn rule_for(rules: &[Rule], collective: Collective) -> Option<&Rule> {
    rules.iter().rfind(|rule| rule.collective.is_none_or(|own| own == collective))
}

impl Choice {
    /// From the values of the two variables, which are empty if unset.
    pub fn new(algorithms: &str, protocols: &str) -> Result<Self> {
        let mut names: Vec<_> = ALGORITHMS.iter().map(|algorithm| algorithm.name).collect();
        names.extend(NativeAlgorithm::ALL.iter().map(|algorithm| algorithm.name()));
        names.sort();
        names.dedup();
        let algorithms = rules(ALGORITHM_VARIABLE, algorithms, &names)?;
        let names: Vec<_> = Protocol::ALL.iter().map(|protocol| protocol.name()).collect();
        let protocols = rules(PROTOCOL_VARIABLE, protocols, &names)?;
        Ok(Self(std::array::from_fn(|index| {
            let collective = Collective::ALL[index];
            let rule = rule_for(&protocols, collective);
            let allowed =
                |protocol: &&Protocol| rule.is_none_or(|rule| rule.allows(protocol.name()));
            algorithm(collective, rule_for(&algorithms, collective))
                .zip(Protocol::ALL.iter().find(allowed).copied())
        })))
    }

    pub fn of(&self, collective: Collective) -> Result<(&'static Algorithm, Protocol)> {
        self.0[collective as usize].ok_or_else(|| {
            Error::usage(format!("no algorithm/protocol available for function {collective}"))
        })
    }
}

/// A rule for all collectives leaves those at their default that have none of its algorithms,
/// unless no collective has one.
fn algorithm(collective: Collective, rule: Option<&Rule>) -> Option<&'static Algorithm> {
    let mut own = ALGORITHMS.iter().filter(|algorithm| algorithm.collective == collective);
    let Some(rule) = rule else { return own.next() };
    let allowed = |algorithm: &&Algorithm| rule.allows(algorithm.name);
    let is_a_default = rule.collective.is_none() && ALGORITHMS.iter().any(|any| allowed(&any));
    own.clone().find(allowed).or(own.next().filter(|_| is_a_default))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_variables_have_nccls_syntax() {
        let name = |text, collective| {
            Choice::new(text, "").unwrap().of(collective).ok().map(|(algorithm, _)| algorithm.name)
        };
        assert_eq!(name("", Collective::AllReduce), Some("direct"));
        assert_eq!(name("Ring;allreduce:Tree", Collective::AllReduce), Some("tree"));
        assert_eq!(name("Ring;allreduce:Tree", Collective::Reduce), Some("ring"));
        assert_eq!(name("^direct,NVLS", Collective::AllGather), Some("ring"));
        assert_eq!(name("tree", Collective::AllGather), Some("direct"));
        assert_eq!(name("allgather:tree", Collective::AllGather), None);
        assert_eq!(name("NVLS", Collective::AllReduce), None);
        assert_eq!(
            Choice::new("", "^simple").unwrap().of(Collective::Reduce).unwrap().1,
            Protocol::Ll
        );
        assert!(Choice::new("rign", "").is_err_and(|error| error.message.contains("valid: bruck")));
    }
}
