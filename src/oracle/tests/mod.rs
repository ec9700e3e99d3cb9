//! The oracle against naive implementations that share no arithmetic with it.

mod collectives;
mod diagnoses;
mod edges;
mod formats;
mod naive;
mod programs;
mod rank;
mod reductions;
mod world;

use std::sync::Arc;

use self::naive::{Averaging, Kind};
use self::rank::{Arguments, Piece, Rank};
use self::world::World;
use super::format::load;
use super::{Findings, Image, Scene, host_scalar};
use crate::model::*;
use crate::program::{Exchange, Outline, OutlinedCall, OutlinedGroup, Scope, Split};

fn call(collective: Collective, datatype: Datatype, op: Op, count: u64) -> Call {
    Call { datatype, op, count, ..Call::new(collective) }
}

fn scene(key: u64) -> Scene {
    Scene { key, repetition: 0, fp8: Fp8Encoding::Ocp }
}

fn single(call: &Call, ranks: u32) -> Arc<Program> {
    Outline::single(call.clone()).lower(ranks).into()
}

fn group_of(calls: Vec<impl Into<OutlinedCall>>) -> Outline {
    let calls = calls.into_iter().map(Into::into).collect();
    Outline::of(vec![OutlinedGroup { calls, graph: false }])
}

struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = derive_key(self.0, 1);
        (self.0 % limit as u64) as usize
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}
