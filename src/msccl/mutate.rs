//! Seeded changes to an algorithm, to try the checker against real execution.

use super::algorithm::*;
use super::read;
use super::write::Xml;
use crate::model::{Named, derive_key};

/// One to three changes. The result is readable and differs from `xml`; it may still be sound.
pub fn mutate(xml: &str, key: u64) -> String {
    let original = read("the algorithm to mutate", xml.as_bytes()).unwrap();
    let mut dice = Dice(key);
    loop {
        let mut algorithm = original.clone();
        for _ in 0..dice.pick(&[1, 1, 1, 2, 2, 3]) {
            match dice.below(10) {
                0 | 1 => change_algorithm(&mut algorithm, &mut dice),
                2..=4 => change_block(&mut algorithm, &mut dice),
                _ => change_step(&mut algorithm, &mut dice),
            }
        }
        let mutant = Xml(&algorithm).to_string();
        if mutant != xml && read("the mutant", mutant.as_bytes()).is_ok() {
            return mutant;
        }
    }
}

struct Dice(u64);

impl Dice {
    fn below(&mut self, end: usize) -> usize {
        self.0 = derive_key(self.0, 0);
        (self.0 % end.max(1) as u64) as usize
    }

    fn pick<T: Copy>(&mut self, values: &[T]) -> T {
        values[self.below(values.len())]
    }

    fn one_of<'a, T>(&mut self, values: &'a mut [T]) -> Option<&'a mut T> {
        values.get_mut(self.below(values.len()))
    }
}

/// The same change on every rank, as a mistake in a generator would make it.
fn change_algorithm(algorithm: &mut Algorithm, dice: &mut Dice) {
    let (change, factor, position) = (dice.below(6), dice.pick(&[2, 3, 9]), dice.below(64));
    match change {
        0 => {
            (algorithm.in_place, algorithm.out_of_place) =
                (!algorithm.in_place, Some(algorithm.in_place))
        }
        1 => algorithm.protocol = dice.pick(Protocol::ALL),
        2 => algorithm.channels += 1,
        3 => algorithm.chunks_per_loop *= factor,
        _ => {}
    }
    for gpu in &mut algorithm.gpus {
        if change == 3 {
            for chunks in [&mut gpu.input_chunks, &mut gpu.output_chunks, &mut gpu.scratch_chunks] {
                *chunks *= factor;
            }
        }
        for block in gpu.blocks.iter_mut().filter(|block| !block.steps.is_empty()) {
            let (first, length) = (position % block.steps.len(), block.steps.len());
            match change {
                2 => block.channel += 1,
                3 => block.steps.iter_mut().for_each(|step| cut_finer(step, factor)),
                4 => block.steps.swap(first, (first + 1) % length),
                5 => block.steps[first].dependence = None,
                _ => {}
            }
        }
    }
}

fn cut_finer(step: &mut Step, factor: u32) {
    step.count *= factor;
    for location in [&mut step.source, &mut step.destination] {
        location.offset = (location.offset * factor as i32).max(-1);
    }
}

fn change_block(algorithm: &mut Algorithm, dice: &mut Dice) {
    let peer = (dice.below(algorithm.ranks as usize + 1) as u32).checked_sub(1);
    let Some(gpu) = dice.one_of(&mut algorithm.gpus) else { return };
    let awaited =
        Dependence { block: dice.below(gpu.blocks.len()) as u32, step: dice.below(4) as i32 };
    let Some(block) = dice.one_of(&mut gpu.blocks).filter(|block| !block.steps.is_empty()) else {
        return;
    };
    let (index, length) = (dice.below(block.steps.len()), block.steps.len());
    let step = block.steps[index];
    match dice.below(9) {
        0 => block.send = peer,
        1 => block.recv = peer,
        2 => block.channel ^= 1,
        3 => block.steps.swap(index, (index + 1) % length),
        4 => block.steps.swap(index, dice.below(length)),
        5 => drop(block.steps.remove(index)),
        6 => block.steps.insert(index, step),
        7 => {
            let dependence = dice.pick(&[None, Some(awaited)]);
            block.steps.insert(index, Step { kind: StepKind::Nop, dependence, ..step });
        }
        _ => {
            let source = dice.pick(&[step.source, step.destination]);
            block
                .steps
                .insert(dice.below(length + 1), Step { kind: StepKind::Copy, source, ..step });
        }
    }
}

fn change_step(algorithm: &mut Algorithm, dice: &mut Dice) {
    let Some(gpu) = dice.one_of(&mut algorithm.gpus) else { return };
    let awaited =
        Dependence { block: dice.below(gpu.blocks.len()) as u32, step: dice.below(4) as i32 };
    let Some(step) = dice.one_of(&mut gpu.blocks).and_then(|block| dice.one_of(&mut block.steps))
    else {
        return;
    };
    let shift = dice.pick(&[-1, 1]);
    let location = if dice.below(2) == 0 { &mut step.source } else { &mut step.destination };
    match dice.below(9) {
        0 => location.offset += shift,
        1 => location.offset = dice.below(algorithm.chunks_per_loop as usize) as i32,
        2 => location.buffer = dice.pick(Buffer::ALL),
        3 => step.count = step.count.saturating_add_signed(shift),
        4 => step.kind = dice.pick(StepKind::ALL),
        5 => step.dependence = None,
        6 => step.dependence = Some(awaited),
        7 => step.dependence = step.dependence.map(|on| Dependence { step: on.step + shift, ..on }),
        _ => step.publishes = !step.publishes,
    }
}
