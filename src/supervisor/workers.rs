//! The workers of one layout, and the conversation that runs cases on them.

pub mod transit;

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use super::placement::Placement;
use super::pool::blame;
use super::pool::deadlines::Deadlines;
use super::pool::{Pool, PoolError, WorkerSpec};
use super::settings::Settings;
use super::skip::choices;
use crate::model::{
    Action, Case, Collective, Device, LibraryChoice, Making, Mode, Phase, Program, Route,
    RuntimeKind, Symptom, Target, map_of, set_of,
};
use crate::wire::{Assignment, Command, Pass, Reply, Role, Setup};

/// Cases sent ahead to a lone worker. It runs them strictly in turn, so a crash still belongs to
/// the first one that it has not answered.
const PIPELINE: usize = 32;
/// How many of the cases that came before a failure are kept to replay.
const REMEMBERED: usize = 256;

const RESERVE_BYTES: u64 = 64 << 20;
/// The reserves take at most one part in so many of a GPU's free memory.
const RESERVES_SHARE: u64 = 16;

/// Growing a rank's memory waits for the GPU's driver, which other workers hold as they start and end.
fn reserve(placement: &Placement, target: &Target) -> Option<usize> {
    let has_room = |(device, ranks): &(Device, u32)| {
        u64::from(*ranks) * RESERVE_BYTES <= device.free_bytes / RESERVES_SHARE
    };
    (target.gpus().is_some() && placement.crowds.iter().all(has_room))
        .then_some(RESERVE_BYTES as usize)
}

pub struct Workers {
    pool: Pool,
    deadlines: Deadlines,
    /// The latest cases that these workers passed.
    pub history: VecDeque<Case>,
    routes: HashSet<Connection>,
    /// For a run that expects a sick part, and not a library that has lost track of its work.
    pub outlive_wrong_data: bool,
}

/// What a library's connections depend on: the collective, the lane, how the communicator was
/// made, the root, the peers, and the size to a power of two.
type Connection = (Collective, usize, Option<Making>, u32, Route, Option<u32>);

impl Workers {
    /// Whether two cases that may share workers would also start them in the same way.
    pub fn are_alike(one: &Case, other: &Case, placement: &Placement, settings: &Settings) -> bool {
        choices::are_logged(one, placement) == choices::are_logged(other, placement)
            && (settings.sabotage.is_empty() || one.id == other.id)
    }

    fn spawn(
        first: &Case,
        placement: &Placement,
        target: &Target,
        settings: &Settings,
    ) -> Result<Self, PoolError> {
        let layout = &first.layout;
        let size = layout.each_process().ranks();
        let spec = |first_rank: u32| {
            let ranks = first_rank..first_rank + size;
            let assignment = Assignment {
                layout: (**layout).clone(),
                msccl_xml: layout.msccl.as_ref().map(|file| file.xml.clone()).unwrap_or_default(),
                first_rank,
                devices: ranks.clone().map(|rank| placement.devices[rank as usize]).collect(),
                seed: settings.seed,
                fp8: target.fp8,
                print_values: settings.print_values,
                first_case: first.id.clone(),
                logs_choices: choices::are_logged(first, placement),
                is_timed: first.stopwatch().is_some(),
                cuts_naps_short: first.stopwatch().is_none() && !settings.fresh,
                reserve: reserve(placement, target),
            };
            let setup = Setup {
                library: target
                    .library
                    .path
                    .clone()
                    .map_or(LibraryChoice::Reference, LibraryChoice::Path),
                runtime: Some(target.runtime),
                sabotage: settings.sabotage.clone(),
                plant: settings.plant.clone(),
                role: Role::Ranks(assignment),
            };
            let task = settings.cluster.as_ref().and_then(|it| it.host_of(first_rank / size));
            WorkerSpec { task, ranks, variables: placement.variables_of(first_rank), setup }
        };
        let specs = (0..layout.ranks).step_by(size as usize).map(spec).collect();
        let mut pool = Pool::start(specs, layout.mode == Mode::Single, settings.echo_logs)?;
        pool.sites.clone_from(&placement.sites);
        let deadlines = if settings.interactive {
            Deadlines::NONE
        } else {
            let on_gpu = target.runtime != RuntimeKind::Host;
            let crowds =
                placement.crowds.iter().filter(|_| on_gpu && layout.mode == Mode::Processes);
            let processes = crowds.map(|(_, ranks)| *ranks).max().unwrap_or(1);
            Deadlines::new(settings.timeouts, on_gpu).with_processes_on_a_gpu(processes)
        };
        Ok(Self {
            pool,
            deadlines,
            history: VecDeque::new(),
            routes: HashSet::new(),
            outlive_wrong_data: false,
        })
    }

