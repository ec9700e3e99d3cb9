//! Why a case cannot run here, or has not proved what it is for.

pub mod choices;
pub mod eligibility;
pub mod msccl;
pub mod refusals;
mod sharing;
mod verdict;
