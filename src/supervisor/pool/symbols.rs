//! Gives names to the addresses on a worker's stack, from the files that it had mapped.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Mutex;

use object::{Object, ObjectSegment, ObjectSymbol, ReadCache};

use crate::model::{clipped, lock};

/// Below it is only the standard library's start of a thread.
const LAST_OF_A_THREAD: &str = "__rust_begin_short_backtrace";
/// The C library sends a signal through at most so many frames.
const FRAMES_TO_RAISE: usize = 4;

/// By file and offset. One defect can fail thousands of cases in the same place.
static KNOWN: Mutex<BTreeMap<(String, u64), String>> = Mutex::new(BTreeMap::new());

/// A line for each frame, the innermost first. `map` is the text of `/proc/PID/maps`.
pub fn describe(addresses: &[u64], map: &str) -> Vec<String> {
    // A return address can be the first one of the next function.
    let inside = (0..).zip(addresses).map(|(depth, at)| at.wrapping_sub(u64::from(depth > 0)));
    let line = |address| match map.lines().find_map(|line| place(line, address)) {
        Some((path, offset)) => {
            let mut known = lock(&KNOWN);
            known.entry((path.to_owned(), offset)).or_insert_with(|| frame(path, offset)).clone()
        }
        None => format!("{address:#x}"),
    };
    let mut lines =
        Vec::from_iter(inside.map(line).take_while(|it| !it.contains(LAST_OF_A_THREAD)));
    let raises = |line: &String| line.starts_with("raise (") || line.starts_with("gsignal (");
    let sending = lines.iter().take(FRAMES_TO_RAISE).rposition(raises);
    lines.split_off(sending.map_or(0, |last| last + 1))
}

/// The file and the offset in it, if this line of the map holds the address.
fn place(line: &str, address: u64) -> Option<(&str, u64)> {
    let number = |text| u64::from_str_radix(text, 16).ok();
    let mut fields = line.splitn(6, ' ');
    let (start, end) = fields.next()?.split_once('-')?;
    let within = address.checked_sub(number(start)?).filter(|_| Some(address) < number(end))?;
    let offset = number(fields.nth(1)?)?.checked_add(within)?;
    Some((fields.nth(2)?.trim_start(), offset)).filter(|(path, _)| !path.is_empty())
}

/// `ncclAllReduce (libnccl.so.2+0x5e1f0)`, where the number is the one that `addr2line` takes.
fn frame(path: &str, offset: u64) -> String {
    let (address, symbol) = look_up(path, offset).unwrap_or((offset, None));
    let name = symbol.map_or("?".to_owned(), |symbol| clipped(&demangled(&symbol)));
    format!("{name} ({}+{address:#x})", path.rsplit('/').next().unwrap_or(path))
}

fn look_up(path: &str, offset: u64) -> Option<(u64, Option<String>)> {
    // A worker maps devices too, and opening one of those may block.
    std::fs::metadata(path).ok().filter(|it| it.is_file())?;
    let data = ReadCache::new(File::open(path).ok()?);
    let file = object::File::parse(&data).ok()?;
    let distance = |start, size| offset.checked_sub(start).filter(|&distance| distance < size);
    let address = file.segments().find_map(|segment| {
        let (start, size) = segment.file_range();
        segment.address().checked_add(distance(start, size)?)
    })?;
    let symbols = file.dynamic_symbols().chain(file.symbols());
    let around =
        symbols.filter(|it| address.checked_sub(it.address()).is_some_and(|at| at < it.size()));
    // NCCL also exports each function with a `p` before its name.
    let name = around.filter_map(|symbol| symbol.name().ok()).min_by_key(|name| name.len());
    Some((address, name.map(str::to_owned)))
}

fn demangled(symbol: &str) -> String {
    if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        return format!("{rust:#}");
    }
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    let cpp = cpp_demangle::Symbol::new(symbol).ok().filter(|_| symbol.starts_with("_Z"));
    cpp.and_then(|it| it.demangle_with_options(&options).ok()).unwrap_or_else(|| symbol.to_owned())
}
