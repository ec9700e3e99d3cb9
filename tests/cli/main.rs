//! Tests that drive the real binary, as a user would.

mod algorithms;
mod bench;
mod cluster;
mod explaining;
mod failing;
mod gtest;
mod html;
mod loading;
mod msccl_check;
mod msccl_run;
mod passing;
mod reports;
mod sandbox;
mod schema;
mod supervision;
