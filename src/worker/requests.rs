//! Turns a call into the library calls that carry it out.

use std::ffi::c_int;

use crate::model::{BadArgument, Call, Collective, LibraryInfo};
use crate::native::library::Comm;
use crate::native::request::{Entry, Pieces, Request};
use crate::native::runtime::{Address, Stream};
use crate::oracle::{Arguments, Piece};

/// Where a call runs.
pub struct Site {
    pub arena: Address,
    pub comm: Comm,
    pub stream: Stream,
    pub op: c_int,
}

/// Several requests belong in one group.
pub fn requests(call: &Call, args: &Arguments, site: &Site, library: &LibraryInfo) -> Vec<Request> {
    let address = |offset: Option<u64>| offset.map_or(0, |offset| site.arena + offset as usize);
    let whole = |entry| Request {
        input: address(args.input),
        output: address(args.output),
        bias: address(args.bias),
        op: site.op,
        root: args.root as c_int,
        ..Request::new(entry, call.datatype, call.count as usize, site.comm, site.stream)
    };
    let part = |entry, piece: &Piece| {
        let at = |base| address(base) + (piece.offset * call.datatype.bytes()) as usize;
        let (count, root) = (piece.count as usize, piece.peer as c_int);
        Request { input: at(args.input), output: at(args.output), count, root, ..whole(entry) }
    };
    let entry = match call.collective {
        Collective::AllReduce if call.bias => Entry::AllReduceWithBias,
        Collective::AllReduce | Collective::Barrier => Entry::AllReduce,
        Collective::Reduce => Entry::Reduce,
        Collective::Broadcast => Entry::Broadcast,
        Collective::LegacyBroadcast => {
            return vec![Request {
                output: address(args.output.or(args.input)),
                ..whole(Entry::Bcast)
            }];
        }
        Collective::AllGather => Entry::AllGather,
        Collective::ReduceScatter => Entry::ReduceScatter,
        Collective::AllGatherV => {
            let input = address(args.input);
            let broadcast = |piece| Request { input, ..part(Entry::Broadcast, piece) };
            return args.receives.iter().map(broadcast).collect();
        }
        collective if collective == Collective::SendRecv || library.composes(collective) => {
            let sends = args.sends.iter().map(|piece| part(Entry::Send, piece));
            return sends
                .chain(args.receives.iter().map(|piece| part(Entry::Recv, piece)))
                .collect();
        }
        Collective::Gather => Entry::Gather,
        Collective::Scatter => Entry::Scatter,
        Collective::AllToAll => Entry::AllToAll,
        Collective::AllToAllV | Collective::SendRecv => {
            let (sends, receives) = (pieces(&args.sends), pieces(&args.receives));
            return vec![Request { sends, receives, ..whole(Entry::AllToAllV) }];
        }
    };
    vec![whole(entry)]
}

fn pieces(pieces: &[Piece]) -> Pieces {
    Pieces {
        counts: pieces.iter().map(|piece| piece.count as usize).collect(),
        offsets: pieces.iter().map(|piece| piece.offset as usize).collect(),
    }
}

/// No release has a type or an op with this code.
const UNKNOWN_CODE: c_int = 1000;

pub fn spoil(request: &mut Request, argument: BadArgument, ranks: u32) {
    match argument {
        BadArgument::Datatype => request.datatype = UNKNOWN_CODE,
        BadArgument::Op => request.op = UNKNOWN_CODE,
        BadArgument::Root => request.root = ranks as c_int,
        BadArgument::NegativeRoot => request.root = -1,
        BadArgument::NullCommunicator => request.comm = Comm::NULL,
    }
}
