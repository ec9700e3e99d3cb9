//! The communicators that a random program makes, and what becomes of them.

use super::Draft;
use crate::model::{
    Action, Call, Collective, CommChange, CommEnd, ConfigField, ConfigValue, Making, RankSet,
    status,
};

/// Values that any machine can take.
const CONFIGS: [(ConfigField, &[i32]); 8] = [
    (ConfigField::CgaClusterSize, &[0, 1, 2]),
    (ConfigField::MaxCtas, &[1, 2, 3]),
    (ConfigField::SplitShare, &[1]),
    (ConfigField::TrafficClass, &[0]),
    (ConfigField::CtaPolicy, &[0, 1]),
    (ConfigField::ShrinkShare, &[1]),
    (ConfigField::ChannelsPerNetPeer, &[1, 2, 4]),
    (ConfigField::NvlinkCentricSched, &[0, 1]),
];

impl Draft {
    pub(super) fn communicator(&mut self) -> Option<()> {
        let parent = self.any_comm();
        let making = self.any_making(parent)?;
        let is_shrunk = matches!(making, Making::Shrink { .. });
        let comm = self.new_comm(making)?;
        if is_shrunk && self.dice.one_in(2) {
            let grown = self.any_making(comm)?;
            return self.new_comm(grown).map(drop);
        }
        match self.dice.below(8) {
            0 => {
                self.push(Action::ChangeComm { comm, change: CommChange::Suspend });
                self.push(Action::ChangeComm { comm, change: CommChange::Resume });
                self.calls_on(comm)
            }
            1 | 2 => self.lose_a_rank(comm),
            3 => self.push(Action::EndComm { comm, end: CommEnd::Abort }),
            4 | 5 => self.push(Action::EndComm { comm, end: CommEnd::Destroy }),
            _ => Some(()),
        }
    }

    fn any_member(&mut self, comm: usize) -> Option<u32> {
        Some(self.dice.pick(self.teams().of(comm).first()?))
    }

    fn any_making(&mut self, parent: usize) -> Option<Making> {
        let teams = self.teams();
        let outsiders =
            Vec::from_iter((0..self.ranks).filter(|&rank| teams.place(parent, rank).is_none()));
        Some(match self.dice.below(8) {
            _ if !outsiders.is_empty() && teams.of(parent).len() == 1 => Making::Grow {
                parent,
                with: outsiders,
                root: self.dice.below(teams.largest(parent).into()) as u32,
            },
            0 => Making::Init,
            1 => Making::Scalable { ids: self.dice.pick(&[1, 2, self.ranks]) },
            2 => Making::All,
            3 | 4 => {
                Making::Shrink { parent, without: vec![self.any_member(parent)?], aborts: false }
            }
            _ => {
                let dice = &mut self.dice;
                let choice =
                    |_| (!dice.one_in(6)).then(|| (dice.below(2) as i32, dice.below(5) as i32 - 2));
                Making::Split { parent, colors: (0..self.ranks).map(choice).collect() }
            }
        })
    }

    /// Makes it, and uses it.
    fn new_comm(&mut self, making: Making) -> Option<usize> {
        let comm = self.program.makings().count() + 1;
        if making != Making::All && self.dice.one_in(3) {
            let (field, values) = self.dice.pick(&CONFIGS);
            self.program
                .configs
                .insert(comm, [(field, ConfigValue::Number(self.dice.pick(values)))].into());
        }
        self.push(Action::NewComm { comm, making });
        self.calls_on(comm).map(|()| comm)
    }

    fn calls_on(&mut self, comm: usize) -> Option<()> {
        let calls = self.new_calls_on(comm)?;
        self.push(calls)
    }

    fn add_call(&mut self, call: Call) -> Option<()> {
        let index = self.program.calls.len();
        self.program.calls.push(Call { id: index as u32, ..call });
        self.push(Action::Calls { calls: index..index + 1, grouped: false })
    }

    /// The others wait for it in a call, recover in one of the three ways, and go on.
    fn lose_a_rank(&mut self, comm: usize) -> Option<()> {
        let (gone, call) = (self.any_member(comm)?, Call::new(Collective::AllReduce));
        let (input, output) = (self.new_input(call.datatype), Some(self.new_buffer(call.datatype)));
        let call = Call { comm, input, output, count: self.dice.count().min(1 << 18), ..call };
        let mut others =
            Vec::from_iter(self.teams().of(comm)[0].iter().copied().filter(|&it| it != gone));
        others.sort_unstable();
        self.add_call(call.clone());
        let output = Some(self.new_buffer(call.datatype));
        self.add_call(Call { on: RankSet::Only(others), output, is_lost: true, ..call.clone() });
        let shrink = |aborts| Making::Shrink { parent: comm, without: vec![gone], aborts };
        let making = match self.dice.below(3) {
            0 => self.push(Action::EndComm { comm, end: CommEnd::Abort }).map(|()| Making::Init)?,
            1 => shrink(true),
            _ => {
                self.push(Action::ChangeComm { comm, change: CommChange::Revoke });
                self.add_call(Call { errors: vec![status::INVALID_USAGE], ..call });
                shrink(false)
            }
        };
        self.new_comm(making).map(drop)
    }
}
