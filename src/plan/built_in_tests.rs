use super::*;

#[test]
fn every_built_in_suite_plans() {
    for name in crate::suite::BUILT_IN {
        let plan = Plan::new(crate::suite::load(name).unwrap(), &Selection::default(), None);
        assert!(plan.unwrap().cases().next().is_some());
    }
}
