//! Which ranks each communicator of a program has. The children of one split share a number, and
//! each of them is a team.

use std::sync::Arc;

use crate::model::{Call, Making, Program};

/// Ranks of the case, in the order that the communicator gives them.
pub type Team = Arc<[u32]>;

pub struct Teams(Vec<Comm>);

#[derive(Default)]
struct Comm {
    teams: Vec<Team>,
    /// For each rank of the case, its team and its rank there.
    places: Vec<Option<(usize, u32)>>,
}

impl Comm {
    fn of(teams: Vec<Team>, ranks: u32) -> Self {
        let mut places = vec![None; ranks as usize];
        for (number, team) in teams.iter().enumerate() {
            (0..)
                .zip(&team[..])
                .for_each(|(own, &rank)| places[rank as usize] = Some((number, own)));
        }
        Self { teams, places }
    }
}

impl Teams {
    pub fn new(program: &Program, ranks: u32) -> Self {
        let mut teams = Self::of_world(ranks);
        program.makings().for_each(|(comm, making)| teams.add(comm, making));
        teams
    }

    pub fn of_world(ranks: u32) -> Self {
        Self(vec![Comm::of(vec![(0..ranks).collect()], ranks)])
    }

    pub fn add(&mut self, comm: usize, making: &Making) {
        let ranks = self.0[0].places.len() as u32;
        let teams = match making {
            Making::Init | Making::Scalable { .. } | Making::All => self.0[0].teams.clone(),
            Making::Unfinished { .. } => Vec::new(),
            Making::Shrink { parent, without, .. } => {
                let stays = |rank: &u32| !without.contains(rank);
                self.of(*parent)
                    .iter()
                    .map(|team| team.iter().copied().filter(stays).collect())
                    .collect()
            }
            Making::Grow { parent, with, .. } => {
                let newcomers = || with.iter().filter(|&&rank| rank < ranks);
                self.of(*parent)
                    .iter()
                    .map(|team| team.iter().chain(newcomers()).copied().collect())
                    .collect()
            }
            Making::Split { parent, colors } => {
                let choice = |rank: &u32| colors.get(*rank as usize).copied().flatten();
                let color = |rank: &u32| choice(rank).map(|(color, _)| color);
                let children = |team: &Team| {
                    let mut joining =
                        Vec::from_iter(team.iter().copied().filter(|it| color(it).is_some()));
                    // The sort is stable, so equal keys keep the parent's order.
                    joining.sort_by_key(choice);
                    Vec::from_iter(joining.chunk_by(|a, b| color(a) == color(b)).map(Team::from))
                };
                self.of(*parent).iter().flat_map(children).collect()
            }
        };
        self.0.resize_with(self.0.len().max(comm + 1), Comm::default);
        self.0[comm] = Comm::of(teams, ranks);
    }

    pub fn of(&self, comm: usize) -> &[Team] {
        self.0.get(comm).map_or(&[], |comm| &comm.teams)
    }

    /// A rank's team, and its rank there.
    pub fn place(&self, comm: usize, rank: u32) -> Option<(&Team, u32)> {
        let comm = self.0.get(comm)?;
        let (team, own) = (*comm.places.get(rank as usize)?)?;
        Some((&comm.teams[team], own))
    }

    /// The same, if the rank makes the call.
    pub fn place_in(&self, call: &Call, rank: u32) -> Option<(&Team, u32)> {
        self.place(call.comm, rank).filter(|_| call.on.contains(rank))
    }

    pub fn sizes(&self, comm: usize) -> impl Iterator<Item = u32> + '_ {
        self.of(comm).iter().map(|team| team.len() as u32)
    }

    pub fn largest(&self, comm: usize) -> u32 {
        self.sizes(comm).max().unwrap_or(0)
    }
}
