//! Makes communicators.

use super::lines::{Line, merged};
use super::text::{listed, string};
use super::writer::Writer;
use crate::model::{ConfigValue, Init, Making, Mode, WORLD};

/// As a run does, it takes `ncclCommInitAll` where one thread makes them all for this case alone.
pub fn make_world(writer: &mut Writer) {
    let (subject, layout) = (writer.subject, writer.subject.layout);
    let is_own =
        subject.program.uses_up(WORLD) && matches!(subject.mode(), None | Some(Mode::Single));
    let is_at_once = layout.blocking && (layout.init == Init::Together || is_own);
    if is_at_once && subject.is_on_gpu() && layout.ranks > 1 {
        writer.nest("if (is_shared())", |writer| make(writer, WORLD, &Making::Init));
        writer.nest("else", |writer| make(writer, WORLD, &Making::All));
    } else {
        make(writer, WORLD, if is_at_once { &Making::All } else { &Making::Init });
    }
}

pub fn make(writer: &mut Writer, comm: usize, making: &Making) {
    let (subject, teams) = (writer.subject, writer.subject.teams());
    let (ranks, own) = (subject.layout.ranks, writer.declare("ncclComm_t", subject.comm(comm)));
    if comm != WORLD {
        writer.each(vec![format!("{own} = NULL;")]);
    }
    if let Making::Unfinished { .. } = making {
        return begin_init(writer, comm);
    }
    let Some(parent) = making.parent() else { return init(writer, comm, making) };
    let maker = match *making {
        Making::Grow { root, .. } => Some(teams.of(parent)[0][root as usize]),
        _ => None,
    };
    let ask = format!("ncclCommGetUniqueId({}, ", subject.comm(parent));
    let ids = share_ids(writer, comm, &Vec::from_iter(maker), &ask);
    let (config, of_newcomer) =
        (config(writer, comm, false), config(writer, comm, maker.is_some()));
    let (from, out) = (subject.comm(parent), format!("&{own}, {config}"));
    writer.together(merged(ranks, |rank| {
        let call = match (making, teams.place(parent, rank), teams.place(comm, rank)) {
            (Making::Split { colors, .. }, Some(_), _) => {
                let (color, key) = colors[rank as usize].unwrap_or((-1, 0));
                Line::new(format!("ncclCommSplit({from}, @, @, {out})"), [color.into(), key.into()])
            }
            (Making::Shrink { without, aborts, .. }, Some(_), Some(_)) => {
                // Last first, as the API does not ask for a sorted list.
                let excluded =
                    without.iter().rev().filter_map(|&it| Some(teams.place(parent, it)?.1));
                let list = format!("(int[]){{{}}}, {}", listed(excluded), without.len());
                let flags = if *aborts { "NCCL_SHRINK_ABORT" } else { "0" };
                Line::plain(format!("ncclCommShrink({from}, {list}, {out}, {flags})"))
            }
            (Making::Grow { .. }, Some(_), Some((team, _))) => {
                let id = if maker == Some(rank) { ids } else { "NULL" };
                Line::plain(format!("ncclCommGrow({from}, {}, {id}, -1, {out})", team.len()))
            }
            (Making::Grow { .. }, None, Some((team, place))) => Line::new(
                format!("ncclCommGrow(NULL, {}, {ids}, @, &{own}, {of_newcomer})", team.len()),
                [place.into()],
            ),
            _ => return Vec::new(),
        };
        vec![call.checked("NCCL")]
    }));
    // The parent tells when the call is done, and the child when it is ready.
    let mut after =
        writer.settling(if making.name() == "shrink" { "LOST" } else { "NCCL" }, parent);
    if !subject.layout.blocking {
        let arrival = format!("while (!__atomic_load_n(&{own}, __ATOMIC_ACQUIRE)) usleep(50);");
        after.extend(writer.for_members(comm, &arrival));
    }
    after.extend([writer.settling("NCCL", comm), place_checks(writer, comm)].concat());
    writer.each(after);
}

