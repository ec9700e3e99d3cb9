//! From a file's bytes to text that is safe to hand to the YAML parser.

use std::collections::HashMap;

use super::SuiteError;
use super::tree::{MAX_VALUES, too_many_values};

pub const MAX_FILE_BYTES: usize = 1 << 20;
/// The parser's time grows with the square of the nesting, so this is checked before it runs.
const MAX_NESTING: usize = 64;
/// The parser reads a number again for each alias of it, and does not say how long it was.
const MAX_DIGITS: usize = 256;

pub fn decode(origin: &str, bytes: &[u8]) -> Result<String, SuiteError> {
    if bytes.len() > MAX_FILE_BYTES {
        let message = "the file is larger than the limit of 1 MiB".into();
        return Err(SuiteError::Source { origin: origin.into(), message });
    }
    let (text, complete) = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => utf16(bytes, u16::from_be_bytes),
        _ => {
            let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
            (valid.to_owned(), valid.len() == bytes.len())
        }
    };
    // Files joined with `cat` have a byte order mark at the start of later lines too.
    let text = text.replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n");
    let text = text.trim_start_matches('\u{feff}');
    let control = text.char_indices().find(|&(_, c)| c.is_control() && !matches!(c, '\n' | '\t'));
    let (offset, message) = if let Some((offset, c)) = control {
        (offset, format!("control character U+{:04X} is not allowed", c as u32))
    } else if !complete {
        (text.len(), "the text is neither UTF-8 nor UTF-16; save it as UTF-8".into())
    } else if let Some(hazard) = hazard(text) {
        hazard
    } else {
        return Ok(text.to_owned());
    };
    let before = &text[..offset];
    Err(SuiteError::At {
        origin: origin.into(),
        line: before.matches('\n').count() + 1,
        column: before.chars().rev().take_while(|&c| c != '\n').count() + 1,
        message,
    })
}

/// The text up to the first invalid unit, and whether that is all of it.
fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> (String, bool) {
    let units = bytes.chunks_exact(2).map(|pair| unit([pair[0], pair[1]]));
    let text: String = char::decode_utf16(units).map_while(Result::ok).collect();
    let complete = text.encode_utf16().count() * 2 == bytes.len();
    (text, complete)
}

/// The first thing outside quotes and comments that the parser would handle badly.
fn hazard(text: &str) -> Option<(usize, String)> {
    let (mut depth, mut previous, mut closer) = (0usize, b'\n', None);
    let (mut marks, mut digits) = (0, 0);
    // Each name, with where it was defined again.
    let mut anchors = HashMap::<&str, Option<usize>>::new();
    let mut bytes = text.bytes().enumerate();
    while let Some((offset, byte)) = bytes.next() {
        let starts_value = b" \t\n[{,:".contains(&previous);
        // The parser stores a whole document before it hands over the first value.
        marks += usize::from(closer.is_none() && b",:?-[{".contains(&byte));
        digits = if closer.is_none() && byte.is_ascii_digit() { digits + 1 } else { 0 };
        if marks > MAX_VALUES {
            return Some((offset, too_many_values()));
        }
        if digits > MAX_DIGITS {
            return Some((offset, format!("a number is over the limit of {MAX_DIGITS} digits")));
        }
        match (closer, byte) {
            (Some(b'"'), b'\\') => drop(bytes.next()),
            (Some(end), _) if byte == end || byte == b'\n' => closer = None,
            (Some(_), _) => {}
            (None, b'#') if previous.is_ascii_whitespace() => closer = Some(b'\n'),
            (None, b'"' | b'\'') if starts_value || previous == b'\'' => closer = Some(byte),
            (None, b'[' | b'{') if depth == MAX_NESTING => {
                return Some((offset, format!("brackets nest deeper than the limit of {depth}")));
            }
            (None, b'[' | b'{') => depth += 1,
            (None, b']' | b'}') => depth = depth.saturating_sub(1),
            (None, b'-') if previous == b'\n' && text[offset..].starts_with("---") => {
                anchors = HashMap::new();
            }
            (None, b'&') if starts_value => {
                let entry = anchors.entry(name_at(text, offset + 1));
                entry.and_modify(|again| *again = Some(offset)).or_default();
            }
            // serde_yaml resolves a name that was defined twice to some later anchor.
            (None, b'*') if starts_value => {
                let name = name_at(text, offset + 1);
                if let Some(&Some(again)) = anchors.get(name).filter(|_| !name.is_empty()) {
                    return Some((again, format!("duplicate anchor `&{name}`")));
                }
            }
            (None, _) => {}
        }
        previous = byte;
    }
    None
}

fn name_at(text: &str, offset: usize) -> &str {
    let ends_name = |c: char| !c.is_ascii_alphanumeric() && !matches!(c, '_' | '-');
    text[offset..].split(ends_name).next().unwrap_or_default()
}
