//! Turns a call into the library calls that carry it out.

use std::ffi::c_int;

use super::memory::span_of;
use super::script::Script;
use crate::model::{BadArgument, Call, Function, LibraryInfo, Op, Peer, Route, View};
use crate::native::abi;
use crate::native::handles::Comm;
use crate::native::library::Scalar;
use crate::native::memory::Span;
use crate::native::request::{Pieces, Request};
use crate::oracle::host_scalar;
use crate::program::{Exchange, Side};
use crate::worker::halt::Halt;
use crate::worker::rank::Rank;

/// No release has a type or an op with this code.
const UNKNOWN_CODE: c_int = 1000;

/// The PreMulSum ops that the step in hand has made, each with its rank and its communicator.
pub type MadeOps = Vec<(u32, usize, c_int)>;

/// Whether a rank may need several library calls for it, which then belong in one group.
pub fn is_several(call: &Call, script: &Script, library: &LibraryInfo) -> bool {
    match call.route {
        Route::Pair(peer) => {
            script.flow.teams.sizes(call.comm).any(|size| call.root % size == peer % size)
        }
        Route::Send(_) | Route::Recv(_) | Route::Put(_) | Route::Signal(_) | Route::Wait(_) => {
            false
        }
        Route::Ring => {
            is_messages(call, library)
                || (call.collective.has_shape() && library.composes(call.collective))
        }
    }
}

fn is_messages(call: &Call, library: &LibraryInfo) -> bool {
    let descriptor = call.collective.descriptor();
    descriptor.is_messages && (descriptor.function.is_none() || library.composes(call.collective))
}

/// Empty if the rank has no part in the call.
pub fn requests<'a>(
    rank: &'a Rank,
    script: &Script,
    call: &Call,
    ops: &mut MadeOps,
) -> Result<Vec<Request<'a>>, Halt> {
    let (Some((team, own)), Some(comm)) =
        (script.flow.teams.place_in(call, rank.index), rank.comms.get(call.comm))
    else {
        return Ok(Vec::new());
    };
    let exchange = Exchange::new(call, team.len() as u32, script.scene.key);
    let span = |view: Option<View>, start| {
        view.map_or(Span::NULL, |it| {
            script.span(&rank.arenas, View { offset: it.offset + start, ..it }, None)
        })
    };
    let side = |view: Option<View>, side: Side| {
        span(view.filter(|_| (side.is_used && call.count > 0) || !call.null_unused), side.start)
    };
    let scalar = match call.op {
        Op::PreMulHost => Some(Scalar::OnHost(host_scalar(call, own, script.scene))),
        Op::PreMulDevice => Some(Scalar::OnDevice(span(call.scalar, 0))),
        _ => None,
    };
    let made = scalar
        .map(|it| rank.library().create_premul_sum(it, abi::datatype_code(call.datatype), comm))
        .transpose()?;
    ops.extend(made.map(|op| (rank.index, call.comm, op)));

    let ([given, taken], carrier) =
        (exchange.sides(own), call.collective.carrier().descriptor().function);
    let function = call.collective.descriptor().function.or(carrier).unwrap_or(Function::Send);
    let whole = Request {
        input: side(call.input, given),
        output: side(call.output, taken),
        bias: span(call.bias, 0),
        op: made.or(abi::op_code(call.op)).unwrap_or_default(),
        root: if call.must_fail() { call.root } else { exchange.root() } as c_int,
        ..Request::new(
            function,
            call.datatype,
            call.count as usize,
            comm,
            rank.streams.get(call.stream),
        )
    };
    let target = call.output.and_then(|view| script.program.registration_of(view.buffer));
    let window = match (call.route, target) {
        (Route::Put(_), Some(window)) => (
            rank.comms.handle(call.comm, window),
            whole.output.address() - span_of(&rank.arenas, script, window).address(),
        ),
        _ => whole.window,
    };
    let whole = Request { window, ..whole };
    Ok(carry_out(whole, exchange, own, &rank.context.backend.info))
}

fn carry_out<'a>(
    whole: Request<'a>,
    exchange: Exchange,
    own: u32,
    library: &LibraryInfo,
) -> Vec<Request<'a>> {
    let call = exchange.call;
    let from = |span: Span<'a>, element: u64| {
        span.slice((element * call.datatype.bytes()) as usize..span.bytes())
    };
    let part = |entry, peer: u32, count: u64| Request {
        entry,
        root: peer as c_int,
        count: count as usize,
        ..whole.clone()
    };
    let with_peer = |entry, peer: Peer| vec![part(entry, peer.of(own, exchange.ranks), call.count)];
    let sends = || exchange.sends(own).map(|(to, it)| (to, it.read_at, it.count));
    let receives = || exchange.receives(own).map(|(from, it)| (from, it.written_at, it.count));
    let receiving = |entry, (peer, at, count)| Request {
        output: from(whole.output, at),
        ..part(entry, peer, count)
    };
    match call.route {
        Route::Send(peer) => with_peer(Function::Send, peer),
        Route::Recv(peer) => with_peer(Function::Recv, peer),
        Route::Put(peer) => with_peer(Function::PutSignal, peer),
        Route::Signal(peer) => with_peer(Function::Signal, peer),
        Route::Wait(peer) => {
            let waits = vec![(peer.of(own, exchange.ranks) as c_int, call.count as c_int)];
            vec![Request { entry: Function::WaitSignal, waits, ..whole }]
        }
        _ if is_messages(call, library) => {
            let sending = |(peer, at, count)| Request {
                input: from(whole.input, at),
                ..part(Function::Send, peer, count)
            };
            sends().map(sending).chain(receives().map(|it| receiving(Function::Recv, it))).collect()
        }
        _ if call.bias.is_some() => vec![Request { entry: Function::AllReduceWithBias, ..whole }],
        _ if !call.collective.has_shape() => vec![whole],
        // Each rank in turn is the root of its piece.
        _ if library.composes(call.collective) => {
            receives().map(|it| receiving(whole.entry, it)).collect()
        }
        _ => vec![Request { sends: pieces(sends()), receives: pieces(receives()), ..whole }],
    }
}

fn pieces(pieces: impl Iterator<Item = (u32, u64, u64)>) -> Pieces {
    let (offsets, counts) = pieces.map(|(_, at, count)| (at as usize, count as usize)).unzip();
    Pieces { counts, offsets }
}

pub fn spoil<'a>(request: &mut Request<'a>, argument: BadArgument, ranks: usize, null: &'a Comm) {
    match argument {
        BadArgument::Datatype => request.datatype = UNKNOWN_CODE,
        BadArgument::Op => request.op = UNKNOWN_CODE,
        BadArgument::Root => request.root = ranks as c_int,
        BadArgument::NegativeRoot => request.root = -1,
        BadArgument::NullCommunicator => request.comm = null,
    }
}
