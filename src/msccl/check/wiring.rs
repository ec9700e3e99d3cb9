//! Joins blocks by their connections and waits, which no executor checks.

use std::collections::BTreeMap;

use super::program::{Operation, Program, Thread, has_receive, has_send};
use super::report::{Kind, Place, Report};
use crate::model::{counted, rank_list};
use crate::msccl::Algorithm;

/// Whether every message has both its ends and every wait a release, so that the program can run.
pub fn connect(algorithm: &Algorithm, program: &mut Program, report: &mut Report) -> bool {
    let mut wiring = Wiring { report, is_whole: true };
    let is_idle = |&rank: &u32| algorithm.gpu(rank).is_none_or(|gpu| gpu.blocks.is_empty());
    let idle: Vec<u32> = (0..algorithm.ranks).filter(is_idle).collect();
    if !idle.is_empty() {
        wiring.fault(Kind::Header, Place::line(algorithm.line), || {
            format!(
                "every rank needs a <gpu> with a block, and there is none for {}",
                rank_list(&idle)
            )
        });
    }
    for block in &program.blocks {
        wiring.peers(block, algorithm.channels);
    }
    wiring.connections(&mut program.blocks);
    let mut first = 0;
    for blocks in program.blocks.chunk_by_mut(|left, right| left.rank == right.rank) {
        wiring.waits(blocks, first);
        first += blocks.len();
    }
    wiring.is_whole
}

struct Wiring<'a> {
    report: &'a mut Report,
    is_whole: bool,
}

impl Wiring<'_> {
    fn fault(&mut self, kind: Kind, place: Place, message: impl FnOnce() -> String) {
        self.is_whole = false;
        self.report.add(kind, place, message);
    }

    fn peers(&mut self, block: &Thread, channels: u32) {
        if block.channel >= channels {
            self.fault(Kind::Connection, block.place, || {
                format!("`chan` is {}, but must be below `nchannels`, {channels}", block.channel)
            });
        }
        for operation in &block.operations {
            for (is_used, peer, side) in [
                (has_send(operation.kind), block.send, "send"),
                (has_receive(operation.kind), block.recv, "recv"),
            ] {
                if is_used && peer.is_none() {
                    self.fault(Kind::Connection, operation.place, || {
                        format!("`{}` needs a peer, but the block's `{side}` is -1", operation.kind)
                    });
                }
            }
        }
    }

    fn connections(&mut self, blocks: &mut [Thread]) {
        let mut ends = BTreeMap::<_, [Vec<usize>; 2]>::new();
        for (index, block) in blocks.iter().enumerate() {
            if let Some(peer) = block.send {
                ends.entry((block.rank, peer, block.channel)).or_default()[0].push(index);
            }
            if let Some(peer) = block.recv {
                ends.entry((peer, block.rank, block.channel)).or_default()[1].push(index);
            }
        }
        for ((from, to, channel), [senders, receivers]) in ends {
            if let (&[sender], &[receiver]) = (&senders[..], &receivers[..]) {
                blocks[sender].receiver = Some(receiver);
                blocks[receiver].sender = Some(sender);
                self.messages(&blocks[sender], &blocks[receiver]);
                continue;
            }
            let crowded = if senders.len() > receivers.len() { &senders } else { &receivers };
            self.fault(Kind::Connection, blocks[crowded[crowded.len() - 1]].place, || {
                format!(
                    "the connection from rank {from} to rank {to} on channel {channel} needs one \
                     block at each end, but has {} sending and {} receiving",
                    senders.len(),
                    receivers.len()
                )
            });
        }
    }

    fn messages(&mut self, sender: &Thread, receiver: &Thread) {
        let sends: Vec<&Operation> = sender.operations.iter().filter(|op| op.sends()).collect();
        let receives: Vec<&Operation> =
            receiver.operations.iter().filter(|op| op.receives()).collect();
        let chunks = |operation: &Operation| counted(operation.count.into(), "chunk");
        if let Some((send, receive)) = sends.iter().zip(&receives).find(|(s, r)| s.count != r.count)
        {
            self.fault(Kind::Unmatched, receive.place, || {
                let from = send.place.with_line();
                format!("receives {}, but {from} sends {}", chunks(receive), chunks(send))
            });
        } else if let Some(send) = sends.get(receives.len()) {
            self.fault(Kind::Unmatched, send.place, || {
                format!("sends a message that {} never receives", receiver.place.with_line())
            });
        } else if let Some(receive) = receives.get(sends.len()) {
            self.fault(Kind::Unmatched, receive.place, || {
                format!("waits for a message that {} never sends", sender.place.with_line())
            });
        }
    }

    /// `blocks` are those of one rank, and start at `first` in the program.
    fn waits(&mut self, blocks: &mut [Thread], first: usize) {
        let published_by = |block: &Thread| {
            let operations = block.operations.iter().enumerate();
            operations
                .filter(|(_, op)| op.publishes)
                .map(|(index, op)| (op.number, index))
                .collect()
        };
        let published: Vec<Vec<(i32, usize)>> = blocks.iter().map(published_by).collect();
        for operation in blocks.iter_mut().flat_map(|block| &mut block.operations) {
            for &(wait, place) in &operation.waits {
                // A flag only grows, so the first number that is high enough ends the wait.
                let release = match published.get(wait.block as usize) {
                    None => Err("the rank has no such block"),
                    Some(_) if wait.step < 0 => Err("steps start at 0"),
                    Some(numbers) => numbers
                        .get(numbers.partition_point(|&(number, _)| number < wait.step))
                        .ok_or("neither it nor a later step of that block has `hasdep` 1"),
                };
                match release {
                    Ok(&(_, index)) => {
                        operation.releases.push((first + wait.block as usize, index))
                    }
                    Err(why) => self.fault(Kind::Dependence, place, || {
                        format!("waits for step {} of block {}, but {why}", wait.step, wait.block)
                    }),
                }
            }
        }
    }
}
