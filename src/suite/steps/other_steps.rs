//! Reads a list of steps, and each step that is not a call.

use super::builder::{Builder, Thing};
use super::words::{self, Field, Keys, Verb, Word, word_and_value};
use crate::model::{Action, Colors, CommEnd, Making, Named, RankSet, Step, fold};
use crate::program::Split;
use crate::suite::tree::{Kind, Node, Problem};
use crate::suite::values::{count, number_in};

/// The first is the one that may be written alone.
pub fn fields_of(verb: Verb) -> &'static [Field] {
    use Field::*;
    match verb {
        Verb::Send | Verb::Recv | Verb::Sync => &[],
        Verb::Group => &[Calls, Ranks],
        Verb::Fill => &[To, Count, Ranks, Id],
        Verb::Check => &[Buffer, Ranks],
        Verb::Copy => &[From, To, Count, Stream, Ranks],
        Verb::Delay => &[Time, Stream, Ranks],
        Verb::Sleep => &[Time, Ranks],
        Verb::After => &[Leader, Stream, Ranks],
        Verb::Capture => &[As, Steps, Stream],
        Verb::Launch => &[Graph, Stream],
        Verb::EndGraph => &[Graph],
        Verb::Register | Verb::Deregister => &[Buffer, Comm],
        Verb::NewStream | Verb::Init => &[As],
        Verb::EndStream => &[Stream],
        Verb::Split => &[As, Comm, Colors, Keys],
        Verb::Destroy | Verb::Abort => &[Comm],
    }
}

impl Builder<'_> {
    pub fn add_steps(&mut self, list: &Node) -> Result<(), Problem> {
        for node in list.leaves()? {
            match word_and_value(node)? {
                (Word::Collective(_) | Word::Verb(Verb::Send | Verb::Recv), _) => {
                    self.add_lone_call(node)?
                }
                (Word::Verb(verb), value) => {
                    let keys = Keys::new(node, value, fields_of(verb))?;
                    let on = keys.ranks(self.ranks)?;
                    let action = self.action(verb, &keys, &on)?;
                    self.push(
                        node,
                        Step { on: if verb == Verb::Group { RankSet::All } else { on }, action },
                    )?;
                    if verb == Verb::Capture {
                        self.add_steps(keys.required(Field::Steps)?)?;
                        self.push(node, Action::EndCapture.into())?;
                    }
                }
            }
        }
        Ok(())
    }

    fn action(&mut self, verb: Verb, keys: &Keys, on: &RankSet) -> Result<Action, Problem> {
        let main = || keys.required(fields_of(verb)[0]);
        let (count, stream) =
            (keys.read(Field::Count, count)?, self.stream(keys.get(Field::Stream))?);
        Ok(match verb {
            Verb::Send | Verb::Recv | Verb::Sync => Action::Sync,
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
            Verb::Init | Verb::Split => {
                let making = match verb {
                    Verb::Split => Making::Split {
                        parent: self.comm(keys)?,
                        colors: colors(keys, self.ranks)?,
                    },
                    _ => Making::Init,
                };
                let comm = self.make(Thing::Comm, main()?)?;
                self.teams.add(comm, &making);
                Action::NewComm { comm, making }
            }
            Verb::Destroy => {
                Action::EndComm { comm: self.end(Thing::Comm, main()?)?, end: CommEnd::Destroy }
            }
            Verb::Abort => {
                Action::EndComm { comm: self.end(Thing::Comm, main()?)?, end: CommEnd::Abort }
            }
        })
    }
}

/// A list with an entry for each rank, or the name of a way to split.
fn colors(keys: &Keys, ranks: u32) -> Result<Colors, Problem> {
    let color = |text: &str| match fold(text).as_str() {
        "none" => Ok(None),
        _ => number_in(text, 0..=i32::MAX as u32).map(|color| Some((color as i32, 0))),
    };
    let mut colors = match keys.required(Field::Colors)? {
        Node { kind: Kind::List(items), .. } => {
            items.iter().map(|item| item.read(color)).collect::<Result<_, _>>()?
        }
        word => word.read(Split::from_name)?.colors(ranks),
    };
    let Some(order) = keys.get(Field::Keys) else { return Ok(colors) };
    if order.items()?.len() != colors.len()
        || !matches!(keys.required(Field::Colors)?.kind, Kind::List(_))
    {
        return Err(order.problem("`keys` needs a list of `colors`, and an entry for each"));
    }
    for (choice, item) in colors.iter_mut().zip(order.items()?) {
        let key = item.read(|text| {
            text.parse().map_err(|_| format!("`{text}` is not a key, which is a 32-bit integer"))
        })?;
        *choice = choice.map(|(color, _)| (color, key));
    }
    Ok(colors)
}
