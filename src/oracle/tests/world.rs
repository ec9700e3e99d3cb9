//! A naive library, which takes a program's steps one after another on all ranks at once.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::*;

/// What one rank receives, and at which index of its output.
type Deliveries = Vec<(u64, Vec<u64>)>;

/// Its call, and the data of a put.
type Signal = (usize, Vec<u64>);

pub struct World {
    pub program: Arc<Program>,
    pub fp8: Fp8Encoding,
    pub ranks: Vec<Rank>,
    /// Each call that has been made so far, with the number of elements that it delivers.
    pub made: Vec<(usize, usize)>,
    /// The call at this place in `made` writes nothing.
    pub skipped: Option<usize>,
    /// What the `check` steps have found.
    pub wrong: Vec<WrongData>,
    /// By sender and receiver, until they are waited for.
    pub signals: BTreeMap<(u32, u32), VecDeque<Signal>>,
}

impl World {
    pub fn new(program: impl Into<Arc<Program>>, ranks: u32, scene: Scene) -> Self {
        let program = program.into();
        let ranks = (0..ranks).map(|rank| Rank::new(&program, rank, ranks, scene)).collect();
        let (made, skipped, wrong, signals) = Default::default();
        Self { program, fp8: scene.fp8, ranks, made, skipped, wrong, signals }
    }

    pub fn of(call: &(impl Clone + Into<OutlinedCall>), ranks: u32, key: u64) -> Self {
        Self::new(Outline::single(call.clone()).lower(ranks), ranks, scene(key))
    }

    pub fn run(&mut self) {
        self.take_steps(self.program.outer_steps(self.program.body()).collect());
    }

    fn take_steps(&mut self, steps: Vec<usize>) {
        let program = self.program.clone();
        for step in steps {
            let Step { on, action, .. } = &program.steps[step];
            let ranks = self.ranks.iter_mut().filter(|rank| on.contains(rank.index));
            match *action {
                Action::Fill { .. } => ranks.for_each(|rank| rank.fill(step)),
                Action::Check { .. } => self.wrong.extend(ranks.flat_map(|rank| rank.check(step))),
                Action::Copy { from, to, count, .. } => ranks.for_each(|rank| {
                    let slot = &rank.image.data.flow.arena.slots[from.buffer];
                    let bytes = count.unwrap_or(slot.elements - from.offset) * slot.width;
                    let [from, to] = [from, to].map(|view| rank.offset_of(view) as usize);
                    rank.arena.copy_within(from..from + bytes as usize, to);
                }),
                Action::Calls { ref calls, .. } => {
                    calls.clone().for_each(|it| self.call(it, calls))
                }
                Action::Launch { graph, .. } => self.take_steps(program.steps_of_graph(graph)),
                _ => {}
            }
        }
    }

    fn call(&mut self, index: usize, step: &Range<usize>) {
        let call = &self.program.calls[index];
        if call.is_one_sided() {
            return self.one_sided(index);
        }
        let deliver = |rank: &Rank| {
            let own = rank.part_in(index).filter(|_| call.is_matched())?;
            let deliveries = match call.route {
                Route::Send(_) => Vec::new(),
                Route::Recv(_) => vec![(0, self.message(index, step, &own))],
                _ => self.deliveries(index, &own),
            };
            Some((rank.index as usize, own.output, deliveries))
        };
        let delivered: Vec<_> = self.ranks.iter().filter_map(deliver).collect();
        let (is_skipped, mut elements) = (self.skipped == Some(self.made.len()), 0);
        for (rank, output, deliveries) in delivered {
            for (first, values) in deliveries {
                elements += values.len();
                if !is_skipped {
                    self.ranks[rank].write(output, call.datatype.bytes() as usize, first, &values);
                }
            }
        }
        self.made.push((index, elements));
    }

