//! The library calls that carry out one call on one rank.

use super::communicators::{handle, span};
use super::lines::Line;
use super::subject::{self, Subject};
use crate::model::{
    BadArgument, Call, Collective, Function, Named, Op, Peer, Route, RuntimeKind, View,
};
use crate::program::{Exchange, Side};

/// No release has a type or an op with this code.
const UNKNOWN_CODE: u32 = 1000;
const HAS_GATHER: &str = "#if NCCL_VERSION_CODE >= 22803";

/// Whether the runtime's library builds the call from others. `None` if its version decides.
pub fn is_composed(call: &Call, runtime: RuntimeKind) -> Option<bool> {
    let descriptor = call.collective.descriptor();
    match descriptor.function {
        None => Some(descriptor.is_messages || call.collective.has_shape()),
        Some(_) if descriptor.is_messages && runtime == RuntimeKind::Cuda => {
            call.collective.has_shape().then_some(true)
        }
        Some(_) => Some(false),
    }
}

pub fn op_array(index: usize) -> String {
    format!("op{index}[r]")
}

pub struct Caller<'a> {
    subject: &'a Subject<'a>,
    index: usize,
    call: &'a Call,
    exchange: Exchange<'a>,
    pub own: u32,
}

impl<'a> Caller<'a> {
    /// `None` if the rank has no part in the call.
    pub fn new(subject: &'a Subject, index: usize, rank: u32) -> Option<Self> {
        let call = &subject.program.calls[index];
        let (team, own) = subject.teams().place_in(call, rank)?;
        let exchange = Exchange::new(call, team.len() as u32, subject.key);
        Some(Self { subject, index, call, exchange, own })
    }

    pub fn statements(&self) -> Vec<Line> {
        let group = |end: &str| {
            (!self.call.must_fail()).then(|| self.judged(Line::plain(format!("ncclGroup{end}()"))))
        };
        let judged = |calls: Vec<Line>| {
            // Of a refused call that is built from several, only the first is made.
            let most = if self.call.must_fail() { 1 } else { usize::MAX };
            calls.into_iter().take(most).map(|call| self.judged(call))
        };
        match is_composed(self.call, self.subject.options.runtime) {
            Some(true) => judged(self.composed()).collect(),
            Some(false) => judged(vec![self.native()]).collect(),
            None => [Line::plain(HAS_GATHER), self.judged(self.native()), Line::plain("#else")]
                .into_iter()
                .chain(
                    group("Start").into_iter().chain(judged(self.composed())).chain(group("End")),
                )
                .chain([Line::plain("#endif")])
                .collect(),
        }
    }

    fn judged(&self, call: Line) -> Line {
        if !self.call.must_fail() {
            return call.checked(if self.call.is_lost { "LOST" } else { "NCCL" });
        }
        let tests = Vec::from_iter(self.call.errors.iter().map(|code| format!("result == {code}")));
        Line::list([Line::plain(tests.join(" || ")), call]).checked("CALL")
    }

    pub fn peer(&self, peer: Peer) -> u32 {
        peer.of(self.own, self.exchange.ranks)
    }

    fn pointer(&self, view: Option<View>, side: Side, further: u64) -> Line {
        let view = view.filter(|_| (side.is_used && self.call.count > 0) || !self.call.null_unused);
        view.map_or(Line::plain("NULL"), |view| self.subject.address(view, side.start + further))
    }

    fn input(&self, further: u64) -> Line {
        self.pointer(self.call.input, self.exchange.sides(self.own)[0], further)
    }

    fn output(&self, further: u64) -> Line {
        self.pointer(self.call.output, self.exchange.sides(self.own)[1], further)
    }

    fn datatype(&self) -> Line {
        Line::plain(match self.call.bad_argument {
            Some(BadArgument::Datatype) => format!("(ncclDataType_t){UNKNOWN_CODE}"),
            _ => subject::datatype(self.call.datatype).to_owned(),
        })
    }

    fn op(&self) -> Line {
        Line::plain(match self.call.op {
            _ if self.call.bad_argument == Some(BadArgument::Op) => {
                format!("(ncclRedOp_t){UNKNOWN_CODE}")
            }
            Op::PreMulHost | Op::PreMulDevice => op_array(self.index),
            op => format!("nccl{}{}", op.name()[..1].to_uppercase(), &op.name()[1..]),
        })
    }

    /// A root or a peer.
    fn rank(&self, rank: u32) -> Line {
        match self.call.bad_argument {
            Some(BadArgument::Root) => Line::number(self.exchange.ranks),
            Some(BadArgument::NegativeRoot) => Line::number(-1),
            _ => Line::number(rank),
        }
    }

    /// The communicator and the stream.
    pub fn handles(&self) -> Line {
        let is_null = self.call.bad_argument == Some(BadArgument::NullCommunicator);
        let comm = if is_null { "NULL".to_owned() } else { self.subject.comm(self.call.comm) };
        Line::plain(format!("{comm}, {}", self.subject.stream(self.call.stream)))
    }

