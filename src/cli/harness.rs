//! A program that brings test functions of its own.

use std::process::ExitCode;

use super::{entry, functions, libtest};
use crate::worker::api::{Communicator, Error, TestFunction};

/// The `main` of a program whose tests are functions that run on every rank.
///
/// Workers are this same program, started again. So `main` must register the same tests each time,
/// and do nothing else before it hands over.
///
/// ```no_run
/// use cclcheck::{Communicator, Error, Harness, Op};
///
/// fn ranks_add_up(comm: &Communicator) -> Result<(), Error> {
///     let mut ones = comm.array(&[1u32])?;
///     comm.all_reduce_in_place(&mut ones, Op::Sum)?;
///     assert_eq!(ones.to_vec()?, [comm.size() as u32]);
///     Ok(())
/// }
///
/// fn main() -> std::process::ExitCode {
///     Harness::new().test("Mine.RanksAddUp", ranks_add_up).main()
/// }
/// ```
#[derive(Default)]
#[must_use]
pub struct Harness {
    functions: Vec<(String, TestFunction)>,
}

impl Harness {
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a test called `Suite.Name`. It fails if the function errs or panics on any rank.
    pub fn test(
        mut self,
        name: &str,
        function: impl Fn(&Communicator) -> Result<(), Error> + Send + Sync + 'static,
    ) -> Self {
        self.functions.push((name.to_owned(), Box::new(function)));
        self
    }

    /// The `cclcheck` command line, with these tests in place of the default suite.
    pub fn main(self) -> ExitCode {
        functions::register(self.functions);
        entry::main()
    }

    /// The same for a `harness = false` target of `cargo test`.
    pub fn test_main(self) -> ExitCode {
        functions::register(self.functions);
        libtest::test_main()
    }
}
