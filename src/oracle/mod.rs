//! What a rank's memory holds before and after a program, and what a difference means.
//!
//! Pure: every byte is a function of the [`Scene`] and its place. See `docs/oracle.md`.

mod data;
mod diagnosis;
mod findings;
mod fold;
mod format;
mod helpers;
mod image;
mod segments;

pub use data::{Data, Scene, host_scalar};
pub use findings::Findings;
pub use helpers::keep_helpers_awake;
pub use image::Image;
pub use segments::{Bytes, Sheet, Timeline};

#[cfg(test)]
mod tests;
