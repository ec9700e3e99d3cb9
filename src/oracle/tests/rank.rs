//! One rank's memory, what the oracle expects of it, and what a library would be given.

use super::*;
use crate::oracle::image::Verdict;
use crate::oracle::{Data, Timeline};
use crate::program::{Flow, Side};

pub struct Rank {
    pub index: u32,
    pub start: Image,
    /// After the last step.
    pub image: Image,
    pub arena: Vec<u8>,
    timeline: Timeline,
}

/// Pointers are offsets into the arena, and ranks count within the team.
#[derive(Debug, PartialEq)]
pub struct Arguments {
    /// Ranks of the case.
    pub team: Arc<[u32]>,
    pub rank: u32,
    pub root: u32,
    pub input: Option<u64>,
    pub output: Option<u64>,
    pub bias: Option<u64>,
    pub scalar: Option<u64>,
    pub sends: Vec<Piece>,
    pub receives: Vec<Piece>,
}

#[derive(Debug, PartialEq)]
pub struct Piece {
    pub peer: u32,
    pub offset: u64,
    pub count: u64,
}

impl Rank {
    /// Without memory.
    pub fn bare(program: &Arc<Program>, index: u32, ranks: u32, scene: Scene) -> Self {
        let flow = Flow::of_rank(program, ranks, index, scene.key).unwrap();
        let timeline = Timeline::new(program, &flow, index);
        let data = Arc::new(Data::new(program.clone(), flow.into(), scene));
        let [start, image] = [&timeline.start, &timeline.end].map(|it| Image::new(&data, it));
        Self { index, start, image, arena: Vec::new(), timeline }
    }

    pub fn new(program: &Arc<Program>, index: u32, ranks: u32, scene: Scene) -> Self {
        let mut rank = Self::bare(program, index, ranks, scene);
        rank.arena = vec![0; rank.start.bytes().end as usize];
        rank.start.fill(0, &mut rank.arena);
        rank
    }

    pub fn offset_of(&self, view: View) -> u64 {
        self.image.data.flow.arena.slots[view.buffer].offset_of(view.offset)
    }

    /// `None` if the rank does not make the call.
    pub fn part_in(&self, call: usize) -> Option<Arguments> {
        let data = &self.image.data;
        let call = &data.program.calls[call];
        let (team, rank) = data.flow.teams.place_in(call, self.index)?;
        let exchange = Exchange::new(call, team.len() as u32, data.scene.key);
        let pointer = |view: Option<View>, side: Side| {
            let view = view.filter(|_| side.is_used || !call.null_unused)?;
            Some(self.offset_of(View { offset: view.offset + side.start, ..view }))
        };
        let [given, taken] = exchange.sides(rank);
        let piece = |peer, offset, count| Piece { peer, offset, count };
        let sends = exchange.sends(rank).map(|(to, it)| piece(to, it.read_at, it.count));
        let receives = exchange.receives(rank).map(|(by, it)| piece(by, it.written_at, it.count));
        Some(Arguments {
            team: team.clone(),
            rank,
            root: exchange.root(),
            input: pointer(call.input, given),
            output: pointer(call.output, taken),
            bias: call.bias.map(|view| self.offset_of(view)),
            scalar: call.scalar.map(|view| self.offset_of(view)),
            sends: sends.collect(),
            receives: receives.collect(),
        })
    }

    pub fn arguments(&self, call: usize) -> Arguments {
        self.part_in(call).unwrap()
    }

    /// What PreMulSum would multiply by now.
    pub fn scalar(&self, index: usize) -> Option<u64> {
        let (data, own) = (&self.image.data, self.arguments(index));
        let call = &data.program.calls[index];
        match call.op {
            Op::PreMulHost => Some(u64::from_le_bytes(host_scalar(call, own.rank, data.scene))),
            Op::PreMulDevice => self.read(own.scalar, call.datatype.bytes() as usize, 0, 1).pop(),
            _ => None,
        }
    }

    pub fn read(&self, offset: Option<u64>, width: usize, first: u64, count: u64) -> Vec<u64> {
        let bytes = &self.arena[offset.unwrap() as usize + first as usize * width..];
        bytes.chunks(width).take(count as usize).map(load).collect()
    }

    pub fn write(&mut self, offset: Option<u64>, width: usize, first: u64, values: &[u64]) {
        let bytes = &mut self.arena[offset.unwrap() as usize + first as usize * width..];
        for (slot, value) in bytes.chunks_mut(width).zip(values) {
            slot.copy_from_slice(&value.to_le_bytes()[..width]);
        }
    }

    /// A fill that is made before the first step has nothing left to do.
    pub fn fill(&mut self, step: usize) {
        let Some(sheet) = self.timeline.at(step) else { return };
        let image = Image::new(&self.image.data, sheet);
        let bytes = image.bytes();
        image.fill(bytes.start, &mut self.arena[bytes.start as usize..bytes.end as usize]);
    }

    pub fn check(&self, step: usize) -> Vec<WrongData> {
        let image = Image::new(&self.image.data, self.timeline.at(step).unwrap());
        image.verdict(self.findings_of(&image), None).wrong
    }

    fn findings_of(&self, image: &Image) -> Findings {
        let (bytes, mut findings) = (image.bytes(), Findings::default());
        let held = &self.arena[bytes.start as usize..bytes.end as usize];
        image.check(bytes.start, held, &mut findings);
        findings
    }

    pub fn findings(&self) -> Findings {
        self.findings_of(&self.image)
    }

    pub fn verdict(&self) -> Verdict {
        self.image.verdict(self.findings(), None)
    }
}
