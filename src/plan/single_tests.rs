//! A program that is printed, whether generated or shrunk, reads back as itself.

use super::{file_case, inline_case};
use crate::model::{Case, Layout, Program};
use crate::program::tests::{generated, renumbered};
use crate::program::{STAGES, suite_file, test_inline, validate};
use crate::suite;

fn assert_reads_back(layout: &Layout, program: &Program, read: Option<(String, Case)>) {
    let line = test_inline(layout, program);
    let Some((_, case)) = read else { panic!("{line}\n{:?}", suite::inline(&line).err()) };
    assert_eq!(test_inline(&case.layout, case.program().unwrap()), line);
    assert_eq!(renumbered(case.program().unwrap()), renumbered(program), "{line}");
}

#[test]
fn generated_programs_read_back_from_a_line_and_from_a_file() {
    for (key, (layout, program)) in (0..).zip(generated(250)) {
        let program = Program { key: (key % 2 == 1).then_some(u64::MAX - key), ..program };
        assert_reads_back(&layout, &program, inline_case(&layout, &program));
        let read = file_case("S", "T", &layout, &program);
        assert_eq!(read.as_ref().map(|it| &it.0), Some(&suite_file("S", "T", &layout, &program)));
        assert_reads_back(&layout, &program, read);
    }
}

#[test]
fn each_valid_candidate_of_the_shrinker_reads_back() {
    let mut valid = [0; STAGES.len()];
    for (number, mut best) in generated(30).enumerate() {
        for (stage, valid) in STAGES.iter().zip(&mut valid) {
            let mut candidates = stage(&best);
            candidates.retain(|(layout, program)| validate(program, layout.ranks).is_ok());
            for (layout, program) in &candidates {
                assert_reads_back(layout, program, inline_case(layout, program));
            }
            *valid += candidates.len();
            // A later stage gets what an earlier one has made, as when a case is shrunk.
            if !candidates.is_empty() {
                best = candidates.swap_remove(number % candidates.len());
            }
        }
    }
    assert!(valid.iter().all(|&candidates| candidates > 20), "{valid:?}");
}
