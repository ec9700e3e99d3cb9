//! The arguments of one communication call, as the C API takes them.

use std::ffi::c_int;

use super::abi;
use super::library::Comm;
use super::runtime::{Address, Stream};
use crate::model::Datatype;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    AllReduce,
    AllReduceWithBias,
    Reduce,
    Broadcast,
    Bcast,
    AllGather,
    ReduceScatter,
    Gather,
    Scatter,
    AllToAll,
    AllToAllV,
    Send,
    Recv,
}

/// Counts and displacements by peer, in elements.
#[derive(Clone, Debug, Default)]
pub struct Pieces {
    pub counts: Vec<usize>,
    pub offsets: Vec<usize>,
}

/// An entry ignores the fields that its C function has no parameter for.
#[derive(Clone, Debug)]
pub struct Request {
    pub entry: Entry,
    pub input: Address,
    pub output: Address,
    pub bias: Address,
    pub count: usize,
    pub datatype: c_int,
    pub op: c_int,
    /// The root, or the peer of a send or a receive.
    pub root: c_int,
    pub sends: Pieces,
    pub receives: Pieces,
    pub comm: Comm,
    pub stream: Stream,
}

impl Request {
    /// With null buffers, the op sum and root 0.
    pub fn new(entry: Entry, datatype: Datatype, count: usize, comm: Comm, stream: Stream) -> Self {
        let (datatype, (sends, receives)) = (abi::datatype_code(datatype), Default::default());
        Self {
            entry,
            input: 0,
            output: 0,
            bias: 0,
            count,
            datatype,
            op: 0,
            root: 0,
            sends,
            receives,
            comm,
            stream,
        }
    }
}
