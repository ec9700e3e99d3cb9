//! Reads the steps that make a communicator.

use super::builder::{Builder, Thing};
use super::words::{self, Field, Keys, Verb};
use crate::model::{
    Action, Colors, Config, ConfigField, ConfigValue, MAX_RANKS, Making, Named, fold,
};
use crate::program::Split;
use crate::suite::tree::{Kind, Node, Problem};
use crate::suite::values::{flag, number_in};

impl Builder<'_> {
    pub fn new_comm(&mut self, verb: Verb, keys: &Keys) -> Result<Action, Problem> {
        let (parent, ranks) = (self.comm(keys)?, self.ranks);
        let making = match verb {
            Verb::Split => Making::Split { parent, colors: colors(keys, ranks)? },
            Verb::Shrink => Making::Shrink {
                parent,
                without: words::rank_list(keys.required(Field::Without)?, ranks)?,
                aborts: keys.read(Field::Abort, flag)?.unwrap_or(false),
            },
            Verb::Grow => {
                let outsiders = || {
                    (0..ranks).filter(|&rank| self.teams.place(parent, rank).is_none()).collect()
                };
                let with = keys
                    .get(Field::With)
                    .map_or_else(|| Ok(outsiders()), |it| words::rank_list(it, ranks))?;
                let root =
                    keys.read(Field::Root, |text| words::rank(text, self.teams.largest(parent)))?;
                Making::Grow { parent, with, root: root.unwrap_or(0) }
            }
            _ => init(keys, ranks)?,
        };
        let comm = self.make(Thing::Comm, keys.required(Field::As)?)?;
        self.teams.add(comm, &making);
        let config = keys.get(Field::Config).map(config).transpose()?;
        self.program.configs.extend(config.map(|config| (comm, config)));
        Ok(Action::NewComm { comm, making })
    }
}

fn init(keys: &Keys, ranks: u32) -> Result<Making, Problem> {
    let ids = keys.read(Field::Ids, |text| number_in(text, 1..=MAX_RANKS))?;
    let without = keys.get(Field::Without).map(|node| words::rank_list(node, ranks)).transpose()?;
    let rival = |fields: &[Field], rule| match fields.iter().find_map(|&field| keys.get(field)) {
        Some(node) => Err(node.problem(rule)),
        None => Ok(()),
    };
    if keys.read(Field::All, flag)? == Some(true) {
        let rule = "ncclCommInitAll takes neither `ids`, `without` nor a `config`";
        return rival(&[Field::Ids, Field::Without, Field::Config], rule).map(|()| Making::All);
    }
    match without {
        Some(without) => rival(&[Field::Ids], "give `ids` or `without`, not both")
            .map(|()| Making::Unfinished { without }),
        None => Ok(ids.map_or(Making::Init, |ids| Making::Scalable { ids })),
    }
}

fn config(node: &Node) -> Result<Config, Problem> {
    let entry = |(field, node): (ConfigField, &Node)| {
        let value = node.read(|text| match field.is_text() {
            true if text.contains('\0') => Err("a C string cannot hold a zero byte".to_owned()),
            true => Ok(ConfigValue::Text(text.to_owned())),
            false => number_in(text, 0..=i32::MAX as u32).map(|it| ConfigValue::Number(it as i32)),
        });
        Ok((field, value?))
    };
    node.mapping(|text| ConfigField::from_name(text).map(Some))?.into_iter().map(entry).collect()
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
