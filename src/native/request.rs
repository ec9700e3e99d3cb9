//! The arguments of one communication call, as the C API takes them.

use std::ffi::c_int;

use super::abi;
use super::handles::{Comm, Place};
use super::memory::Span;
use super::runtime::{Address, Stream};
use crate::model::{Collective, Datatype, Extent, Function, Named, Root};

/// Counts and displacements by peer, in elements.
#[derive(Clone, Debug, Default)]
pub struct Pieces {
    pub counts: Vec<usize>,
    pub offsets: Vec<usize>,
}

/// A function ignores the fields that it has no parameter for.
#[derive(Clone, Debug)]
pub struct Arguments<Buffer, CommHandle, StreamHandle> {
    pub entry: Function,
    pub input: Buffer,
    pub output: Buffer,
    pub bias: Buffer,
    pub count: usize,
    pub datatype: c_int,
    pub op: c_int,
    /// The root, or the peer of a send or a receive.
    pub root: c_int,
    pub sends: Pieces,
    pub receives: Pieces,
    /// Of a put: the handle, and where the output lies in the window, in bytes.
    pub window: (usize, usize),
    /// Of a wait: each peer with its count of signals.
    pub waits: Vec<(c_int, c_int)>,
    pub comm: CommHandle,
    pub stream: StreamHandle,
}

pub type Request<'a> = Arguments<Span<'a>, &'a Comm, &'a Stream>;
/// As it comes from C.
pub type RawRequest = Arguments<Address, usize, usize>;

impl<'a> Request<'a> {
    pub fn new(
        entry: Function,
        datatype: Datatype,
        count: usize,
        comm: &'a Comm,
        stream: &'a Stream,
    ) -> Self {
        Self { count, ..Self::blank(entry, Span::NULL, abi::datatype_code(datatype), comm, stream) }
    }

    /// Whether all that the call reads and writes lies within its buffers.
    pub(super) fn fits(&self, place: Place) -> bool {
        let width = abi::datatype_of(self.datatype).map_or(1, |it| it.bytes() as usize);
        let biased = if self.entry == Function::AllReduceWithBias { self.count } else { 0 };
        let [read, written] = self.extents(place);
        let spans = [(self.input, read), (self.output, written), (self.bias, biased)];
        spans.iter().all(|(span, elements)| elements.saturating_mul(width) <= span.bytes())
    }

    pub(super) fn into_raw(self) -> RawRequest {
        let Self { entry, count, datatype, op, root, sends, receives, window, waits, .. } = self;
        let [input, output, bias] = [self.input, self.output, self.bias].map(Span::address);
        let (comm, stream) = (self.comm.raw() as usize, self.stream.0);
        RawRequest {
            entry,
            input,
            output,
            bias,
            count,
            datatype,
            op,
            root,
            sends,
            receives,
            window,
            waits,
            comm,
            stream,
        }
    }
}

impl<Buffer: Copy, C, S> Arguments<Buffer, C, S> {
    /// With null buffers, no elements, the op sum and root 0.
    pub fn blank(entry: Function, null: Buffer, datatype: c_int, comm: C, stream: S) -> Self {
        let ([input, output, bias], (count, op, root, sends, receives, window, waits)) =
            ([null; 3], Default::default());
        Self {
            entry,
            input,
            output,
            bias,
            count,
            datatype,
            op,
            root,
            sends,
            receives,
            window,
            waits,
            comm,
            stream,
        }
    }

    /// How many elements of the input and of the output the call may touch on a rank.
    pub fn extents(&self, place: Place) -> [usize; 2] {
        let (count, ranks) = (self.count, place.ranks as usize);
        let function = match self.entry {
            Function::Send => return [count, 0],
            Function::PutSignal => return [count, count],
            Function::Recv | Function::Bcast => return [0, count],
            Function::AllReduceWithBias => Function::AllReduce,
            other => other,
        };
        let mut descriptors = Collective::ALL.iter().map(|collective| collective.descriptor());
        let Some(descriptor) = descriptors.find(|it| it.function == Some(function)) else {
            return [0; 2];
        };
        let extent = |extent, pieces: &Pieces, ignored_by| match extent {
            _ if descriptor.root == Some(ignored_by) && self.root != place.rank as c_int => 0,
            Extent::Count | Extent::OwnPiece => count,
            Extent::CountForEachRank => count.saturating_mul(ranks),
            Extent::Pieces if pieces.counts.len().min(pieces.offsets.len()) < ranks => usize::MAX,
            Extent::Pieces => {
                let ends = pieces
                    .counts
                    .iter()
                    .zip(&pieces.offsets)
                    .map(|(count, at)| count.saturating_add(*at));
                ends.max().unwrap_or(0)
            }
        };
        [
            extent(descriptor.input, &self.sends, Root::Gives),
            extent(descriptor.output, &self.receives, Root::Takes),
        ]
    }
}
