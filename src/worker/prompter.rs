//! Reads the supervisor's commands ahead, and works out what their cases expect while earlier ones
//! run. For a small case that takes a fifth of its time.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, SendError, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};

use super::context::Context;
use super::interpret::Expectations;
use super::stack;
use crate::model::{Case, Work, lock};
use crate::wire::{Assignment, Command};

/// Enough to cover the time that the prompter takes to wake. A large program's take much memory.
const MOST_AHEAD: usize = 2;

pub struct Cue {
    pub command: Command,
    /// For each case of the command that is a program.
    pub programs: Vec<Expectations>,
}

impl Cue {
    fn new(command: Command, assignment: &Assignment) -> Self {
        let programs = cases_of(&command).iter().filter_map(|it| Expectations::of(it, assignment));
        Self { programs: programs.collect(), command }
    }

    /// Whether it may measure the heap or the time, which the prompter's work would add to.
    fn needs_peace(&self) -> bool {
        let is_plain = |case: &Case| matches!(&case.work, Work::Program(it) if !it.is_measured());
        !cases_of(&self.command).iter().all(is_plain)
    }
}

fn cases_of(command: &Command) -> &[Case] {
    match command {
        Command::Run { case, .. } => std::slice::from_ref(case),
        Command::RunAbreast(cases) => cases,
        _ => &[],
    }
}

/// `None` only takes up a place in the queue.
type Place = Option<Arc<Cue>>;

pub struct Prompter {
    queue: Mutex<Receiver<Place>>,
}

impl Prompter {
    pub fn start(context: &'static Context) -> Self {
        let (sender, queue) = sync_channel(MOST_AHEAD);
        std::thread::spawn(move || {
            stack::make_room();
            let commands = std::iter::from_fn(|| context.channel.receive());
            prompt(commands.map(|command| Cue::new(command, &context.assignment)), sender)
        });
        Self { queue: Mutex::new(queue) }
    }

    /// `None` once the supervisor has hung up.
    pub fn next(&self) -> Option<Arc<Cue>> {
        lock(&self.queue).iter().flatten().next()
    }
}

fn prompt(cues: impl Iterator<Item = Cue>, to: SyncSender<Place>) -> Result<(), SendError<Place>> {
    for cue in cues.map(Arc::new) {
        to.send(Some(cue.clone()))?;
        // A rank will meet the same panic, and report it for the right case.
        let _ = catch_unwind(AssertUnwindSafe(|| cue.programs.iter().for_each(|it| it.work_out())));
        if cue.needs_peace() {
            // The last of these fits only once the next cue is asked for.
            (0..=MOST_AHEAD).try_for_each(|_| to.send(None))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
    use std::time::Duration;

    use super::*;
    use crate::model::{Layout, Mode};

    #[test]
    fn it_reads_on_at_once_unless_the_case_in_hand_needs_peace() {
        let case = Case::new("T.A".to_owned(), Layout::new(Mode::Single, 1), Work::Function);
        let commands = [Command::Finish, Command::Run { case, goes_on: false }, Command::Finish];
        let ((sender, queue), (note, read)) = (sync_channel(MOST_AHEAD), sync_channel(3));
        let is_over = &AtomicBool::new(false);
        let cues = commands.into_iter().map(move |command| {
            note.send(is_over.load(SeqCst)).unwrap();
            Cue { command, programs: Vec::new() }
        });
        std::thread::scope(|scope| {
            let prompter = Prompter { queue: Mutex::new(queue) };
            scope.spawn(|| prompt(cues, sender));
            assert_eq!(Vec::from_iter(read.iter().take(2)), [false, false]);
            let peace = [(); 2].map(|()| prompter.next().unwrap().needs_peace());
            // Time for a prompter that does not stand still to show it.
            std::thread::sleep(Duration::from_millis(20));
            is_over.store(true, SeqCst);
            assert!(prompter.next().is_some() && prompter.next().is_none());
            assert_eq!((peace, read.recv()), ([false, true], Ok(true)));
        });
    }
}
