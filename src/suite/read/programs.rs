//! The axes, groups and calls of one test.

use super::{Reader, optional, required};
use crate::model::{Collective, Named, map_of, named_enum};
use crate::suite::fields::Fields;
use crate::suite::keys::{DEFAULTS, Listing, Mapping};
use crate::suite::number::duration_with_unit;
use crate::suite::setting::Pick;
use crate::suite::space::{check_fruitful, checking_effort};
use crate::suite::steps::StepsText;
use crate::suite::template::GroupTemplate;
use crate::suite::tree::{Kind, Node, Problem};
use crate::suite::values::{axis_item, call_setting, distinct, flag, is_all};
use crate::suite::{Key, Setting, Steps, Template, parse_number};

const MAX_CALLS: usize = 1024;
const MAX_EFFORT: usize = 1_000_000;

named_enum! {
    pub enum Combine: "way to combine" {
        Product = "product",
        Pairwise = "pairwise" | "pairs",
    }
}

/// Values with the nodes that name them.
type Written<'a> = Vec<(Setting, &'a Node)>;

impl Reader {
    pub(super) fn steps(&mut self, fields: &Fields) -> Result<Steps, Problem> {
        let mut axes = Vec::new();
        for (&key, &node) in fields.range(..Key::Ranks) {
            match key {
                Key::Datatype
                | Key::Op
                | Key::Count
                | Key::Memory
                | Key::LeakCheck
                | Key::Repeats => {
                    let items = node.leaves()?.into_iter().map(|item| axis_item(key, item));
                    let values = distinct(items.collect::<Result<Vec<_>, _>>()?.concat());
                    self.spend(node, values.len())?;
                    axes.push(values);
                }
                _ if (Key::Buffers..=Key::LatencyLimit).contains(&key) => {}
                _ => {
                    return Err(node.problem(format!(
                        "a test with `steps` takes no `{key}`: of the axes, only datatypes, ops, counts, memory, repeats and leak_check apply to steps"
                    )));
                }
            }
        }
        let own = |key| fields.get(&key).map(|&node| node.clone());
        let text = StepsText {
            buffers: own(Key::Buffers),
            setup: own(Key::Setup),
            steps: fields[&Key::Steps].clone(),
            key: optional(fields, Key::Data, parse_number)?,
            own_windows: optional(fields, Key::OwnWindows, flag)?.unwrap_or(false),
            returns_at_once: optional(fields, Key::ReturnsAtOnce, flag)?.unwrap_or(false),
            latency_limit: optional(fields, Key::LatencyLimit, duration_with_unit)?,
        };
        Steps::new(self.source.clone(), text, axes)
    }

    /// Lists inside a list are spliced, as aliases need, even if they look like a table.
    fn warn_of_table(&mut self, counts: &Node, template: &Template) {
        let Kind::List(rows) = &counts.kind else { return };
        let is_row =
            |row: &Node| matches!(&row.kind, Kind::List(items) if items.len() == rows.len());
        let has_shape = |it: &Setting| matches!(it, Setting::Collective(it) if it.has_shape());
        if rows.len() > 1
            && rows.iter().all(is_row)
            && template.values(Key::Collective).iter().all(has_shape)
        {
            let warning = "each of these counts makes a case of its own; a table of counts belongs \
                           in a step: `all_to_all_v: {from: a, to: b, counts: [[0, 5], [3, 0]]}`";
            self.warnings.push(self.place(counts).error(warning.to_owned()).to_string());
        }
    }