    /// A put's data lands as late as it may, which is at the wait.
    fn one_sided(&mut self, index: usize) {
        let (program, mut elements) = (self.program.clone(), 0);
        let (call, is_skipped) = (&program.calls[index], self.skipped == Some(self.made.len()));
        for rank in 0..self.ranks.len() as u32 {
            let Some(own) = self.ranks[rank as usize].part_in(index) else { continue };
            let peer =
                own.team[call.route.peer().unwrap().of(own.rank, own.team.len() as u32) as usize];
            if let Route::Wait(_) = call.route {
                let signals =
                    self.signals.get_mut(&(peer, rank)).unwrap().drain(..call.count as usize);
                for (put, values) in signals.filter(|(_, values)| !values.is_empty()) {
                    let (target, put) = (&mut self.ranks[rank as usize], &program.calls[put]);
                    let output = Some(target.offset_of(put.output.unwrap()));
                    target.write(output, put.datatype.bytes() as usize, 0, &values);
                }
            } else {
                let count = call.input.map_or(0, |_| call.count);
                let read = || {
                    self.ranks[rank as usize].read(
                        own.input,
                        call.datatype.bytes() as usize,
                        0,
                        count,
                    )
                };
                let values = if count > 0 && !is_skipped { read() } else { Vec::new() };
                elements += count as usize;
                self.signals.entry((rank, peer)).or_default().push_back((index, values));
            }
        }
        self.made.push((index, elements));
    }

    /// Between two ranks, the n-th receive of a step takes its n-th send.
    fn message(&self, index: usize, step: &Range<usize>, own: &Arguments) -> Vec<u64> {
        let (calls, from) = (&self.program.calls, own.receives[0].peer);
        let [sender, receiver] =
            [from, own.rank].map(|it| &self.ranks[own.team[it as usize] as usize]);
        let halves =
            step.clone().filter(|&it| calls[it].is_half() && calls[it].comm == calls[index].comm);
        let earlier = halves.clone().filter(|&it| it < index).filter_map(|it| receiver.part_in(it));
        let earlier = earlier.flat_map(|it| it.receives).filter(|it| it.peer == from).count();
        let mut sends = halves
            .filter_map(|it| sender.part_in(it))
            .filter(|it| it.sends.iter().any(|sent| sent.peer == own.rank));
        let send = sends.nth(earlier).unwrap();
        sender.read(send.input, calls[index].datatype.bytes() as usize, 0, send.sends[0].count)
    }

    fn deliveries(&self, index: usize, own: &Arguments) -> Deliveries {
        use Collective::*;
        let (call, ranks) = (&self.program.calls[index], own.team.len() as u32);
        let (count, width) = (call.count, call.datatype.bytes() as usize);
        let member = |peer: u32| &self.ranks[own.team[peer as usize] as usize];
        let input = |peer: u32, first, count| {
            member(peer).read(member(peer).arguments(index).input, width, first, count)
        };
        let reduced = |first| {
            let kind = Kind::new(call.datatype, self.fp8);
            let inputs = (0..ranks).map(|it| (input(it, first, count), member(it).scalar(index)));
            let bias = own.bias.map(|_| (member(own.rank).read(own.bias, width, 0, count), None));
            let inputs: Vec<_> = inputs.chain(bias).collect();
            let reduce = |element: usize| {
                let mut values = inputs.iter().map(|(input, _)| input[element]);
                values.find(|&value| kind.is_unlisted(value)).unwrap_or_else(|| {
                    let terms = inputs.iter().map(|(it, by)| kind.premultiply(it[element], *by));
                    kind.reduce(call.op, terms.collect(), ranks, Averaging::Before, &mut Random(0))
                })
            };
            vec![(0, (0..count as usize).map(reduce).collect())]
        };
        let blocks = |first| {
            (0..ranks).map(|peer| (u64::from(peer) * count, input(peer, first, count))).collect()
        };
        let own_block = u64::from(own.rank) * count;
        let composed = || {
            let receive = |piece: &Piece| {
                let sends = member(piece.peer).arguments(index).sends;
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
