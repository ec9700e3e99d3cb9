//! Which optional functions a release must have. One that is missing there would only be skipped.

use super::abi::Table;
use crate::model::{Flavor, Version};

/// RCCL's version numbers do not tell whether it has the newer functions.
const NONE_KNOWN: Version = Version(u32::MAX, 0, 0);

/// Functions, with the first releases of NCCL and of RCCL that are known to have them.
const SINCE: [(&[&str], Version, Version); 15] = [
    (&["ncclBcast", "ncclCommInitAll", "ncclCommCuDevice"], Version(2, 4, 0), Version(2, 4, 0)),
    (&["ncclSend", "ncclRecv"], Version(2, 7, 3), Version(2, 7, 8)),
    (&["ncclRedOpCreatePreMulSum", "ncclRedOpDestroy"], Version(2, 11, 4), Version(2, 11, 4)),
    (&["ncclCommInitRankConfig", "ncclCommFinalize"], Version(2, 14, 3), Version(2, 14, 3)),
    (&["ncclCommSplit"], Version(2, 18, 1), Version(2, 18, 3)),
    (&["ncclMemAlloc", "ncclMemFree"], Version(2, 19, 3), Version(2, 20, 5)),
    (&["ncclCommRegister", "ncclCommDeregister"], Version(2, 19, 3), Version(2, 20, 5)),
    (&["ncclCommWindowRegister", "ncclCommWindowDeregister"], Version(2, 27, 3), Version(2, 27, 7)),
    (&["ncclGather", "ncclScatter", "ncclAlltoAll"], Version(2, 28, 3), Version(2, 8, 4)),
    (&["ncclCommInitRankScalable"], Version(2, 23, 4), NONE_KNOWN),
    (&["ncclCommShrink"], Version(2, 27, 3), NONE_KNOWN),
    (&["ncclCommRevoke"], Version(2, 28, 7), NONE_KNOWN),
    (&["ncclCommGetUniqueId", "ncclCommGrow"], Version(2, 29, 2), NONE_KNOWN),
    (&["ncclPutSignal", "ncclSignal", "ncclWaitSignal"], Version(2, 29, 2), NONE_KNOWN),
    (&["ncclCommSuspend", "ncclCommResume", "ncclCommMemStats"], Version(2, 29, 7), NONE_KNOWN),
];

pub fn check(table: &Table, flavor: Flavor, version: Version) -> Result<(), String> {
    let due = SINCE
        .iter()
        .filter(|(_, nccl, rccl)| version >= if flavor == Flavor::Rccl { *rccl } else { *nccl });
    let due = due.flat_map(|(symbols, ..)| symbols.iter().copied());
    let missing = Vec::from_iter(due.filter(|symbol| table.address_of(symbol).is_none()));
    if missing.is_empty() {
        return Ok(());
    }
    Err(format!("the library says that it is version {version}, but lacks {}", missing.join(", ")))
}
