//! What the ranks do in one round. Meetings that differ only in their ranks become one transfer.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use indexmap::IndexMap;

use super::cast::{Cast, Team};
use super::tables;
use crate::import::analysis::Order;
use crate::import::job::{EventId, Form, Job, Kind, Recorded};
use crate::model::{Collective, Datatype, Op, Peer, map_of, set_of};

/// On a shared GPU, more streams than this would share hardware queues.
pub const MOST_STREAMS: usize = 8;

/// One line of steps, or two for a message. Ranks count within a team.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Transfer {
    pub family: usize,
    pub team_size: u32,
    pub collective: Collective,
    pub datatype: Datatype,
    pub op: Op,
    pub count: u64,
    pub root: u32,
    /// Of a message: the sender's peer, and the receiver's.
    pub peers: Option<[Peer; 2]>,
    pub table: Vec<Vec<u64>>,
    pub has_bias: bool,
    pub in_place: bool,
    /// In bytes.
    pub skews: [u8; 2],
    pub stream: usize,
}

/// The suite's ranks that call, or send; and those that receive.
pub type Callers = [BTreeSet<u32>; 2];

pub struct Launch {
    pub transfers: Vec<(Transfer, Callers)>,
    pub is_group: bool,
}

pub struct Rounds<'a> {
    job: &'a Job,
    order: &'a Order,
    cast: &'a Cast,
    /// By shape. Each rank's are numbered in the order of their first use.
    streams: HashMap<u32, usize>,
}

/// One meeting, with its parties in the order of their events.
struct Meeting<'a> {
    transfer: Transfer,
    callers: Callers,
    is_grouped: bool,
    parties: Vec<Recorded<'a>>,
}

impl<'a> Rounds<'a> {
    pub fn new(job: &'a Job, order: &'a Order, cast: &'a Cast) -> Self {
        let mut streams = HashMap::new();
        for rank in &job.ranks {
            let mut own = indexmap::IndexSet::new();
            for event in &rank.events {
                let stream = job.catalogue.shapes[event.shape as usize].stream;
                streams.entry(event.shape).or_insert_with(|| own.insert_full(stream).0);
            }
        }
        Self { job, order, cast, streams }
    }

    pub fn most_streams(&self) -> usize {
        self.streams.values().max().map_or(0, |last| last + 1)
    }

    pub fn launches(&self, round: u32) -> Vec<Launch> {
        let (job, mut met) = (self.job, BTreeSet::new());
        let mut meetings = Vec::new();
        for id in self.cast.kept.iter().flat_map(|&rank| self.order.in_round(job, rank, round)) {
            if !met.contains(&id) {
                let events = set_of(self.order.meeting(id));
                meetings.extend(self.meeting(&events));
                met.extend(events);
            }
        }
        // A rank's several messages of one round can only have finished as a group.
        let mut messages = BTreeMap::<u32, u32>::new();
        let meetings = self.with_all_to_alls(meetings);
        for meeting in meetings.iter().filter(|it| it.transfer.peers.is_some()) {
            meeting
                .callers
                .iter()
                .flatten()
                .for_each(|&rank| *messages.entry(rank).or_default() += 1);
        }
        let (mut launches, mut turns) =
            (IndexMap::<_, IndexMap<_, Callers>>::new(), HashMap::new());
        for Meeting { transfer, callers, is_grouped, .. } in meetings {
            let is_crowded = transfer.peers.is_some() && messages.values().any(|&count| count > 1);
            // A rank that makes the same call twice needs a buffer for each.
            let turn = *turns
                .entry((transfer.clone(), callers.clone()))
                .and_modify(|it| *it += 1)
                .or_insert(0);
            let launch = match (is_grouped, is_crowded) {
                (true, _) => (true, None, None),
                (false, true) => (true, Some(transfer.family), None),
                (false, false) => (false, None, Some((transfer.clone(), turn))),
            };
            let merged = launches.entry(launch).or_default().entry((transfer, turn)).or_default();
            merged.iter_mut().zip(callers).for_each(|(all, own)| all.extend(own));
        }
        let launch =
            |((is_group, ..), transfers): ((_, _, _), IndexMap<(Transfer, u32), Callers>)| Launch {
                is_group,
                transfers: transfers
                    .into_iter()
                    .map(|((transfer, _), callers)| (transfer, callers))
                    .collect(),
            };
        launches.into_iter().map(launch).collect()
    }