    pub(super) fn template(&mut self, node: &Node, fields: &Fields) -> Result<Template, Problem> {
        if let Some((key, node)) = fields.range(Key::Buffers..=Key::Data).next() {
            return Err(node.problem(format!("`{key}` belongs to a test with `steps`")));
        }
        let listed = DEFAULTS.iter().filter(|(_, listing)| *listing == Listing::Listed);
        let mut axes = map_of(listed.map(|&(it, _)| (it.key(), vec![it])));
        // `all` means all that apply, so only values given by name must be in some case.
        let mut named = Written::new();
        for (&key, list) in fields.range(..=Key::Repeats) {
            let mut values = Vec::new();
            for item in list.leaves()? {
                let settings = axis_item(key, item)?;
                self.spend(item, settings.len() - 1)?;
                if item.text().is_ok_and(|text| !is_all(text)) && settings.len() == 1 {
                    named.push((settings[0], item));
                }
                values.extend(settings);
            }
            axes.insert(key, distinct(values));
        }

        let inherits = fields.contains_key(&Key::Collective) || fields.contains_key(&Key::Msccl);
        let mut calls = Calls { inherits, own: Vec::new() };
        let (calls_node, groups): (_, Vec<GroupTemplate>) =
            match (fields.get(&Key::Groups), fields.get(&Key::Calls)) {
                (Some(&list), _) => {
                    let groups = list.items()?.iter().map(|group| calls.group(group));
                    (list, groups.collect::<Result<_, _>>()?)
                }
                (None, Some(&list)) => (list, vec![calls.list(list, None, &Fields::new())?]),
                (None, None) => {
                    if !inherits {
                        required(node, fields, Key::Collective)?;
                    }
                    (node, vec![GroupTemplate { graph: None, calls: vec![Vec::new()] }])
                }
            };
        let names_collective =
            |own: &Vec<Setting>| own.iter().any(|it| it.key() == Key::Collective);
        let mut open = Vec::new();
        if !fields.contains_key(&Key::Collective)
            && !groups.iter().flat_map(|group| &group.calls).all(names_collective)
        {
            open.extend([Key::Collective, Key::Count, Key::Root, Key::InPlace]);
            open.retain(|key| !fields.contains_key(key));
            // Between them they take every axis, so the other settings can be checked now.
            let stand_ins = [Collective::AllReduce, Collective::Reduce];
            axes.insert(Key::Collective, stand_ins.map(Setting::Collective).into());
        }
        let numbered = named.iter().chain(&calls.own).filter_map(|(value, node)| {
            let Some(Pick::Rank(rank)) = value.pick() else { return None };
            Some((value.key(), rank, self.place(node)))
        });
        let template = Template {
            groups,
            axes,
            open,
            latency_limit: optional(fields, Key::LatencyLimit, duration_with_unit)?,
            pairwise: optional(fields, Key::Combine, Named::from_name)? == Some(Combine::Pairwise),
            highest_rank: numbered.max_by_key(|(_, rank, _)| *rank),
        };
        if template.own_settings().count() > MAX_CALLS {
            return Err(calls_node.problem(format!("more than the limit of {MAX_CALLS} calls")));
        }
        self.effort += checking_effort(&template);
        if self.effort > MAX_EFFORT {
            let message = format!("the file is over the limit of {MAX_EFFORT} settings to check");
            return Err(node.problem(message));
        }
        fields
            .get(&Key::Count)
            .into_iter()
            .for_each(|counts| self.warn_of_table(counts, &template));
        let values: Vec<_> = named.iter().map(|(value, _)| *value).collect();
        check_fruitful(&template, &values).map_err(|barren| {
            match named.iter().find(|(value, _)| Some(*value) == barren.setting) {
                Some((value, node)) => {
                    let key = value.key();
                    node.problem(format!("`{key}: {value}` gives no case: {}", barren.rule))
                }
                None => calls_node.problem(format!("the test has no case: {}", barren.rule)),
            }
        })?;
        Ok(template)
    }
}

struct Calls<'a> {
    /// Whether the test names a collective for calls that name none.
    inherits: bool,
    own: Written<'a>,
}

impl<'a> Calls<'a> {
    /// A list of calls, or a mapping: `graph`, and either `calls` and what they share or one call.
    fn group(&mut self, node: &'a Node) -> Result<GroupTemplate, Problem> {
        if !matches!(node.kind, Kind::Map(_)) {
            return self.list(node, None, &Fields::new());
        }
        let mut shared = node.fields(&Mapping::Group.keys())?;
        let graph = shared.remove(&Key::Graph).map(|node| node.read(flag)).transpose()?;
        match shared.remove(&Key::Calls) {
            Some(list) => self.list(list, graph, &shared),
            None => Ok(GroupTemplate { graph, calls: vec![self.call(node, &shared)?] }),
        }
    }

    fn list(
        &mut self,
        list: &'a Node,
        graph: Option<bool>,
        shared: &Fields<'a>,
    ) -> Result<GroupTemplate, Problem> {
        let mut calls = Vec::new();
        for node in list.leaves()? {
            let mut fields = shared.clone();
            match node.kind {
                Kind::Text(_) => fields.extend([(Key::Collective, node)]),
                _ => fields.extend(node.fields(Key::of_call())?),
            }
            calls.push(self.call(node, &fields)?);
        }
        Ok(GroupTemplate { graph, calls })
    }

    fn call(&mut self, node: &Node, fields: &Fields<'a>) -> Result<Vec<Setting>, Problem> {
        if !self.inherits {
            required(node, fields, Key::Collective)?;
        }
        let read = |(&key, &node)| {
            let setting = call_setting(key, node)?;
            self.own.push((setting, node));
            Ok(setting)
        };
        fields.iter().map(read).collect()
    }
}
