//! The programs that examine a machine. Each makes the same call many times on the world, every
//! time with other data and into memory of its own, so that every timed call is also checked.

use super::rounds::Round;
use crate::model::{
    Action, Buffer, Call, Collective, Datatype, Extent, Gauge, Peer, Program, RankSet, Route, Step,
    View, byte_size,
};

pub const TESTS: [&str; 3] = ["Health.Gpus", "Health.Links", "Health.Collectives"];

/// Each call reads its input this many elements after the one before, which keeps it aligned.
const INPUT_STRIDE: u64 = 128;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    pub traffic: Traffic,
    /// Of a message, or of a collective's longer buffer.
    pub bytes: u64,
    pub calls: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Traffic {
    Messages(Gauge, Round),
    Collective(Collective, Datatype),
}

impl Probe {
    /// What the probes of one kind have in common: `Health.Links/small`.
    pub fn family(&self) -> String {
        match &self.traffic {
            Traffic::Messages(Gauge::Own, _) => format!("{}/own", TESTS[0]),
            Traffic::Messages(gauge, _) => format!("{}/{gauge}", TESTS[1]),
            Traffic::Collective(collective, datatype) => {
                format!("{}/{collective}/{datatype}", TESTS[2])
            }
        }
    }

    pub fn program(&self, ranks: u32) -> Program {
        let (datatype, [inputs, outputs], halves) = match &self.traffic {
            Traffic::Messages(_, round) => (Datatype::U32, [1, 1], message(round)),
            Traffic::Collective(collective, datatype) => {
                let descriptor = collective.descriptor();
                let pieces = |extent| if matches!(extent, Extent::Count) { 1 } else { ranks };
                let pieces = [descriptor.input, descriptor.output].map(pieces).map(u64::from);
                (*datatype, pieces, vec![Call::new(*collective)])
            }
        };
        let count = (self.bytes / datatype.bytes() / inputs.max(outputs)).max(1);
        let (turns, output_stride) = (u64::from(self.calls), count * outputs);
        let buffer = |count| Buffer { count: Some(count), ..Buffer::of(datatype) };
        let mut program = Program::of(Vec::new());
        program.buffers =
            [count * inputs + turns * INPUT_STRIDE, turns * output_stride].map(buffer).into();
        program.steps.push(Action::Fill { id: 0, view: View::of(0), count: None }.into());
        let is_to_itself = matches!(&self.traffic, Traffic::Messages(_, round) if round.shift == 0);
        for turn in 0..turns {
            let first = program.calls.len();
            for half in &halves {
                let (input, output) = (
                    View { buffer: 0, offset: turn * INPUT_STRIDE },
                    View { buffer: 1, offset: turn * output_stride },
                );
                program.calls.push(Call {
                    id: program.calls.len() as u32,
                    datatype,
                    count,
                    input: (!matches!(half.route, Route::Recv(_))).then_some(input),
                    output: (!matches!(half.route, Route::Send(_))).then_some(output),
                    ..half.clone()
                });
            }
            let calls = first..program.calls.len();
            program.steps.push(Step::from(Action::Calls { calls, grouped: is_to_itself }));
        }
        program
    }
}

fn message(round: &Round) -> Vec<Call> {
    let mut receivers = Vec::from_iter(round.paths().map(|(_, to)| to));
    receivers.sort();
    let half =
        |ranks, route| Call { on: RankSet::Only(ranks), route, ..Call::new(Collective::SendRecv) };
    let shift = round.shift as i32;
    vec![
        half(round.senders.clone(), Route::Send(Peer::Ahead(shift))),
        half(receivers, Route::Recv(Peer::Ahead(-shift))),
    ]
}

impl std::fmt::Display for Probe {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (calls, size) = (self.calls, byte_size(self.bytes));
        let Traffic::Messages(_, round) = &self.traffic else {
            return write!(f, "the probe made {calls} calls of {size}");
        };
        let pairs = Vec::from_iter(round.paths().map(|(from, to)| format!("{from} to {to}")));
        write!(f, "the probe sent {calls} messages of {size} from rank {}", pairs.join(", "))
    }
}
