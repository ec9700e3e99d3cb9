//! Machines on which nobody may be accused.

use super::synthetic::{Synthetic, has_note, named, on};
use crate::health::{Baseline, Hardware};

#[test]
fn a_sound_machine_of_any_shape_has_no_suspect_however_loaded() {
    for seed in 0..288 {
        let mut machine = Synthetic::new(1 + seed % 3, 1 + seed / 3 % 8, seed.into());
        machine.load = [0.0, 0.1, 0.2][seed as usize / 24 % 3];
        assert_eq!(machine.named(), [], "seed {seed}");
    }
}

#[test]
fn links_that_are_unequal_by_design_are_no_suspects() {
    let designs: [fn(u32, u32) -> f32; 4] = [
        |a, b| if a / 4 == b / 4 { 1.0 } else { 5.0 },
        |a, b| if a / 2 == b / 2 { 1.0 } else { 8.0 },
        |a, b| [1.0, 1.0, 4.0, 4.0, 9.0, 9.0, 9.0, 9.0][(a ^ b) as usize % 8],
        |a, b| if matches!((a + 8 - b) % 8, 0 | 1 | 7) { 1.0 } else { 2.0 },
    ];
    for seed in 0..100 {
        let (mut machine, design) = (Synthetic::new(1, 8, seed), designs[seed as usize % 4]);
        machine.factor = Box::new(move |(from, to)| design(from, to));
        machine.load = 0.02;
        let outcome = machine.examine(None);
        assert!(has_note(&outcome, "taken for the design"), "seed {seed}");
        assert_eq!(named(outcome), [], "seed {seed}");
    }
}

#[test]
fn what_does_not_come_back_on_fresh_workers_is_no_suspect() {
    let mut machine = Synthetic::new(1, 8, 1);
    machine.unlucky = Some((2, 5));
    assert_eq!(machine.named(), []);
}

#[test]
fn a_link_that_is_slow_only_beside_others_is_no_suspect() {
    let mut machine = Synthetic::new(1, 8, 1);
    machine.factor = on(|from, to| (from, to) == (2, 5), 3.0, 1.0);
    machine.factor_alone = Some(Box::new(|_| 1.0));
    assert_eq!(machine.named(), []);
}

#[test]
fn ranks_on_one_gpu_are_not_compared_and_the_notes_say_so() {
    let mut machine = Synthetic::new(1, 4, 1);
    machine.roster.hardware = Hardware::SharedGpus;
    machine.factor = on(|from, _| from == 1, 50.0, 1.0);
    let roster = machine.roster.clone();
    let outcome = machine.examine(None);
    assert!(has_note(&outcome, "no times were compared"));
    assert!(Baseline::new(&outcome.timings, &roster).is_err());
    assert_eq!(named(outcome), []);
}

#[test]
fn wrong_data_everywhere_is_pinned_on_nobody() {
    for (hosts, of_messages) in [(1, 0.0), (1, 0.1), (2, 0.1)] {
        let mut machine = Synthetic::new(hosts, 8 / hosts, 1);
        machine.spoils = Box::new(move |_| of_messages);
        machine.spoils_collectives = (0.1, (0..8).collect());
        let outcome = machine.examine(None);
        assert!(has_note(&outcome, "cannot be pinned"));
        assert_eq!(named(outcome), []);
    }
}

#[test]
fn a_cpu_so_busy_that_most_visits_are_slow_has_no_suspect() {
    for seed in 0..60 {
        let mut machine = Synthetic::new(1, 8, seed);
        (machine.roster.hardware, machine.load) = (Hardware::Cpu, 0.7);
        assert_eq!(machine.named(), [], "seed {seed}");
    }
}
