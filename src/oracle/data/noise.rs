//! Data that no reduction consumes.

use std::num::Wrapping;

use super::lane::{self, Giver, Lane, Recipe, Run};

#[derive(Clone, Copy)]
struct Noise;

impl Recipe for Noise {
    #[inline(always)]
    fn input<L: Lane>(self, hash: L, _: Giver) -> L {
        hash
    }

    #[inline(always)]
    fn result<L: Lane>(self, hash: L) -> L {
        hash
    }
}

/// Random bytes, made four at a time whatever the element type.
pub fn noise(key: u64, start: u64, flip: u64, out: &mut [u8]) {
    let words = |start: u64, out: &mut [u8]| {
        let run = Run { key, first: start / 4, width: 4, giver: None, flip };
        lane::spans::<_, Wrapping<u32>, 4>(Noise, run, out);
    };
    let part_of_word = |start: u64, out: &mut [u8]| {
        if !out.is_empty() {
            let mut word = [0; 4];
            words(start, &mut word);
            out.copy_from_slice(&word[(start % 4) as usize..][..out.len()]);
        }
    };
    let (head, rest) = out.split_at_mut(out.len().min((start.wrapping_neg() % 4) as usize));
    let (body, tail) = rest.split_at_mut(rest.len() / 4 * 4);
    let body_start = start + head.len() as u64;
    part_of_word(start, head);
    words(body_start, body);
    part_of_word(body_start + body.len() as u64, tail);
}
