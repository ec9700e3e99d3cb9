//! Making and ending a rank's communicators.

use super::arena::Registration;
use super::driver::{Driver, Stop};
use super::rank::{Halt, Rank, poll_until};
use super::serve::Context;
use crate::model::{Init, Promise, RuntimeKind, Scope, Split, derive_key};
use crate::native::abi::UniqueId;
use crate::native::library::{Comm, Place, Slot};

/// A world communicator and all that hangs on it.
#[derive(Default)]
pub struct Communicators {
    world: Option<Comm>,
    /// A hash of the unique id.
    pub id: u64,
    /// Splitting is slow, so children are kept. `None` where this rank joined no child.
    children: Vec<(Split, Option<Comm>)>,
    /// Where the library puts the communicator that it is making.
    arriving: Slot,
    pub registrations: Vec<Registration>,
}

impl Communicators {
    pub fn world(&self) -> Comm {
        self.world.expect("the rank has started")
    }

    pub fn get(&self, scope: Scope, split: Option<Split>) -> Option<Comm> {
        match scope {
            Scope::Parent => self.world,
            Scope::Child => self.children.iter().find(|(kind, _)| Some(*kind) == split)?.1,
        }
    }

    /// Children first.
    pub fn all(&self) -> impl Iterator<Item = Comm> + use<'_> {
        self.children.iter().filter_map(|(_, child)| *child).chain(self.world)
    }
}

impl Driver {
    /// With no id, through `ncclCommInitAll`.
    pub fn connect(&mut self, id: Option<UniqueId>) -> Result<(), Stop> {
        let connect = |driver: &mut Self| match id {
            Some(id) => driver.connect_with(id),
            None => driver.connect_all_at_once(),
        };
        match self.context.assignment.layout.init {
            Init::PerRank => connect(self),
            Init::Together => self.as_one_thread(connect),
        }
    }

    fn connect_with(&mut self, id: UniqueId) -> Result<(), Stop> {
        let blocking = self.context.assignment.layout.blocking;
        self.grouped(false, |rank| {
            let place = Place { rank: rank.index, ranks: rank.ranks() };
            rank.comms.id = id.0.iter().fold(0, |hash, &byte| derive_key(hash, byte.into()));
            Ok(rank.library().init(&rank.comms.arriving, id, place, blocking)?)
        })?;
        self.each(|rank| rank.adopt_world(Comm(rank.comms.arriving.get())))
    }

    /// Whether one thread makes all communicators, and `ncclCommInitAll` can serve it.
    pub fn can_connect_all_at_once(&self) -> bool {
        let Context { assignment, backend, .. } = self.context;
        let (layout, on_gpu) = (&assignment.layout, backend.runtime_kind != RuntimeKind::Host);
        let makes_all = layout.init == Init::Together || self.ranks.len() == layout.ranks as usize;
        // It refuses a list that names a GPU twice.
        let has_own_devices = !on_gpu || self.context.has_a_gpu_for_each_rank;
        makes_all && layout.blocking && has_own_devices && backend.library.has_init_all()
    }

    fn connect_all_at_once(&mut self) -> Result<(), Stop> {
        let comms = self.context.backend.library.init_all(&self.context.assignment.devices);
        let comms = comms.map_err(|error| self.blame_all(error.into()))?;
        self.each(|rank| rank.adopt_world(comms[rank.seat]))
    }

    pub fn ensure_split(&mut self, split: Split) -> Result<(), Stop> {
        if self.ranks[0].comms.children.iter().any(|(kind, _)| *kind == split) {
            return Ok(());
        }
        self.grouped(false, |rank| {
            rank.comms.arriving = Slot::default();
            let choice = split.color_and_key(rank.index, rank.ranks());
            Ok(rank.library().split(rank.comms.world(), choice, &rank.comms.arriving)?)
        })?;
        self.each(|rank| rank.adopt_child(split))
    }
}

impl Rank {
    fn adopt_world(&mut self, world: Comm) -> Result<(), Halt> {
        if world == Comm::NULL {
            return Err(wrong("init succeeded but gave a null communicator".to_owned()));
        }
        self.comms.world = Some(world);
        self.settle(world)?;
        self.verify_place(world, Place { rank: self.index, ranks: self.ranks() }, "the world")
    }

    fn adopt_child(&mut self, split: Split) -> Result<(), Halt> {
        self.settle(self.comms.world())?;
        let members = split.members(self.index, self.ranks());
        let position = members.iter().position(|&member| member == self.index);
        if position.is_some() && !self.context.assignment.layout.blocking {
            poll_until(|| self.check_health().map(|()| self.comms.arriving.get() != 0))?;
        }
        let child = Some(Comm(self.comms.arriving.get())).filter(|&child| child != Comm::NULL);
        self.comms.children.push((split, child));
        match (child, position) {
            (None, None) => Ok(()),
            (Some(_), None) => Err(wrong("a split with no color gave a communicator".to_owned())),
            (None, Some(_)) => Err(wrong("the split gave a null communicator".to_owned())),
            (Some(child), Some(position)) => {
                self.settle(child)?;
                let place = Place { rank: position as u32, ranks: members.len() as u32 };
                self.verify_place(child, place, "the child")
            }
        }
    }

    fn verify_place(&self, comm: Comm, expected: Place, name: &str) -> Result<(), Halt> {
        let actual = self.library().place(comm)?;
        if actual != expected {
            return Err(wrong(format!(
                "{name} communicator says rank {} of {}, expected rank {} of {}",
                actual.rank as i32, actual.ranks as i32, expected.rank, expected.ranks
            )));
        }
        if self.context.backend.runtime_kind != RuntimeKind::Host
            && let Some(device) = self.library().device(comm).transpose()?
            && device != self.device
        {
            let expected = self.device;
            return Err(wrong(format!("{name} communicator says device {device}, not {expected}")));
        }
        Ok(())
    }

    pub fn destroy_communicators(&mut self) -> Result<(), Halt> {
        self.deregister(|_| true)?;
        for comm in std::mem::take(&mut self.comms).all() {
            self.library().finalize(comm)?;
            self.settle(comm)?;
            self.library().destroy(comm)?;
        }
        Ok(())
    }

    pub fn abort_communicators(&mut self) -> Result<(), Halt> {
        // The slots stay where they are: a thread of the library may still write to them.
        let comms: Vec<Comm> = self.comms.all().collect();
        (self.comms.world, self.comms.children) = (None, Vec::new());
        Ok(comms.into_iter().try_for_each(|comm| self.library().abort(comm))?)
    }
}

fn wrong(detail: String) -> Halt {
    Halt::broken(Promise::KnowsItsRanks, detail)
}
