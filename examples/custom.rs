//! Tests that a suite file cannot express. Run them with `cargo run --release --example custom`.

use cclcheck::{Communicator, Error, Harness, Op};

/// A reduce-scatter and then an all-gather must give what one all-reduce gives.
fn two_steps_equal_one(comm: &Communicator) -> Result<(), Error> {
    const SHARE: usize = 1001;
    let values: Vec<i64> =
        (0..SHARE * comm.size()).map(|i| (i * (comm.rank() + 3)) as i64).collect();
    let mut direct = comm.array(&values)?;
    let mut share = comm.array(&[0; SHARE])?;
    let mut gathered = comm.array(&vec![0; values.len()])?;

    comm.reduce_scatter(&direct, &mut share, Op::Sum)?;
    comm.all_gather(&share, &mut gathered)?;
    comm.all_reduce_in_place(&mut direct, Op::Sum)?;
    assert!(gathered.to_vec()? == direct.to_vec()?, "the two ways differ");
    Ok(())
}

/// Only the root of a reduce has an output.
fn root_gets_the_highest_rank(comm: &Communicator) -> Result<(), Error> {
    let own = comm.array(&[comm.rank() as f32])?;
    if comm.rank() != 0 {
        return comm.reduce_to(0, &own, Op::Max);
    }
    let mut highest = comm.array(&[-1.0])?;
    comm.reduce(&own, &mut highest, Op::Max)?;
    assert_eq!(highest.to_vec()?, [(comm.size() - 1) as f32]);
    Ok(())
}

fn main() -> std::process::ExitCode {
    Harness::new()
        .test("Custom.TwoStepsEqualOne", two_steps_equal_one)
        .test("Custom.RootGetsTheHighestRank", root_gets_the_highest_rank)
        .main()
}
