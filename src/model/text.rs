//! Text from users and libraries, made safe to show.

/// Of a message that a library or a test function gives.
const LONGEST_MESSAGE: usize = 4096;

/// Spells out what a terminal would act on or XML cannot hold, and line breaks, with which a text
/// could pass for a line of ours.
pub fn printable(text: &str) -> String {
    printable_lines(text).replace('\n', "\\n")
}

/// The same for a text of several lines, of which all but the first are indented.
pub fn indented(text: &str) -> String {
    printable_lines(text.trim_end()).replace('\n', "\n    ")
}

pub fn clipped(message: &str) -> String {
    let end = message.floor_char_boundary(LONGEST_MESSAGE);
    format!("{}{}", &message[..end], if end < message.len() { " [cut short]" } else { "" })
}

/// For lines that are ours.
pub fn printable_lines(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        let is_control = character.is_control() && !matches!(character, '\n' | '\t');
        if is_control || reorders || matches!(character, '\u{fffe}' | '\u{ffff}') {
            safe.extend(character.escape_unicode());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// Whether all of `text` fits `pattern`, in which `*` is any text and `?` any one character.
pub fn matches_wildcard(pattern: &str, text: &str) -> bool {
    wildmatch::WildMatch::new(pattern).matches(text)
}

/// `1 rank`, `3 ranks`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `1.5 GiB`.
pub fn byte_size(bytes: u64) -> String {
    const UNITS: [&str; 6] = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    match bytes.checked_ilog2().unwrap_or(0) / 10 {
        0 => format!("{bytes} B"),
        power => {
            let scaled = bytes as f64 / (1u64 << (10 * power)) as f64;
            format!("{scaled:.1} {}", UNITS[power as usize - 1])
        }
    }
}

/// `rank 2`, `ranks 0-3, 5`. The ranks are in ascending order.
pub fn rank_list(ranks: &[u32]) -> String {
    let runs = ranks.chunk_by(|left, right| left + 1 == *right).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    let noun = if ranks.len() == 1 { "rank" } else { "ranks" };
    format!("{noun} {}", runs.collect::<Vec<_>>().join(", "))
}

/// `1.7%`, with as many decimals as it takes to show a rare thing.
pub fn percentage(part: u64, whole: u64) -> String {
    let percent = 100.0 * part as f64 / whole.max(1) as f64;
    let decimals = (-percent.log10()).ceil().clamp(1.0, 9.0) as usize;
    format!("{percent:.decimals$}%")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_become_text() {
        assert_eq!(printable("a\x1b[2J\0\u{ffff}\né"), "a\\u{1b}[2J\\u{0}\\u{ffff}\\né");
        assert_eq!(indented("a\nTEST_SUCCESS\n"), "a\n    TEST_SUCCESS");
    }

    #[test]
    fn ranks_and_sizes_read_well() {
        assert_eq!(rank_list(&[0, 1, 2, 5]), "ranks 0-2, 5");
        assert_eq!(rank_list(&[4]), "rank 4");
        assert_eq!([byte_size(0), byte_size(3 << 29)], ["0 B", "1.5 GiB"]);
    }
}
