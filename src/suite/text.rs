//! From a file's bytes to text.

use super::SuiteError;

pub const MAX_FILE_BYTES: usize = 1 << 20;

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
