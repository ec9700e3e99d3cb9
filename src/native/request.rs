//! The arguments of one communication call, as the C API takes them.

use std::ffi::c_int;

use super::library::Comm;
use super::runtime::{Address, Stream};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    AllReduce,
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
