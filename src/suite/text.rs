//! From a file's bytes to text.

use super::SuiteError;

pub const MAX_FILE_BYTES: usize = 1 << 20;

const BAD_BYTES: &str = "the text is neither UTF-8 nor UTF-16; save it as UTF-8";
const NUL: &str = "control character U+0000 is not allowed; \
                   if this is UTF-16 without a byte order mark, save it as UTF-8";

pub fn decode(origin: &str, bytes: &[u8]) -> Result<String, SuiteError> {
    if bytes.len() > MAX_FILE_BYTES {
        let message = "the file is larger than the limit of 1 MiB".into();
        return Err(SuiteError::Source { origin: origin.into(), message });
    }
    // A byte order mark overrides the encoding, and each bad sequence becomes U+FFFD.
    let (text, _, has_bad_bytes) = encoding_rs::UTF_8.decode(bytes);
    // Files joined with `cat` have a byte order mark at the start of later lines too.
    let text = text.replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n");
    let text = text.trim_start_matches('\u{feff}');
    let complaint = |c: char| match c {
        '\n' | '\t' => None,
        '\0' => Some(NUL.into()),
        '\u{fffd}' if has_bad_bytes => Some(BAD_BYTES.into()),
        _ => c.is_control().then(|| format!("control character U+{:04X} is not allowed", c as u32)),
    };
    let Some((offset, message)) = text.char_indices().find_map(|(at, c)| Some((at, complaint(c)?)))
    else {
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
