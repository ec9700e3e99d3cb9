//! What a rank's memory holds before and after a program, and what a difference means.
//!
//! Pure: every byte is a function of the [`Scene`] and its place. See `docs/oracle.md`.

mod data;
mod diagnosis;
mod exchange;
mod findings;
mod fold;
mod format;
mod image;
mod layout;

pub use exchange::Piece;
pub use findings::Findings;
pub use image::{Image, Scene};
pub use layout::Arguments;

#[cfg(test)]
mod tests;
