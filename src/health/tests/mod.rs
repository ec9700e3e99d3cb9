//! Holds the exam to synthetic machines, which cost no time.

mod schedule;
mod sick;
mod sound;
mod synthetic;
