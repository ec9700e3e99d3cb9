//! What `NCCL_ALGO` and `NCCL_PROTO` allow. Both have NCCL's syntax: `ring,tree;allreduce:^tree`.

use super::{ALGORITHMS, Algorithm};
use crate::model::{
    ALGORITHM_VARIABLE, Collective, Named, NativeAlgorithm, PROTOCOL_VARIABLE, Protocol, Rule,
    fold, unknown_word,
};
use crate::reference::error::{Error, Result};

#[derive(Clone, Copy)]
pub struct Choice([Option<(&'static Algorithm, Protocol)>; Collective::ALL.len()]);

fn rules(variable: &str, text: &str, valid: &[&str]) -> Result<Vec<Rule>> {
    let refusal = |cause: String| Error::usage(format!("{variable}: {cause}"));
    let rules = Rule::all_in(text).map_err(refusal)?;
    let mut names = rules.iter().flat_map(|rule| &rule.names);
    match names.find(|name| !valid.iter().any(|valid| fold(valid) == **name)) {
        Some(name) => Err(refusal(unknown_word("name", name, None, valid))),
        None => Ok(rules),
    }
}

impl Choice {
    /// From the values of the two variables, which are empty if unset.
    pub fn new(algorithms: &str, protocols: &str) -> Result<Self> {
        let mut names: Vec<_> = ALGORITHMS.iter().map(|algorithm| algorithm.name).collect();
        names.extend(NativeAlgorithm::ALL.iter().map(|algorithm| algorithm.name()));
        names.push("msccl");
        names.sort();
        names.dedup();
        let algorithms = rules(ALGORITHM_VARIABLE, algorithms, &names)?;
        let names: Vec<_> = Protocol::ALL.iter().map(|protocol| protocol.name()).collect();
        let protocols = rules(PROTOCOL_VARIABLE, protocols, &names)?;
        Ok(Self(std::array::from_fn(|index| {
            let collective = Collective::ALL[index];
            let rule = Rule::find(&protocols, collective);
            let allowed =
                |protocol: &&Protocol| rule.is_none_or(|rule| rule.allows(protocol.name()));
            algorithm(collective, Rule::find(&algorithms, collective))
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
