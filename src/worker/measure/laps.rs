//! Times each launch of a program, and then checks all that they wrote.

use std::time::Instant;

use crate::model::{Action, Phase};
use crate::native::runtime::{Event, EventUse};
use crate::wire::Pass;
use crate::worker::halt::Stop;
use crate::worker::interpret::{Run, issue};

/// For a program of fills and then calls on the main stream. The first call has no lap, since it
/// waits for the peers to arrive.
pub fn time_each_launch(mut run: Run) -> Result<Pass, Stop> {
    run.within_setup(|run| {
        let start = Instant::now();
        run.fill(None)?;
        let in_library = Instant::now();
        launch_all(run)?;
        run.pass.timing.library += in_library.elapsed();
        run.check(None)?;
        run.pass.timing.harness += start.elapsed().saturating_sub(run.pass.timing.library);
        Ok(())
    })?;
    Ok(run.pass)
}

fn launch_all(run: &mut Run) -> Result<(), Stop> {
    let Run { driver, script, pass, .. } = run;
    let launches = Vec::from_iter(script.program.actions().filter_map(|action| match action {
        Action::Calls { calls, grouped } => Some((calls, *grouped)),
        _ => None,
    }));
    let (first_seat, mut events) = (driver.first_seat(), Vec::<Vec<Event>>::new());
    driver.each(|rank| {
        let own = launches.iter().map(|_| rank.runtime().create_event(EventUse::Timing));
        events.push(own.collect::<Result<_, _>>()?);
        Ok(())
    })?;
    let mut in_calls = Vec::new();
    driver.enter(Phase::Enqueue);
    for (lap, (calls, grouped)) in launches.into_iter().enumerate() {
        let start = Instant::now();
        issue(driver, script, calls.clone(), grouped)?;
        in_calls.push(start.elapsed());
        driver.each(|rank| {
            Ok(rank.runtime().record(&events[rank.seat - first_seat][lap], rank.streams.main())?)
        })?;
    }
    driver.wait(Phase::Check)?;
    driver.each(|rank| {
        let own = std::mem::take(&mut events[rank.seat - first_seat]);
        let times = own.windows(2).map(|pair| rank.runtime().elapsed(&pair[0], &pair[1]));
        // A stream that lags behind the host hides a call that was slow to return.
        let micros = times.zip(&in_calls[1..]).map(|(on_stream, &in_call)| {
            on_stream.map(|time| time.max(in_call).as_secs_f32() * 1e6)
        });
        pass.laps.by_rank.push((rank.index, micros.collect::<Result<_, _>>()?));
        Ok(own.into_iter().try_for_each(|event| rank.runtime().destroy_event(event))?)
    })
}
