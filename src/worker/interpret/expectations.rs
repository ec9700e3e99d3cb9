//! What each of a worker's ranks must find in a case. Whichever thread asks first works it out.

use std::sync::{Arc, OnceLock};

use crate::model::{Case, Program};
use crate::oracle::{Data, Scene, Timeline};
use crate::program::Flow;
use crate::wire::Assignment;

/// Of one rank, with the data of one repetition.
pub type Expected = (Timeline, Arc<Data>);

pub struct Expectations {
    pub program: Arc<Program>,
    pub scene: Scene,
    first_rank: u32,
    ranks: u32,
    by_seat: Vec<OnceLock<Result<Expected, String>>>,
}

impl Expectations {
    /// `None` for a case that has no program.
    pub fn of(case: &Case, assignment: &Assignment) -> Option<Self> {
        Some(Self {
            program: case.shared_program()?.clone(),
            scene: Scene { key: case.key(assignment.seed), repetition: 0, fp8: assignment.fp8 },
            first_rank: assignment.first_rank,
            ranks: assignment.layout.ranks,
            by_seat: vec![OnceLock::new(); assignment.devices.len()],
        })
    }

    /// The error is a flaw of the program.
    pub fn of_seat(&self, seat: usize) -> &Result<Expected, String> {
        let (Self { program, scene, .. }, rank) = (self, self.first_rank + seat as u32);
        self.by_seat[seat].get_or_init(|| {
            let flow =
                Flow::of_rank(program, self.ranks, rank, scene.key).map_err(|it| it.reason)?;
            let timeline = Timeline::new(program, &flow, rank);
            Ok((timeline, Arc::new(Data::new(program.clone(), flow.into(), *scene))))
        })
    }

    pub fn work_out(&self) {
        (0..self.by_seat.len()).for_each(|seat| _ = self.of_seat(seat));
    }
}