    fn message(&self, function: &str, buffers: Line, count: u64, peer: u32) -> Line {
        let rest = [Line::number(count), self.datatype(), self.rank(peer), self.handles()];
        Line::call(function, [buffers].into_iter().chain(rest))
    }

    fn composed(&self) -> Vec<Line> {
        let (exchange, own, count) = (self.exchange, self.own, self.call.count);
        match self.call.route {
            Route::Send(to) => vec![self.message("ncclSend", self.input(0), count, self.peer(to))],
            Route::Recv(from) => {
                vec![self.message("ncclRecv", self.output(0), count, self.peer(from))]
            }
            Route::Put(to) => vec![self.put(self.peer(to))],
            Route::Signal(to) => {
                let rest = [self.rank(self.peer(to)), Line::plain("0, 0, 0"), self.handles()];
                vec![Line::call("ncclSignal", rest)]
            }
            Route::Wait(_) => vec![wait_for_signals(&[self])],
            _ if self.call.collective.descriptor().is_messages => {
                let sends = exchange
                    .sends(own)
                    .map(|(to, it)| self.message("ncclSend", self.input(it.read_at), it.count, to));
                let receives = exchange.receives(own).map(|(from, it)| {
                    self.message("ncclRecv", self.output(it.written_at), it.count, from)
                });
                sends.chain(receives).collect()
            }
            // Each rank in turn is the root of its piece.
            _ => Vec::from_iter(exchange.receives(own).map(|(root, it)| {
                let buffers = Line::list([self.input(0), self.output(it.written_at)]);
                self.message("ncclBroadcast", buffers, it.count, root)
            })),
        }
    }

    fn put(&self, peer: u32) -> Line {
        let target =
            self.call.output.and_then(|it| self.subject.program.registration_of(it.buffer));
        let window = target.expect("the validator wants a window");
        let offset = format!(" - {}, 0, 0, 0", span(self.subject, window).0);
        let arguments = [
            self.input(0),
            Line::number(self.call.count),
            self.datatype(),
            self.rank(peer),
            Line::plain(handle(self.subject, self.call.comm, window)),
            self.output(0).between("", &offset),
            self.handles(),
        ];
        Line::call("ncclPutSignal", arguments)
    }

    fn native(&self) -> Line {
        let (call, descriptor) = (self.call, self.call.collective.descriptor());
        let function = descriptor.function.or(call.collective.carrier().descriptor().function);
        let function =
            if call.bias.is_some() { Some(Function::AllReduceWithBias) } else { function };
        let mut name = function.expect("it is not composed").name().to_owned();
        if self.subject.options.runtime == RuntimeKind::Hip {
            name = name.replace("AlltoAll", "AllToAll");
        }
        let mut arguments = match call.collective {
            Collective::AllToAllV => {
                let sends = self.exchange.sends(self.own).map(|(_, it)| (it.count, it.read_at));
                let receives =
                    self.exchange.receives(self.own).map(|(_, it)| (it.count, it.written_at));
                vec![self.input(0), pieces(sends), self.output(0), pieces(receives)]
            }
            it if it.has_one_buffer() => vec![self.output(0), Line::number(call.count)],
            _ => vec![self.input(0), self.output(0), Line::number(call.count)],
        };
        let root = if call.must_fail() { call.root } else { self.exchange.root() };
        arguments.push(self.datatype());
        arguments.extend(descriptor.reduction.map(|_| self.op()));
        arguments.extend(descriptor.root.map(|_| self.rank(root)));
        arguments.push(self.handles());
        arguments.extend(call.bias.map(|view| self.subject.address(view, 0)));
        Line::call(&name, arguments)
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self.call.route, Route::Wait(_)) && !self.call.must_fail()
    }
}

/// The waits of a group are one call, with a descriptor each.
pub fn wait_for_signals(waits: &[&Caller]) -> Line {
    let describe = |it: &&Caller| {
        let peer = it.call.route.peer().map_or(0, |peer| it.peer(peer));
        Line::new("{@, @, 0, 0}", [it.call.count as i64, peer.into()])
    };
    let all = Line::list(waits.iter().map(describe)).between("(ncclWaitSignalDesc_t[]){", "}");
    Line::call("ncclWaitSignal", [Line::number(waits.len()), all, waits[0].handles()])
}

/// The counts, and then the displacements.
fn pieces(pieces: impl Iterator<Item = (u64, u64)>) -> Line {
    let (counts, offsets): (Vec<_>, Vec<_>) = pieces.unzip();
    let array = |all: Vec<u64>| Line::list(all.into_iter().map(Line::number));
    Line::list([counts, offsets].map(|all| array(all).between("(size_t[]){", "}")))
}
