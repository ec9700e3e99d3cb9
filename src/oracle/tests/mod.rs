//! The oracle against naive implementations that share no arithmetic with it.

mod collectives;
mod diagnoses;
mod formats;
mod naive;
mod reductions;

use self::naive::{Averaging, Kind};
use super::format::load;
use super::image::Verdict;
use super::{Arguments, Findings, Image, Scene};
use crate::model::*;

fn call(collective: Collective, datatype: Datatype, op: Op, count: u64) -> Call {
    Call { datatype, op, count, ..Call::new(collective) }
}

fn scene(rank: u32, ranks: u32, key: u64) -> Scene {
    Scene { rank, ranks, key, repetition: 0, fp8: Fp8Encoding::Ocp }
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

/// One rank's image and its filled memory.
struct Rank {
    image: Image,
    arena: Vec<u8>,
}

impl Rank {
    fn new(program: &Program, scene: Scene) -> Self {
        let image = Image::new(program, scene);
        let mut arena = vec![0; image.bytes() as usize];
        image.fill(0, &mut arena);
        Self { image, arena }
    }

    fn arguments(&self, call: usize) -> &Arguments {
        self.image.arguments(call).unwrap()
    }

    fn read(&self, offset: Option<u64>, width: usize, first: u64, count: u64) -> Vec<u64> {
        let bytes = &self.arena[offset.unwrap() as usize + first as usize * width..];
        bytes.chunks(width).take(count as usize).map(load).collect()
    }

    fn write(&mut self, offset: Option<u64>, width: usize, first: u64, values: &[u64]) {
        let bytes = &mut self.arena[offset.unwrap() as usize + first as usize * width..];
        for (slot, value) in bytes.chunks_mut(width).zip(values) {
            slot.copy_from_slice(&value.to_le_bytes()[..width]);
        }
    }

    fn findings(&self) -> Findings {
        let mut findings = Findings::default();
        self.image.check(0, &self.arena, &mut findings);
        findings
    }

    fn verdict(&self) -> Verdict {
        self.image.verdict(self.findings(), None)
    }
}

/// Every rank of a program.
struct World {
    program: Program,
    fp8: Fp8Encoding,
    ranks: Vec<Rank>,
}

impl World {
    fn new(program: Program, scene: Scene) -> Self {
        let ranks = (0..scene.ranks).map(|rank| Rank::new(&program, Scene { rank, ..scene }));
        Self { ranks: ranks.collect(), program, fp8: scene.fp8 }
    }

    fn of(call: &Call, ranks: u32, key: u64) -> Self {
        Self::new(Program::single(call.clone()), scene(0, ranks, key))
    }

    /// Does what a correct library would.
    fn run(&mut self) {
        let size = self.ranks.len() as u32;
        for (index, call) in self.program.clone().calls().enumerate() {
            let split = self.program.split.filter(|_| call.scope == Scope::Child);
            let delivered: Vec<_> = (0..size)
                .map(|rank| {
                    let team = split.unwrap_or(Split::Whole).members(rank, size);
                    let team: Vec<_> = team.iter().map(|&it| &self.ranks[it as usize]).collect();
                    let arguments = self.ranks[rank as usize].image.arguments(index)?;
                    Some((arguments.output, self.deliveries(index, call, &team, arguments)))
                })
                .collect();
            for (rank, delivered) in self.ranks.iter_mut().zip(delivered) {
                let Some((output, deliveries)) = delivered else { continue };
                for (first, values) in deliveries {
                    rank.write(output, call.datatype.bytes() as usize, first, &values);
                }
            }
        }
    }

    /// What one rank receives, and at which index of its output.
    fn deliveries(
        &self,
        index: usize,
        call: &Call,
        team: &[&Rank],
        own: &Arguments,
    ) -> Vec<(u64, Vec<u64>)> {
        use Collective::*;
        let (count, width) = (call.count, call.datatype.bytes() as usize);
        let input = |peer: u32, first, count| {
            let peer = team[peer as usize];
            peer.read(peer.arguments(index).input, width, first, count)
        };
        let reduced = |first| {
            let kind = Kind::new(call.datatype, self.fp8);
            let inputs: Vec<_> = (0..own.ranks).map(|peer| input(peer, first, count)).collect();
            let reduce = |element: usize| {
                let terms = team.iter().zip(&inputs).map(|(peer, input)| {
                    kind.premultiply(input[element], peer.arguments(index).scalar)
                });
                kind.reduce(call.op, terms.collect(), own.ranks, Averaging::Before, &mut Random(0))
            };
            vec![(0, (0..count as usize).map(reduce).collect())]
        };
        let blocks = |first| {
            (0..own.ranks)
                .map(|peer| (u64::from(peer) * count, input(peer, first, count)))
                .collect()
        };
        let own_block = u64::from(own.rank) * count;
        let composed = || {
            let receive = |piece: &super::Piece| {
                let sends = &team[piece.peer as usize].arguments(index).sends;
                let sent = sends.iter().find(|sent| sent.peer == own.rank).unwrap();
                assert_eq!(sent.count, piece.count);
                (piece.offset, input(piece.peer, sent.offset, sent.count))
            };
            own.receives.iter().map(receive).collect::<Vec<_>>()
        };
        let direct = match call.collective {
            Reduce | Gather if own.rank != own.root => Vec::new(),
            AllReduce | Barrier | Reduce => reduced(0),
            ReduceScatter => reduced(own_block),
            Broadcast | LegacyBroadcast => vec![(0, input(own.root, 0, count))],
            AllGather | Gather => blocks(0),
            Scatter => vec![(0, input(own.root, own_block, count))],
            AllToAll => blocks(own_block),
            AllToAllV | SendRecv => composed(),
            AllGatherV => {
                own.receives.iter().map(|it| (it.offset, input(it.peer, 0, it.count))).collect()
            }
        };
        if matches!(call.collective, Gather | Scatter | AllToAll) {
            assert_eq!(composed(), direct);
        }
        direct
    }
}
