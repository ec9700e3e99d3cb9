//! Reads a list of steps, and each step that is not a call.

use super::builder::{Builder, Thing};
use super::words::{self, Field, Keys, Verb, Word, word_and_value};
use crate::model::{Action, CommChange, CommEnd, RankSet, Step};
use crate::suite::tree::{Node, Problem};
use crate::suite::values::{count, number_in};

/// The first is the one that may be written alone.
pub fn fields_of(verb: Verb) -> &'static [Field] {
    use Field::*;
    match verb {
        Verb::Send | Verb::Recv | Verb::Put | Verb::Signal | Verb::Wait | Verb::Sync => &[],
        Verb::Group => &[Calls, Ranks, Thread, Device],
        Verb::Fill => &[To, Count, Ranks, Id],
        Verb::Check => &[Buffer, Ranks],
        Verb::Copy => &[From, To, Count, Stream, Ranks],
        Verb::Delay => &[Time, Stream, Ranks],
        Verb::Sleep => &[Time, Ranks],
        Verb::After => &[Leader, Stream, Ranks],
        Verb::Capture => &[As, Steps, Stream],
        Verb::Launch => &[Graph, Stream],
        Verb::EndGraph => &[Graph],
        Verb::Register | Verb::Deregister => &[Buffer, Comm, Thread, Device],
        Verb::NewStream => &[As],
        Verb::EndStream => &[Stream],
        Verb::Init => &[As, Ids, All, Without, Config, Thread],
        Verb::Split => &[As, Comm, Colors, Keys, Config, Thread, Device],
        Verb::Shrink => &[As, Comm, Without, Abort, Config, Thread, Device],
        Verb::Grow => &[As, Comm, With, Root, Config, Thread],
        Verb::Suspend | Verb::Resume | Verb::Revoke | Verb::Destroy | Verb::Abort => {
            &[Comm, Thread, Device]
        }
    }
}

impl Builder<'_> {
    pub fn add_steps(&mut self, list: &Node) -> Result<(), Problem> {
        for node in list.leaves()? {
            match word_and_value(node)? {
                (Word::Collective(_), _) => self.add_lone_call(node)?,
                (Word::Verb(verb), _) if verb.is_call() => self.add_lone_call(node)?,
                (Word::Verb(verb), value) => {
                    let keys = Keys::new(node, value, fields_of(verb))?;
                    let on = keys.ranks(self.ranks)?;
                    let action = self.action(verb, &keys, &on)?;
                    let on = if verb == Verb::Group { RankSet::All } else { on };
                    self.push(node, Step { on, action, manner: keys.manner()? })?;
                    if verb == Verb::Capture {
                        self.add_steps(keys.required(Field::Steps)?)?;
                        self.push(node, Action::EndCapture.into())?;
                    }
                }
            }
        }
        Ok(())
    }

    fn change(&mut self, comm: &Node, change: CommChange) -> Result<Action, Problem> {
        Ok(Action::ChangeComm { comm: self.named(Thing::Comm, comm)?, change })
    }

    fn action(&mut self, verb: Verb, keys: &Keys, on: &RankSet) -> Result<Action, Problem> {
        let main = || keys.required(fields_of(verb)[0]);
        let (count, stream) =
            (keys.read(Field::Count, count)?, self.stream(keys.get(Field::Stream))?);
        Ok(match verb {
            Verb::Send | Verb::Recv | Verb::Put | Verb::Signal | Verb::Wait | Verb::Sync => {
                Action::Sync
            }
            Verb::Group => self.add_group(main()?, on)?,
            Verb::Fill => {
                let (own, next) =
                    (keys.read(Field::Id, |text| number_in(text, 0..=u32::MAX))?, self.next_fill());
                Action::Fill { id: own.unwrap_or(next), view: self.view(main()?)?, count }
            }
            Verb::Check => Action::Check { buffer: self.buffer(main()?)? },
            Verb::Copy => Action::Copy {
                from: self.view(main()?)?,
                to: self.view(keys.required(Field::To)?)?,
                count,
                stream,
            },
            Verb::Delay => Action::Delay { time: main()?.read(words::pause)?, stream },
            Verb::Sleep => Action::Sleep { time: main()?.read(words::pause)? },
            Verb::After => Action::After { leader: self.stream(Some(main()?))?, stream },
            Verb::Capture => {
                Action::BeginCapture { graph: self.make(Thing::Graph, main()?)?, stream }
            }
            Verb::Launch => Action::Launch { graph: self.named(Thing::Graph, main()?)?, stream },
            Verb::EndGraph => Action::EndGraph { graph: self.end(Thing::Graph, main()?)? },
            Verb::Register => {
                Action::Register { buffer: self.buffer(main()?)?, comm: self.comm(keys)? }
            }
            Verb::Deregister => {
                Action::Deregister { buffer: self.buffer(main()?)?, comm: self.comm(keys)? }
            }
            Verb::NewStream => Action::NewStream { stream: self.make(Thing::Stream, main()?)? },
            Verb::EndStream => Action::EndStream { stream: self.end(Thing::Stream, main()?)? },
            Verb::Init | Verb::Split | Verb::Shrink | Verb::Grow => self.new_comm(verb, keys)?,
            Verb::Suspend => self.change(main()?, CommChange::Suspend)?,
            Verb::Resume => self.change(main()?, CommChange::Resume)?,
            Verb::Revoke => self.change(main()?, CommChange::Revoke)?,
            Verb::Destroy => {
                Action::EndComm { comm: self.end(Thing::Comm, main()?)?, end: CommEnd::Destroy }
            }
            Verb::Abort => {
                Action::EndComm { comm: self.end(Thing::Comm, main()?)?, end: CommEnd::Abort }
            }
        })
    }
}