    /// `None` if too few of its ranks are kept.
    fn meeting(&self, events: &BTreeSet<EventId>) -> Option<Meeting<'a>> {
        let parties = Vec::from_iter(events.iter().map(|&id| self.job.call(id)));
        // Ranks may ignore a buffer, but not the root.
        let is_root =
            |it: &&Recorded| !it.shape.kind.is_message() && it.shape.other == Some(it.seating.own);
        let model = *parties.iter().find(is_root).unwrap_or(&parties[0]);
        let (shape, team) = (model.shape, &self.cast.teams[model.seating.comm]);
        team.members.first()?;
        let least_aligned = |side: usize, ignoring: Kind| {
            let skews = parties
                .iter()
                .filter(|it| it.shape.kind != ignoring)
                .map(|it| it.shape.skews[side]);
            skews.min_by_key(|skew| skew.trailing_zeros()).unwrap_or(0)
        };
        let mut transfer = Transfer {
            family: team.family,
            team_size: team.members.len() as u32,
            collective: Collective::SendRecv,
            datatype: shape.datatype,
            op: shape.op.unwrap_or(Op::Sum),
            count: model.event.count,
            root: 0,
            peers: None,
            table: Vec::new(),
            has_bias: shape.has_bias,
            in_place: shape.in_place,
            skews: [least_aligned(0, Kind::Recv), least_aligned(1, Kind::Send)],
            stream: self.streams[&model.event.shape] % MOST_STREAMS,
        };
        let mut callers = [set_of(team.ranks()), BTreeSet::new()];
        match shape.kind {
            Kind::Init => return None,
            Kind::Collective(Collective::AllToAllV) => {
                let table = tables::of_pieces(self.job, &parties, team);
                transfer.set_table(table, self.job.form != Form::Recorder);
            }
            Kind::Collective(collective) => {
                (transfer.collective, transfer.root) =
                    (collective, team.root(shape.other.unwrap_or(0)));
            }
            Kind::Send | Kind::Recv => {
                let [from, to] = ends(model, team)?;
                transfer.peers = Some(peers(from, to, transfer.team_size));
                callers = [from, to].map(|own| [team.members[own as usize].1].into());
            }
        }
        let is_grouped = parties.iter().any(|it| it.event.group != 0);
        Some(Meeting { transfer, callers, is_grouped, parties })
    }

    /// PyTorch makes an all-to-all of sends and receives, and those include one to the rank itself.
    fn with_all_to_alls(&self, meetings: Vec<Meeting<'a>>) -> Vec<Meeting<'a>> {
        let mut by_comm = IndexMap::<_, Vec<Meeting>>::new();
        for (number, meeting) in meetings.into_iter().enumerate() {
            let comm = meeting.transfer.peers.map(|_| meeting.parties[0].seating.comm);
            by_comm.entry(comm.ok_or(number)).or_default().push(meeting);
        }
        let joined = |(comm, mut all): (Result<usize, _>, Vec<Meeting<'a>>)| {
            let Ok(team) = comm.map(|comm| &self.cast.teams[comm]) else { return all };
            let counts = map_of(
                all.iter().filter_map(|it| Some((ends(it.parties[0], team)?, it.transfer.count))),
            );
            let size = team.members.len() as u32;
            let is_exchange = (counts.len() == all.len() && counts.len() > team.members.len())
                && counts.keys().any(|[from, to]| from == to)
                && all.iter().all(|it| it.transfer.datatype == all[0].transfer.datatype);
            if is_exchange {
                let row = |from| {
                    (0..size).map(|to| counts.get(&[from, to]).copied().unwrap_or(0)).collect()
                };
                all.truncate(1);
                let Meeting { transfer, callers, is_grouped, .. } = &mut all[0];
                transfer.set_table((0..size).map(row).collect(), true);
                (transfer.peers, *callers, *is_grouped) =
                    (None, [set_of(team.ranks()), BTreeSet::new()], false);
            }
            all
        };
        by_comm.into_iter().flat_map(joined).collect()
    }
}

impl Transfer {
    fn set_table(&mut self, table: Vec<Vec<u64>>, may_be_plain: bool) {
        self.count = table.iter().flatten().copied().max().unwrap_or(0);
        (self.collective, self.table) =
            match may_be_plain && table.iter().flatten().all(|&it| it == self.count) {
                true => (Collective::AllToAll, Vec::new()),
                false => (Collective::AllToAllV, table),
            };
    }
}

/// The sender and the receiver within the team, if both are kept.
fn ends(half: Recorded, team: &Team) -> Option<[u32; 2]> {
    let (own, other) = (team.position(half.seating.own)?, team.position(half.shape.other?)?);
    Some(if half.shape.kind == Kind::Send { [own, other] } else { [other, own] })
}

fn peers(from: u32, to: u32, size: u32) -> [Peer; 2] {
    match [0, 1, -1].into_iter().find(|&by| Peer::Ahead(by).of(from, size) == to) {
        Some(by) => [Peer::Ahead(by), Peer::Ahead(-by)],
        None => [Peer::Rank(to), Peer::Rank(from)],
    }
}