    pub fn worker_names(&self) -> Vec<String> {
        self.pool.names()
    }

    pub fn resident_bytes(&self) -> Option<u64> {
        self.pool.resident_bytes()
    }

    /// Has them leave without a teardown.
    pub fn cancel(&self) {
        self.pool.cancel();
    }

    pub fn have_ended(&self) -> bool {
        self.pool.all_ended_within(Duration::ZERO)
    }

    /// How many cases may be sent before the first is answered.
    pub fn window(&self) -> usize {
        if self.pool.size() == 1 { PIPELINE } else { 1 }
    }

    pub fn send(&self, case: &Case, goes_on: bool) {
        self.pool.broadcast(&Command::Run { case: case.clone(), goes_on });
    }

    fn may_connect(&mut self, case: &Case, lane: usize) -> bool {
        let has_new_comm = |it: &Program| {
            it.has(|it| matches!(it, Action::EndComm { .. } | Action::ChangeComm { .. }))
                || it.makings().any(|(_, making)| !matches!(making, Making::Split { .. }))
                || !it.configs.is_empty()
                || it.actions().skip(it.setup).any(|it| matches!(it, Action::NewComm { .. }))
        };
        let Some(program) =
            case.program().filter(|it| it.leak_check.is_none() && !has_new_comm(it))
        else {
            return true;
        };
        let known = self.routes.len();
        self.routes.extend(program.calls().map(|call| {
            let size = call.count.saturating_mul(call.datatype.bytes()).checked_ilog2();
            let making = program.makings().find(|(comm, _)| *comm == call.comm);
            (call.collective, lane, making.map(|(_, it)| it.clone()), call.root, call.route, size)
        }));
        self.routes.len() > known
    }

    /// Waits for the oldest case sent. It passes only if every worker says so.
    pub fn await_case(
        &mut self,
        case: &Case,
        meanwhile: &mut dyn FnMut(),
    ) -> Result<Pass, PoolError> {
        let passes = self.await_lanes(std::slice::from_ref(case), meanwhile);
        passes.map(|mut passes| passes.remove(0)).map_err(|(_, error)| error)
    }

    /// Runs the cases at once. An error comes with the lane in which it showed.
    pub fn run_abreast(
        &mut self,
        cases: &[Case],
        meanwhile: &mut dyn FnMut(),
    ) -> Result<Vec<Pass>, (usize, PoolError)> {
        self.pool.broadcast(&Command::RunAbreast(cases.to_vec()));
        self.await_lanes(cases, meanwhile)
    }

    /// A case that runs alone has the first lane.
    fn await_lanes(
        &mut self,
        cases: &[Case],
        meanwhile: &mut dyn FnMut(),
    ) -> Result<Vec<Pass>, (usize, PoolError)> {
        let deadlines = cases.iter().enumerate().fold(self.deadlines, |so_far, (lane, case)| {
            so_far.for_case(case, self.may_connect(case, lane))
        });
        let passes = self.hear_all(cases.len(), &deadlines, meanwhile).map_err(|error| {
            let lane = self.lane_of(&error).min(cases.len() - 1);
            (lane, self.with_awaited_groups(error, &cases[lane]))
        })?;
        let accept = |(lane, pass)| self.accept(&cases[lane], pass).map_err(|error| (lane, error));
        passes.into_iter().enumerate().map(accept).collect()
    }

