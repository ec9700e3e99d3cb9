//! Case ids. A case's data follows from its id, so the spelling here must not change.

use std::fmt::Write;

use super::Tuning;
use crate::model::{
    ALGORITHM_VARIABLE, Init, Layout, MAX_RANKS, Mode, Named, PROTOCOL_VARIABLE, Program,
};
use crate::program::Teams;
use crate::suite::Setting;

const PER_GPU: &str = "pergpu";

/// What comes before the tokens of the program.
pub fn prefix(test: &str, layout: &Layout, variant: Option<&str>) -> String {
    let variant = variant.map_or(String::new(), |name| format!("/{name}"));
    format!("{test}/{}/r{}{variant}", layout.mode, layout.ranks)
}

/// What comes after them.
pub fn suffix(layout: &Layout) -> String {
    let mut text = String::new();
    if layout.ranks_per_gpu > 1 {
        text += &format!("/{}{PER_GPU}", layout.ranks_per_gpu);
    }
    if !layout.blocking {
        text += "/nonblocking";
    }
    if layout.init == Init::Together {
        text += "/together";
    }
    let file = layout.msccl.iter().map(|file| ("msccl", &file.name));
    for (name, value) in file.chain(layout.env.iter().map(|(name, value)| (name.as_str(), value))) {
        text += &assignment(name, value);
    }
    text
}

pub fn assignment(name: &str, value: &str) -> String {
    let escape = |byte: u8| match byte {
        b'!'..=b'~' if !b"/%".contains(&byte) => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    format!("/{name}={}", value.bytes().map(escape).collect::<String>())
}

pub fn push_tokens(id: &mut String, settings: impl Iterator<Item = Setting>, usual_repeats: u32) {
    for setting in settings {
        match setting {
            Setting::Datatype(_) | Setting::Op(_) | Setting::Count(_) => {}
            Setting::Repeats(repeats) if repeats == usual_repeats => continue,
            _ if setting.is_default() => continue,
            _ => {}
        }
        id.push('/');
        match setting.token().strip_suffix("{}") {
            Some(label) => write!(id, "{label}{setting}").expect("writing to a string cannot fail"),
            None => id.push_str(setting.token()),
        }
    }
}

/// Whether no call may run the layout's MSCCL file.
pub fn falls_back(layout: &Layout, program: &Program) -> bool {
    let Some(file) = &layout.msccl else { return false };
    let teams = Teams::new(program, layout.ranks);
    !program.calls().any(|call| teams.sizes(call.comm).any(|ranks| file.serves(call, ranks)))
}

/// What an id says of its layout that a selection can change.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct IdLayout {
    pub mode: Mode,
    pub ranks: u32,
    pub ranks_per_gpu: u32,
    pub tuning: Tuning,
}

/// From the part of an id after the test's name. A variant's name can look like any token, so the
/// id is read both with and without one.
pub fn layouts_of(rest: &str) -> impl Iterator<Item = IdLayout> {
    [0, 1].into_iter().filter_map(|variants| layout_of(rest, variants))
}

fn layout_of(rest: &str, variants: usize) -> Option<IdLayout> {
    let count = |text: &str| text.parse().ok().filter(|count| (1..=MAX_RANKS).contains(count));
    let mut tokens = rest.strip_prefix('/')?.split('/');
    let mode = Mode::named(tokens.next()?)?;
    let ranks = count(tokens.next()?.strip_prefix('r')?)?;
    let tokens = tokens.skip(variants);
    let ranks_per_gpu =
        tokens.clone().find_map(|token| count(token.strip_suffix(PER_GPU)?)).unwrap_or(1);
    let values = |name| {
        let value = |token: &str| Some(token.strip_prefix(name)?.strip_prefix('=')?.to_owned());
        tokens.clone().filter_map(value).collect()
    };
    let (algorithms, protocols) = (values(ALGORITHM_VARIABLE), values(PROTOCOL_VARIABLE));
    Some(IdLayout {
        mode,
        ranks,
        ranks_per_gpu,
        tuning: Tuning { algorithms, protocols, ..Tuning::default() },
    })
}
