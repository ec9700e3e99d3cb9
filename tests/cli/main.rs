//! Tests that drive the real binary, as a user would.

mod algorithms;
mod bench;
mod cluster;
mod ending;
mod evidence;
mod expecting;
mod explaining;
mod failing;
mod files;
mod gtest;
mod html;
mod lasting;
mod loading;
mod msccl_check;
mod msccl_run;
mod overlap;
mod passing;
mod reports;
mod reruns;
mod sandbox;
mod schema;
mod selection;
mod stacks;
mod steps;
mod stored;
mod supervision;