    fn lane_of(&self, error: &PoolError) -> usize {
        let PoolError::Failed(failure) = error else { return 0 };
        let statuses = self.pool.last_statuses();
        let status = failure.causes().find_map(|(report, _)| statuses.get(report.rank as usize));
        status.map_or(0, |status| status.lane as usize)
    }

    /// For a case that every rank got through.
    fn accept(&mut self, case: &Case, pass: Pass) -> Result<Pass, PoolError> {
        let goes_on = self.outlive_wrong_data
            || case.stopwatch().is_some_and(|watch| watch.outlasts_wrong_data());
        let spares_workers = |symptom: &Symptom| {
            symptom.leaves_library_sound() || (goes_on && matches!(symptom, Symptom::WrongData(_)))
        };
        if !pass.failures.iter().all(|(_, symptom)| spares_workers(symptom)) {
            return Err(self.pool.fail_passed_case(map_of(pass.failures)));
        }
        let dissenters = blame::dissenters(&pass.digests);
        if !dissenters.is_empty() && pass.failures.is_empty() {
            return Err(self.pool.fail_passed_case(dissenters));
        }
        if pass.failures.is_empty() {
            self.history.push_back(case.clone());
        }
        if self.history.len() > REMEMBERED {
            self.history.pop_front();
        }
        Ok(pass)
    }

    /// With several calls under way, the last one that was made need not be the one that is stuck.
    fn with_awaited_groups(&self, mut error: PoolError, case: &Case) -> PoolError {
        let program = case.program().filter(|program| program.calls().nth(1).is_some());
        if let (PoolError::Failed(failure), Some(program)) = (&mut error, program) {
            let ranks = failure.ranks.iter_mut().zip(self.pool.last_statuses());
            for (report, status) in ranks.filter(|(report, _)| report.phase == Phase::Wait) {
                let number = status.finished_groups as usize;
                let launches = Vec::from_iter(
                    program
                        .outer_steps(program.body())
                        .filter(|&it| program.steps[it].action.launches()),
                );
                let Some(&step) = launches.get(number) else { continue };
                let names = set_of(program.calls_at(step).iter().map(|it| it.name()));
                let (names, groups) = (Vec::from_iter(names).join(", "), launches.len());
                report.waiting_for = Some(format!("{names} (group {} of {groups})", number + 1));
            }
        }
        error
    }

    /// Takes a pass for each of so many cases from each worker.
    fn hear_all(
        &mut self,
        cases: usize,
        deadlines: &Deadlines,
        meanwhile: &mut dyn FnMut(),
    ) -> Result<Vec<Pass>, PoolError> {
        let (mut passes, mut heard) = (vec![Pass::default(); cases], vec![false; self.pool.size()]);
        while heard.contains(&false) {
            match self.pool.next(deadlines, meanwhile)? {
                (number, Reply::Passed(parts)) if !heard[number] && parts.len() == cases => {
                    heard[number] = true;
                    passes.iter_mut().zip(parts).for_each(|(pass, part)| pass.merge(part));
                }
                (number, other) => return Err(self.out_of_turn(number, other)),
            }
        }
        Ok(passes)
    }

    fn out_of_turn(&mut self, number: usize, reply: Reply) -> PoolError {
        let message = match reply {
            Reply::Unusable(reason) => reason,
            other => format!("a worker answered out of turn: {other:?}"),
        };
        self.pool.fail(map_of([(number as u32, Symptom::Harness(message))]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{DeviceStatus, Layout, Version};
    use crate::supervisor::placement::tests::nccl;

    #[test]
    fn a_reserve_needs_room() {
        let is_taken = |free_bytes| {
            let mut target = nccl(Version(2, 32, 3), &[DeviceStatus::Compatible]);
            target.devices[0].free_bytes = free_bytes;
            let placement = Placement::new(&Layout::new(Mode::Threads, 2), &target).unwrap();
            reserve(&placement, &target).is_some()
        };
        assert!(is_taken(2 << 30) && !is_taken((2 << 30) - 16));
    }
}
