//! The one-sided calls of a random program.

use super::Draft;
use crate::model::{Action, Call, Collective, Memory, Named, Peer, Route};

impl Draft {
    /// Every rank puts and signals to the rank so far ahead, and waits for what it is sent.
    pub(super) fn one_sided(&mut self) -> Option<()> {
        let (first, by, memory) =
            (self.program.calls.len(), self.dice.pick(&[-1, 0, 1]), self.memory);
        let (comm, stream, signals) =
            (self.any_comm(), self.any_stream(), self.dice.pick(&[1, 1, 2, 5]));
        let call =
            |route| Call { comm, stream, route, count: 1, ..Call::new(Collective::SendRecv) };
        self.memory = Memory::Window;
        for number in 0..signals {
            let (datatype, count) = (self.dice.pick(Named::ALL), self.dice.count().min(1 << 17));
            let signal = match number > 0 && self.dice.one_in(3) {
                true => call(Route::Signal(Peer::Ahead(by))),
                false => {
                    let (input, output) =
                        (self.new_input(datatype), Some(self.new_buffer(datatype)));
                    Call { datatype, count, input, output, ..call(Route::Put(Peer::Ahead(by))) }
                }
            };
            self.program.calls.push(signal);
        }
        self.memory = memory;
        let at_once = self.dice.pick(&[1, signals]);
        let waits = (0..signals / at_once)
            .map(|_| Call { count: at_once, ..call(Route::Wait(Peer::Ahead(-by))) });
        self.program.calls.extend(waits);
        let (last, grouped) = (self.program.calls.len(), self.dice.one_in(2));
        (first..last).for_each(|index| self.program.calls[index].id = index as u32);
        let size = if grouped { last - first } else { 1 };
        (first..last)
            .step_by(size)
            .try_for_each(|start| self.push(Action::Calls { calls: start..start + size, grouped }))
    }
}
