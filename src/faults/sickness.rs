//! Faults of one part of a machine, for `health` to find. Each names its part, so they are not in
//! the catalogue, whose faults the default suite must catch.

use std::hash::{BuildHasher, RandomState};
use std::sync::OnceLock;
use std::time::Duration;

use super::intercept::Intercept;
use super::scratch::Step;
use super::{Expected, Fault, Hook};
use crate::model::{Function, HOST_ID_VARIABLE, host_name};

const ONE_WRONG_IN: u64 = 100;
const DELAY: Duration = Duration::from_millis(2);

static PLANTED: OnceLock<Sickness> = OnceLock::new();
static FAULT: Fault =
    Fault::new("sickness", "One part is sick.", Expected::WrongData, Hook::Call(|_| true, strike));

enum Sickness {
    WrongBit { rank: u32 },
    SlowLink { from: u32, to: u32 },
    SlowHost { is_this_one: bool },
}

/// `None` if the name is of another family.
fn parse(name: &str) -> Option<Result<Sickness, String>> {
    let (family, part) = name.split_once(':').unwrap_or((name, ""));
    let (sickness, form) = match family {
        "sick-gpu" => (part.parse().ok().map(|rank| Sickness::WrongBit { rank }), "RANK"),
        "slow-link" => {
            let ends = part.split_once(':').and_then(|(a, b)| a.parse().ok().zip(b.parse().ok()));
            (ends.map(|(from, to)| Sickness::SlowLink { from, to }), "SENDER:RECEIVER")
        }
        "slow-host" => {
            let is_this_one =
                host_name() == part || std::env::var(HOST_ID_VARIABLE).is_ok_and(|id| id == part);
            ((!part.is_empty()).then_some(Sickness::SlowHost { is_this_one }), "HOST")
        }
        _ => return None,
    };
    Some(sickness.ok_or_else(|| format!("valid: {family}:{form}")))
}

/// Checks the value of `--plant`.
pub fn plant_name(text: &str) -> Result<String, String> {
    parse(text).map_or_else(|| super::name(text), |sickness| sickness.map(|_| text.to_owned()))
}

/// The fault that `--plant` names. A process can have one.
pub fn to_plant(name: &str) -> Result<&'static Fault, String> {
    let Some(sickness) = parse(name).transpose()? else { return super::find(name) };
    PLANTED.get_or_init(|| sickness);
    Ok(&FAULT)
}

fn strike(call: &mut Intercept) {
    let is_slowed = match PLANTED.get() {
        Some(&Sickness::WrongBit { rank }) if call.rank == rank && call.output.bytes > 0 => {
            if RandomState::new().hash_one(call.turn).is_multiple_of(ONE_WRONG_IN) {
                call.compute(|_, output| output[0] ^= 1);
            }
            false
        }
        Some(&Sickness::SlowLink { from, to }) => {
            (call.facts.entry, call.rank, call.facts.root) == (Function::Send, from, to)
        }
        Some(&Sickness::SlowHost { is_this_one }) => is_this_one,
        _ => false,
    };
    call.before.extend(is_slowed.then_some(Step::Stall(DELAY)));
}
