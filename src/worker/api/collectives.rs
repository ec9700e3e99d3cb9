use std::ffi::c_int;

use super::array::{DeviceArray, Element};
use super::communicator::Communicator;
use super::error::Error;
use crate::model::{self, Function, Phase};
use crate::native::abi;
use crate::native::memory::Span;
use crate::native::request::Request;
use crate::worker::presence;

/// A reduction operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Op {
    Sum,
    Prod,
    Max,
    Min,
    Avg,
}

impl Op {
    fn code(self) -> c_int {
        let op = match self {
            Self::Sum => model::Op::Sum,
            Self::Prod => model::Op::Prod,
            Self::Max => model::Op::Max,
            Self::Min => model::Op::Min,
            Self::Avg => model::Op::Avg,
        };
        abi::op_code(op).expect("these ops are built in")
    }
}

/// One library call, short of the communicator and the stream.
struct Part<'a, T> {
    entry: Function,
    input: Option<&'a DeviceArray<'a, T>>,
    output: Option<&'a DeviceArray<'a, T>>,
    count: usize,
    op: Op,
    root: usize,
}

impl<'a, T> Part<'a, T> {
    fn new(entry: Function, count: usize) -> Self {
        Self { entry, input: None, output: None, count, op: Op::Sum, root: 0 }
    }

    fn from(self, input: &'a DeviceArray<'a, T>) -> Self {
        Self { input: Some(input), ..self }
    }

    fn to(self, output: &'a DeviceArray<'a, T>) -> Self {
        Self { output: Some(output), ..self }
    }
}

/// Wrong lengths and ranks give [`Error::Arguments`]. Wrong types do not compile:
///
/// ```compile_fail,E0308
/// # fn test(comm: &cclcheck::Communicator) -> Result<(), cclcheck::Error> {
/// let (input, mut output) = (comm.array(&[1f32])?, comm.array(&[0i32])?);
/// comm.all_reduce(&input, &mut output, cclcheck::Op::Sum)
/// # }
/// ```
///
/// Nor does an output that overlaps the input:
///
/// ```compile_fail,E0502
/// # fn test(comm: &cclcheck::Communicator) -> Result<(), cclcheck::Error> {
/// let mut array = comm.array(&[1f32])?;
/// comm.all_reduce(&array, &mut array, cclcheck::Op::Sum)
/// # }
/// ```
impl Communicator<'_> {
    pub fn all_reduce<T: Element>(
        &self,
        input: &DeviceArray<T>,
        output: &mut DeviceArray<T>,
        op: Op,
    ) -> Result<(), Error> {
        expect_length("all_reduce: the output", output, input.len())?;
        self.run(&[Part {
            op,
            ..Part::new(Function::AllReduce, input.len()).from(input).to(output)
        }])
    }

    pub fn all_reduce_in_place<T: Element>(
        &self,
        array: &mut DeviceArray<T>,
        op: Op,
    ) -> Result<(), Error> {
        self.run(&[Part {
            op,
            ..Part::new(Function::AllReduce, array.len()).from(array).to(array)
        }])
    }

    /// Reduces onto this rank. The others call [`reduce_to`](Self::reduce_to).
    pub fn reduce<T: Element>(
        &self,
        input: &DeviceArray<T>,
        output: &mut DeviceArray<T>,
        op: Op,
    ) -> Result<(), Error> {
        expect_length("reduce: the output", output, input.len())?;
        let part = Part::new(Function::Reduce, input.len()).from(input).to(output);
        self.run(&[Part { op, root: self.rank(), ..part }])
    }

    /// The side of a reduce that has no output.
    pub fn reduce_to<T: Element>(
        &self,
        root: usize,
        input: &DeviceArray<T>,
        op: Op,
    ) -> Result<(), Error> {
        if root == self.rank() {
            return Err(Error::Arguments("reduce_to: the root must call reduce".to_owned()));
        }
        self.run(&[Part { op, root, ..Part::new(Function::Reduce, input.len()).from(input) }])
    }

    pub fn broadcast<T: Element>(
        &self,
        root: usize,
        array: &mut DeviceArray<T>,
    ) -> Result<(), Error> {
        self.run(&[Part {
            root,
            ..Part::new(Function::Broadcast, array.len()).from(array).to(array)
        }])
    }

    /// The output is `size` times as long as the input.
    pub fn all_gather<T: Element>(
        &self,
        input: &DeviceArray<T>,
        output: &mut DeviceArray<T>,
    ) -> Result<(), Error> {
        expect_length("all_gather: the output", output, input.len() * self.size())?;
        self.run(&[Part::new(Function::AllGather, input.len()).from(input).to(output)])
    }

    /// The input is `size` times as long as the output.
    pub fn reduce_scatter<T: Element>(
        &self,
        input: &DeviceArray<T>,
        output: &mut DeviceArray<T>,
        op: Op,
    ) -> Result<(), Error> {
        expect_length("reduce_scatter: the input", input, output.len() * self.size())?;
        self.run(&[Part {
            op,
            ..Part::new(Function::ReduceScatter, output.len()).from(input).to(output)
        }])
    }

    /// Sends and receives in one group, so that a ring of these cannot deadlock.
    pub fn send_recv<T: Element>(
        &self,
        to: usize,
        input: &DeviceArray<T>,
        from: usize,
        output: &mut DeviceArray<T>,
    ) -> Result<(), Error> {
        self.run(&[
            Part { root: to, ..Part::new(Function::Send, input.len()).from(input) },
            Part { root: from, ..Part::new(Function::Recv, output.len()).to(output) },
        ])
    }

    fn run<T: Element>(&self, parts: &[Part<T>]) -> Result<(), Error> {
        if let Some(part) = parts.iter().find(|part| part.root >= self.size()) {
            let message = format!("there is no rank {} among {}", part.root, self.size());
            return Err(Error::Arguments(message));
        }
        self.with_rank(|rank| {
            let (library, seats) = (rank.library(), rank.seat..rank.seat + 1);
            presence::enter(seats, Phase::Enqueue);
            library.group_start()?;
            for part in parts {
                let [input, output] = [part.input, part.output]
                    .map(|it| it.map_or(Span::NULL, |it| it.memory.span()));
                let request = Request::new(
                    part.entry,
                    T::DATATYPE,
                    part.count,
                    rank.comms.home(),
                    rank.streams.main(),
                );
                library.enqueue(Request {
                    input,
                    output,
                    op: part.op.code(),
                    root: part.root as c_int,
                    ..request
                })?;
            }
            rank.settle(library.group_end()?)
        })?;
        self.wait()
    }
}

fn expect_length<T: Element>(
    what: &str,
    array: &DeviceArray<T>,
    length: usize,
) -> Result<(), Error> {
    if array.len() == length {
        return Ok(());
    }
    Err(Error::Arguments(format!("{what} has {} elements, but needs {length}", array.len())))
}
