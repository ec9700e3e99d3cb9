//! The buffers of a call, in chunks, and how they overlap in place.

use super::program::Program;
use super::report::{Kind, Place, Report};
use crate::model::Collective::{self, *};
use crate::model::counted;
use crate::msccl::{Algorithm, Buffer, Location, StepKind};

#[derive(Clone, Copy)]
pub struct Layout {
    /// `None` if the file alone does not say what the result must be.
    pub collective: Option<Collective>,
    pub inputs: u32,
    pub outputs: u32,
    pub in_place: bool,
}

/// A chunk of memory. In place, the smaller user buffer goes by the name of the larger.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Address {
    pub rank: u32,
    pub buffer: Buffer,
    pub chunk: u32,
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}[{}]", self.buffer, self.chunk)
    }
}

impl Layout {
    /// Also reports a header that no call fits.
    pub fn of(algorithm: &Algorithm, report: &mut Report) -> Option<Self> {
        let (chunks, ranks) = (algorithm.chunks_per_loop, algorithm.ranks);
        let (header, word) = (Place::line(algorithm.line), &algorithm.collective_word);
        if algorithm.placements().is_empty() {
            report.add(Kind::Header, header, || "`inplace` and `outofplace` are both 0".into());
        }
        if algorithm.sizes().is_empty() {
            report.add(Kind::Header, header, || "`minBytes` is above `maxBytes`".into());
        } else if algorithm.sizes().end() / u64::from(chunks) * u64::from(chunks)
            < 1.max(*algorithm.sizes().start())
        {
            report.add(Kind::Header, header, || {
                format!("no size from `minBytes` to `maxBytes` divides into {chunks} chunks")
            });
        }
        let collective =
            algorithm.collective.filter(|known| !matches!(known, SendRecv | AllToAllV));
        let (inputs, outputs) = match collective {
            Some(AllGather | ReduceScatter | AllToAll) if chunks % ranks != 0 => {
                report.add(Kind::Header, header, || {
                    format!(
                        "{word} needs an `nchunksperloop` that {ranks} ranks divide, not {chunks}"
                    )
                });
                return None;
            }
            Some(AllGather) => (chunks / ranks, chunks),
            Some(ReduceScatter) => (chunks, chunks / ranks),
            // Executors cut these two by the API's count, which is the smaller buffer's.
            Some(Gather) => (chunks, chunks * ranks),
            Some(Scatter) => (chunks * ranks, chunks),
            Some(_) => (chunks, chunks),
            None => {
                report.add(Kind::Unproved, header, || {
                    format!(
                        "the result of `{word}` cannot be verified: the file does not define it; \
                         --collective can name what it is meant to be"
                    )
                });
                (u32::MAX, u32::MAX)
            }
        };
        Some(Self { collective, inputs, outputs, in_place: false })
    }

    pub fn placement(self) -> &'static str {
        if self.in_place { "in place" } else { "out of place" }
    }

    pub fn address(self, rank: u32, buffer: Buffer, chunk: u32) -> Address {
        let whole = if self.outputs > self.inputs { Buffer::Output } else { Buffer::Input };
        if !self.in_place || buffer == whole || buffer == Buffer::Scratch {
            return Address { rank, buffer, chunk };
        }
        let start =
            if self.inputs == self.outputs { 0 } else { rank * self.inputs.min(self.outputs) };
        Address { rank, buffer: whole, chunk: start + chunk }
    }

    /// Which chunk of `buffer` lies at the address, if any does.
    pub fn chunk_of(self, buffer: Buffer, address: Address) -> Option<u32> {
        let start = self.address(address.rank, buffer, 0);
        let length = if buffer == Buffer::Input { self.inputs } else { self.outputs };
        let chunk = address.chunk.checked_sub(start.chunk)?;
        (start.buffer == address.buffer && chunk < length).then_some(chunk)
    }

    /// Whether every access is inside its buffer.
    pub fn check_bounds(
        self,
        algorithm: &Algorithm,
        program: &Program,
        report: &mut Report,
    ) -> bool {
        let mut is_inside = true;
        for block in &program.blocks {
            let gpu = algorithm.gpu(block.rank).expect("a block comes from a gpu");
            for operation in &block.operations {
                let destination = operation.destination.map(|at| (at, operation.place));
                for (Location { buffer, offset }, place) in
                    operation.sources.iter().copied().chain(destination)
                {
                    let (real, declared) = match buffer {
                        Buffer::Input => (self.inputs, gpu.input_chunks),
                        Buffer::Output => (self.outputs, gpu.output_chunks),
                        Buffer::Scratch => (gpu.scratch_chunks, gpu.scratch_chunks),
                    };
                    let (start, count) = (i64::from(offset), operation.count);
                    if count > 0 && (start < 0 || start + i64::from(count) > real.into()) {
                        is_inside = false;
                        report.add(Kind::OutOfRange, place, || {
                            let [used, real] = [count, real].map(|n| counted(n.into(), "chunk"));
                            format!("uses {used} from {buffer}[{start}], but `{buffer}` has {real}")
                        });
                    // Loaders compare the first chunk with the declared size, except for `rrc`.
                    } else if start >= declared.into() && operation.kind != StepKind::RecvReduceCopy
                    {
                        report.add(Kind::OutOfRange, place, || {
                            format!("uses {buffer}[{start}], but `{buffer}_chunks` is {declared}")
                        });
                    }
                }
            }
        }
        is_inside
    }
}
