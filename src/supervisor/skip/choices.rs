//! Whether a case ran with the algorithm and the protocol that were chosen for it.

use std::collections::BTreeSet;

use crate::model::{
    Call, Case, Choice, Collective, Flavor, Named, NativeAlgorithm, Program, Rule, Target, Version,
    Work, set_of,
};
use crate::program::Teams;
use crate::supervisor::placement::Placement;

/// It reads a list for each collective.
const FIRST_WITH_PREFIXES: Version = Version(2, 24, 0);
/// Before it, RCCL logs LL128 and runs LL, except on gfx90a.
const FIRST_RCCL_WITH_LL128: Version = Version(2, 23, 0);

/// A line of log for each call would be part of a benchmark's times, and costs a run of small
/// cases over a tenth of its speed.
pub fn are_logged(case: &Case, placement: &Placement) -> bool {
    (placement.has_choice() || placement.has_channel_count) && !matches!(case.work, Work::Timed(..))
}

fn rules(text: &Option<String>) -> Vec<Rule> {
    // What the library cannot read either, it refuses in its own words.
    text.as_deref().and_then(|text| Rule::all_in(text).ok()).unwrap_or_default()
}

/// Fails where the library cannot take the choice, and its log would not show that.
pub fn check(case: &Case, target: &Target, placement: &Placement) -> Result<(), String> {
    let (library, layout) = (&target.library, &case.layout);
    let has_prefix = rules(&placement.algorithms).iter().any(|rule| rule.collective.is_some());
    if has_prefix && library.flavor != Flavor::Reference && library.version < FIRST_WITH_PREFIXES {
        return Err(format!("an algorithm for one collective needs version {FIRST_WITH_PREFIXES}"));
    }
    let is_ll128 = |rule: &Rule| !rule.excludes && rule.names == ["ll128"];
    let is_forced = rules(&placement.protocols).iter().any(is_ll128);
    if is_forced && placement.feigns_hosts() && target.gpus().is_some() {
        return Err(
            "LL128 needs stores of 128 bytes to arrive whole, which sockets do not promise"
                .to_owned(),
        );
    }
    let is_mapped = library.flavor == Flavor::Rccl
        && library.version < FIRST_RCCL_WITH_LL128
        && is_forced
        && placement.crowds.iter().any(|(device, _)| device.properties.architecture != "gfx90a")
        && case.program().is_some_and(|program| !tunable(program, layout.ranks).is_empty());
    if is_mapped {
        return Err("this RCCL may run LL in place of LL128, except on gfx90a".to_owned());
    }
    Ok(())
}

/// The collectives of the program for which a library must pick an algorithm.
fn tunable(program: &Program, ranks: u32) -> BTreeSet<Collective> {
    let teams = Teams::new(program, ranks);
    let has_peers = |call: &&Call| teams.largest(call.comm) > 1 && !call.must_fail();
    let calls = program.calls().filter(|call| call.count > 0).filter(has_peers);
    let carriers = calls.map(|call| call.collective.carrier());
    set_of(carriers.filter(|carrier| NativeAlgorithm::Ring.collectives().contains(carrier)))
}

