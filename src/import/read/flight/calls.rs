//! The library's calls that an entry of the flight recorder stands for.

use super::dump::Entry;
use crate::import::job::{Kind, Pieces, Shape};
use crate::model::{Collective, Datatype};

pub enum Amount {
    Count(u64),
    Pieces(Pieces),
}

/// Where the entry stands.
pub struct Context {
    pub seat: u32,
    pub own: u32,
    pub size: u32,
    /// How many entries of its batch come before it.
    pub in_batch: u32,
}

/// The datatype that the library gets, and how many of its elements make one of the tensor.
fn datatype(name: &str) -> Option<(Datatype, u64)> {
    use Datatype::*;
    Some(match name {
        "Float" => (F32, 1),
        "Double" => (F64, 1),
        "Half" => (F16, 1),
        "BFloat16" => (Bf16, 1),
        "Long" => (I64, 1),
        "Int" => (I32, 1),
        "UInt64" => (U64, 1),
        "UInt32" => (U32, 1),
        "Char" => (I8, 1),
        "Byte" | "Bool" | "Float8_e8m0fnu" | "Float4_e2m1fn_x2" => (U8, 1),
        "Short" | "UInt16" => (U8, 2),
        "Float8_e4m3fn" | "Float8_e4m3fnuz" => (E4M3, 1),
        "Float8_e5m2" | "Float8_e5m2fnuz" => (E5M2, 1),
        "ComplexHalf" => (F16, 2),
        "ComplexFloat" => (F32, 2),
        "ComplexDouble" => (F64, 2),
        _ => return None,
    })
}

/// `name` is without its backend. `None` for a call or a datatype that is not known.
pub fn of(entry: &Entry, name: &str, context: &Context) -> Option<Vec<(Shape, Amount)>> {
    use Collective::*;
    let (word, route) = name.split_once(' ').unwrap_or((name, ""));
    let kind = match word.trim_start_matches('_').trim_end_matches("_coalesced") {
        "send" => Kind::Send,
        "recv" => Kind::Recv,
        "all_reduce" | "allreduce" | "all_reduce_barrier" | "barrier" => {
            Kind::Collective(AllReduce)
        }
        "broadcast" | "broadcast_oop" => Kind::Collective(Broadcast),
        "reduce" | "reduce_oop" => Kind::Collective(Reduce),
        "all_gather" | "all_gather_base" | "all_gather_into_tensor" | "allgather_into_tensor" => {
            Kind::Collective(AllGather)
        }
        "reduce_scatter" | "reduce_scatter_base" | "reduce_scatter_tensor" => {
            Kind::Collective(ReduceScatter)
        }
        "gather" => Kind::Collective(Gather),
        "scatter" => Kind::Collective(Scatter),
        "all_to_all" => Kind::Collective(AllToAllV),
        _ => return None,
    };
    let (inputs, outputs) = (&entry.input_sizes, &entry.output_sizes);
    let is_known = |names: &[String]| names.first().is_some_and(|name| datatype(name).is_some());
    // The side that every rank has, and whose length is the API's count.
    let (sizes, names, opposite) = match kind {
        // Some releases record a scatter's sides the other way round.
        Kind::Collective(Scatter) if inputs.len() == 1 && is_known(&entry.input_dtypes) => {
            (inputs, &entry.input_dtypes, outputs)
        }
        Kind::Collective(ReduceScatter | Scatter) => (outputs, &entry.output_dtypes, inputs),
        Kind::Recv if inputs.is_empty() => (outputs, &entry.output_dtypes, inputs),
        _ => (inputs, &entry.input_dtypes, outputs),
    };
    let elements =
        |size: &Vec<u64>| size.iter().fold(1u64, |all, &length| all.saturating_mul(length));
    let is_uneven = word.ends_with("_oop");
    let other = match kind {
        Kind::Send | Kind::Recv => {
            Some(route.rsplit(['>', '-']).next()?.parse().ok().filter(|&it| it < context.size)?)
        }
        // An all-gather of unequal tensors is a batch with a broadcast from each rank in turn.
        _ if is_uneven => Some(context.in_batch % context.size),
        Kind::Collective(Gather | Scatter) => {
            let whole = sizes.first().map_or(0, elements).saturating_mul(context.size.into());
            (opposite.iter().map(elements).fold(0, u64::saturating_add) == whole)
                .then_some(context.own)
        }
        _ => None,
    };
    let call = |index: usize| {
        let (datatype, parts) = datatype(names.get(index)?)?;
        let count = |size| elements(size).saturating_mul(parts);
        let shape = Shape {
            other,
            in_place: matches!(kind, Kind::Collective(AllReduce | Broadcast | Reduce))
                && !is_uneven,
            // PyTorch has a stream for each group.
            stream: u64::from(context.seat) + 1,
            ..Shape::new(context.seat, kind, datatype)
        };
        if !kind.has_pieces() {
            return Some((shape, Amount::Count(count(&sizes[index]))));
        }
        let [sent, received] =
            [inputs, outputs].map(|sizes| Vec::from_iter(sizes.iter().map(count)));
        let fits = sent.len() == received.len() && [1, context.size as usize].contains(&sent.len());
        fits.then_some((shape, Amount::Pieces(Pieces { sent, received })))
    };
    let calls = if kind.has_pieces() { 1 } else { sizes.len() };
    (0..calls).map(call).collect::<Option<Vec<_>>>().filter(|calls| !calls.is_empty())
}
