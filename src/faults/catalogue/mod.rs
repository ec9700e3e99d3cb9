//! The faults. Each is narrow, as those that ship are: it needs a certain call to show.

mod arithmetic;
mod lifecycle;
mod placement;
mod state;

use super::{Expected, Facts, Fault, Hook, Intercept};
use crate::model::{Datatype, Op};
use crate::native::abi;

pub fn all() -> impl Iterator<Item = &'static Fault> + Clone {
    [placement::FAULTS, arithmetic::FAULTS, state::FAULTS, lifecycle::FAULTS].into_iter().flatten()
}

/// A fault that acts on the calls for which `is_due` holds.
const fn on_call(
    name: &'static str,
    summary: &'static str,
    expected: Expected,
    is_due: fn(&Facts) -> bool,
    act: fn(&mut Intercept),
) -> Fault {
    Fault::new(name, summary, expected, Hook::Call(is_due, act))
}

fn use_op(call: &mut Intercept, op: Op) {
    call.request.op = abi::op_code(op).unwrap_or_default();
}

fn use_datatype(call: &mut Intercept, datatype: Datatype) {
    call.request.datatype = abi::datatype_code(datatype);
}
