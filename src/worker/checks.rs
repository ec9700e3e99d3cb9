//! Tests of the API that move no data.

use std::collections::HashSet;

use super::driver::{Driver, Stop};
use super::rank::{Halt, Rank};
use crate::model::{Check, Phase, Promise};
use crate::native::abi;
use crate::native::library::{Comm, Slot};
use crate::native::memory::Allocation;
use crate::native::runtime::Space;
use crate::wire::Pass;

const SWITCH: &str = "NCCL_LOCAL_REGISTER";
/// Registered side by side.
const BUFFER_BYTES: [usize; 7] =
    [4 << 10, 64 << 10, 64 << 10, 64 << 10, 64 << 10, 1 << 20, 4 << 20];

impl Driver {
    pub fn run_check(&mut self, check: Check) -> Result<Pass, Stop> {
        self.enter(Phase::Allocate);
        self.every(|rank| match check {
            Check::Registration => rank.check_registration(),
            Check::NullQueries => rank.check_null_queries(),
        })?;
        self.meet().map(|()| Pass::default())
    }
}

impl Rank {
    fn check_registration(&self) -> Result<(), Halt> {
        let (library, comm) = (self.library(), self.comms.world());
        let mut registered = Vec::new();
        for bytes in BUFFER_BYTES {
            let (buffer, handle) =
                (Allocation::new(self.runtime(), Space::Device, bytes)?, Slot::default());
            library.register(comm, buffer.span().address, bytes, &handle)?;
            self.settle(comm)?;
            registered.push((buffer, handle));
        }
        let handles: HashSet<usize> = registered.iter().map(|(_, handle)| handle.get()).collect();
        let (has_none, has_all) = (
            handles == HashSet::from([0]),
            handles.len() == registered.len() && !handles.contains(&0),
        );
        let wanted = match std::env::var(SWITCH).as_deref().map(str::trim) {
            Ok("0") => (!has_none).then_some("null handles"),
            Ok("1") => (!has_all).then_some("a handle of its own for each"),
            _ => (!has_none && !has_all).then_some("a handle of its own for each, or for none"),
        };
        if let Some(wanted) = wanted {
            let shown = registered.iter().map(|(_, handle)| format!("{:#x}", handle.get()));
            let detail =
                format!("the handles are {}; expected {wanted}", Vec::from_iter(shown).join(", "));
            return Err(Halt::broken(Promise::Registers, detail));
        }
        library.deregister(comm, &Slot::default())?;
        for (buffer, handle) in registered {
            library.deregister(comm, &handle)?;
            self.settle(comm)?;
            buffer.free(self.runtime())?;
        }
        Ok(())
    }

    fn check_null_queries(&self) -> Result<(), Halt> {
        let library = self.library();
        let answers = [library.user_rank(Comm::NULL), library.count(Comm::NULL)];
        for answer in answers.into_iter().chain(library.device(Comm::NULL)) {
            expect_refusal(answer.map(drop), "a null communicator")?;
        }
        library.place(self.comms.world())?;
        Ok(())
    }
}

pub fn expect_refusal(answer: crate::native::runtime::Result<()>, of: &str) -> Result<(), Halt> {
    let answer = match answer {
        Err(error) if error.code == abi::INVALID_ARGUMENT => return Ok(()),
        Err(error) => error.to_string(),
        Ok(()) => "the call succeeded".to_owned(),
    };
    let detail = format!("expected result 4 (invalid argument) for {of}, but {answer}");
    Err(Halt::broken(Promise::RefusesBadArguments, detail))
}