fn init(writer: &mut Writer, comm: usize, making: &Making) {
    let subject = writer.subject;
    let (ranks, own) = (subject.layout.ranks, subject.comm(comm));
    let count = match *making {
        Making::All => 0,
        Making::Scalable { ids } => ids.min(ranks),
        Making::Init => 1,
        Making::Unfinished { .. }
        | Making::Split { .. }
        | Making::Shrink { .. }
        | Making::Grow { .. } => {
            unreachable!("{making:?} connects not all ranks")
        }
    };
    let makers = Vec::from_iter((0..count).map(|index| index * ranks / count));
    let ids = share_ids(writer, comm, &makers, "ncclGetUniqueId(");
    let connect = |writer: &mut Writer| {
        let call = match (making, config(writer, comm, true)) {
            (Making::All, _) => {
                format!("ncclCommInitAll({}, RANKS, NULL)", subject.comm_array(comm))
            }
            (Making::Scalable { .. }, config) => {
                format!("ncclCommInitRankScalable(&{own}, RANKS, r, {count}, {ids}, {config})")
            }
            (_, config) if config == "NULL" => {
                format!("ncclCommInitRank(&{own}, RANKS, *{ids}, r)")
            }
            (_, config) => format!("ncclCommInitRankConfig(&{own}, RANKS, *{ids}, r, {config})"),
        };
        match making {
            Making::All => writer.put(format!("NCCL({call});")),
            _ => writer.together(vec![format!("NCCL({call});")]),
        }
        let checks = if comm == WORLD { Vec::new() } else { place_checks(writer, comm) };
        writer.each([writer.settling("NCCL", comm), checks].concat());
    };
    match subject.layout.init == Init::Together || *making == Making::All {
        true => writer.as_one_thread(connect),
        false => connect(writer),
    }
}

/// Nothing waits for it, as it cannot end.
fn begin_init(writer: &mut Writer, comm: usize) {
    let subject = writer.subject;
    let maker = (0..subject.layout.ranks).find(|&rank| subject.is_member(comm, rank));
    let ids = share_ids(writer, comm, &[maker.unwrap_or(0)], "ncclGetUniqueId(");
    let (own, config) = (subject.comm(comm), config(writer, comm, true));
    let call = format!("NCCL(ncclCommInitRankConfig(&{own}, RANKS, *{ids}, r, {config}));");
    writer.each(writer.for_members(comm, &call));
}

/// Each maker asks for an id, in a call that begins so. Gives the array in which all find them.
fn share_ids(writer: &mut Writer, comm: usize, makers: &[u32], call: &str) -> &'static str {
    let mode = writer.subject.mode();
    let ids = if matches!(mode, None | Some(Mode::Single)) { "ids" } else { "board->ids" };
    if makers.is_empty() {
        return ids;
    }
    if ids == "ids" {
        writer.declare("ncclUniqueId", ids.to_owned());
    }
    if comm != WORLD {
        writer.meet();
    }
    writer.each(merged(writer.subject.layout.ranks, |rank| {
        let place = makers.iter().position(|&maker| maker == rank);
        Vec::from_iter(place.map(|it| Line::new(format!("NCCL({call}&{ids}[@]));"), [it as i64])))
    }));
    writer.meet();
    ids
}

/// With no parent to inherit it from, only a config can ask for a non-blocking communicator.
fn config(writer: &mut Writer, comm: usize, is_orphan: bool) -> String {
    let (fields, blocking) =
        (writer.subject.program.configs.get(&comm), writer.subject.layout.blocking);
    if fields.is_none() && (blocking || !is_orphan) {
        return "NULL".to_owned();
    }
    let name = format!("config_of_{}", writer.subject.comm_array(comm));
    let mut lines = vec![
        "ncclConfig_t initial = NCCL_CONFIG_INITIALIZER;".to_owned(),
        "*config = initial;".to_owned(),
        "config->blocking = BLOCKING;".to_owned(),
    ];
    lines.extend(fields.into_iter().flatten().map(|(field, value)| match value {
        ConfigValue::Number(number) => format!("config->{field} = {number};"),
        ConfigValue::Text(text) => format!("config->{field} = {};", string(text)),
    }));
    lines.push("return config;".to_owned());
    writer.define(&name, &format!("static ncclConfig_t *{name}(ncclConfig_t *config)"), lines);
    format!("{name}(&{})", writer.declare("ncclConfig_t", "configs[r]".to_owned()))
}

fn place_checks(writer: &Writer, comm: usize) -> Vec<String> {
    let subject = writer.subject;
    merged(subject.layout.ranks, |rank| {
        let place = subject.teams().place(comm, rank);
        let numbers = place.map_or([-1, 0], |(team, own)| [own.into(), team.len() as i64]);
        vec![Line::new(format!("check_place({}, @, @);", subject.comm(comm)), numbers)]
    })
}