/// Why the log does not bear the choice out. One call at least must have got it, and no call for
/// which the library has that algorithm may have got another.
pub fn unproven(case: &Case, placement: &Placement, logged: &BTreeSet<Choice>) -> Option<String> {
    let program =
        case.program().filter(|_| placement.has_choice() && are_logged(case, placement))?;
    let (algorithms, protocols) = (rules(&placement.algorithms), rules(&placement.protocols));
    let by_file = |collective: &Collective| {
        case.layout.msccl.as_ref().is_some_and(|file| file.collective == *collective)
    };
    let has_line =
        |collective| logged.iter().any(|line| line.collective.is_none_or(|own| own == collective));
    let mut expected = tunable(program, case.layout.ranks).into_iter().filter(|it| !by_file(it));
    if let Some(silent) = expected.find(|&collective| !has_line(collective)) {
        return Some(format!("the library's log does not show what it ran {silent} with"));
    }
    let collective = |line: &Choice| line.collective.unwrap_or(Collective::AllReduce);
    let allows = |rules: &[Rule], line: &Choice, name: &str| {
        Rule::find(rules, collective(line)).is_none_or(|rule| rule.allows(name))
    };
    let exists = |line: &Choice| {
        let has = |own: &&NativeAlgorithm| own.collectives().contains(&collective(line));
        NativeAlgorithm::ALL.iter().filter(has).any(|own| allows(&algorithms, line, own.name()))
    };
    let is_chosen = |line: &&Choice| allows(&algorithms, line, &line.algorithm);
    let any_is_chosen = logged.iter().any(|line| is_chosen(&line));
    let strays = |line: &&Choice| {
        !allows(&protocols, line, &line.protocol)
            || (!is_chosen(line) && (exists(line) || !any_is_chosen))
    };
    let Choice { collective, algorithm, protocol } = logged.iter().find(strays)?;
    let call = collective.map_or("a call", Named::name);
    Some(format!("the library ran {call} with {algorithm} and {protocol}, not as chosen"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::DeviceStatus;
    use crate::plan::{Plan, Selection};
    use crate::supervisor::placement::tests::{nccl, rccl};
    use crate::supervisor::skip_reason;

    fn case(keys: &str) -> Case {
        let suite = crate::suite::inline(&format!("{{ranks: 2, modes: processes, {keys}}}"));
        let plan = Plan::new(vec![suite.unwrap()], &Selection::default(), None).unwrap();
        plan.cases().next().unwrap()
    }

    fn verdict(keys: &str, lines: &[&str]) -> Option<String> {
        let case = case(keys);
        let placement = Placement::for_case(&case, &rccl(Version(2, 27, 7), 2)).unwrap();
        let logged = lines.iter().map(|line| Choice::from_log(line).unwrap()).collect();
        unproven(&case, &placement, &logged)
    }

    const RING: &str = "AllReduce: 4096 Bytes -> Algo RING proto LL channel{Lo..Hi}={0..0}";
    const TREE: &str = "AllReduce: 4096 Bytes -> Algo TREE proto SIMPLE channel{Lo..Hi}={0..0}";
    const BROADCAST: &str = "Broadcast: 4096 Bytes -> Algo RING proto SIMPLE";

    #[test]
    fn only_the_log_proves_a_choice() {
        let tree = "collective: all_reduce, env: {NCCL_ALGO: Tree}";
        assert_eq!(verdict(tree, &[TREE]), None);
        assert_eq!(verdict(tree, &["4096 Bytes -> Algo 0 proto 2 time 7.5"]), None);
        assert!(verdict(tree, &[]).unwrap().contains("does not show"));
        assert!(verdict(tree, &[TREE, RING]).unwrap().contains("all_reduce with RING and LL"));
        assert!(verdict("collective: all_reduce, env: {NCCL_PROTO: ^LL}", &[RING]).is_some());
        assert_eq!(verdict("collective: send_recv, env: {NCCL_ALGO: Tree}", &[]), None);
    }

    #[test]
    fn a_collective_that_lacks_the_algorithm_proves_nothing_and_spoils_nothing() {
        assert!(verdict("collective: broadcast, env: {NCCL_ALGO: Tree}", &[BROADCAST]).is_some());
        let both = "calls: [broadcast, all_reduce], env: {NCCL_ALGO: Tree}";
        assert_eq!(verdict(both, &[BROADCAST, TREE]), None);
    }

    #[test]
    fn an_older_library_gets_only_choices_that_it_can_take() {
        let prefixed = case("collective: all_reduce, env: {NCCL_ALGO: 'allreduce:tree'}");
        let runs = |version| skip_reason(&prefixed, &nccl(version, &[DeviceStatus::Compatible]));
        assert!(runs(Version(2, 21, 5)).is_some() && runs(Version(2, 24, 3)).is_none());

        let ll128 = case("collective: all_reduce, env: {NCCL_PROTO: LL128}");
        let runs = |version| skip_reason(&ll128, &rccl(version, 2));
        assert!(runs(Version(2, 21, 5)).is_some() && runs(Version(2, 27, 7)).is_none());
    }
}
