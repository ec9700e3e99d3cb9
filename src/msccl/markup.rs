//! A first pass over the text. It bounds the time, memory and stack that the XML parser will need,
//! and notes the forms of XML that the executors' own small readers do not know.

use super::Warning;

pub const MAX_BYTES: usize = 16 << 20;
const MAX_DEPTH: usize = 16;
const MAX_TAGS: usize = 200_000;
const MAX_ATTRIBUTES: usize = 1_600_000;
const MAX_TAG_ATTRIBUTES: usize = 32;
const MAX_NAMESPACES: usize = 8;

/// A line, and what is wrong there.
pub type Fault = (u32, String);

/// Finds the lines of positions, quickly if they come in order.
pub struct Lines<'a> {
    text: &'a [u8],
    position: usize,
    line: u32,
}

impl<'a> Lines<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { text, position: 0, line: 1 }
    }

    pub fn at(&mut self, position: usize) -> u32 {
        if position < self.position {
            *self = Self::new(self.text);
        }
        let passed = &self.text[self.position..position];
        self.line += passed.iter().filter(|&&byte| byte == b'\n').count() as u32;
        self.position = position;
        self.line
    }
}

pub fn scan(text: &str) -> Result<Vec<Warning>, Fault> {
    let mut scanner = Scanner { text, ..Scanner::default() };
    scanner.document()?;
    let warning = |(position, form, is_refused): (usize, &str, bool)| {
        let effect = if is_refused { "cannot read" } else { "may not read" };
        let message = format!("the executors {effect} a file with {form}");
        Warning { line: Lines::new(text.as_bytes()).at(position), message, is_refused }
    };
    Ok(scanner.forms.into_iter().map(warning).collect())
}

#[derive(Default)]
struct Scanner<'a> {
    text: &'a str,
    depth: usize,
    namespaces: usize,
    forms: Vec<(usize, &'static str, bool)>,
}

impl Scanner<'_> {
    fn document(&mut self) -> Result<(), Fault> {
        let text = self.text;
        let mut position = 0;
        if text.starts_with('\u{feff}') {
            self.refused(0, "a byte order mark");
            position = '\u{feff}'.len_utf8();
        }
        if let Some(first) = text.find('\r') {
            self.forms.push((first, "CR or CRLF line ends", false));
        }
        // The parser reserves memory by these two marks, wherever they stand.
        for (mark, limit, what) in [('<', MAX_TAGS, "tags"), ('=', MAX_ATTRIBUTES, "attributes")] {
            if let Some((excess, _)) = text.match_indices(mark).nth(limit) {
                return Err(self.fault(excess, &format!("more than {limit} {what}")));
            }
        }
        loop {
            let start = text[position..].find('<').map_or(text.len(), |found| position + found);
            let mut between = text.as_bytes()[position..start].iter();
            if let Some(odd) = between.position(|byte| !b" \r\n".contains(byte)) {
                let is_tab = text.as_bytes()[position + odd] == b'\t';
                self.refused(position + odd, if is_tab { "tabs" } else { "text between tags" });
            }
            let rest = &text[start..];
            position = if rest.is_empty() && self.depth > 0 {
                return Err(self.cut_off());
            } else if rest.is_empty() {
                return Ok(());
            } else if rest.starts_with("<!--") {
                self.after(start + 4, "-->")?
            } else if rest.starts_with("<?") {
                self.refused(start, "an XML declaration");
                self.after(start + 2, "?>")?
            } else if rest.starts_with("<!") {
                return Err(self.fault(start, "DOCTYPE, entity and CDATA sections are not allowed"));
            } else {
                self.tag(start)?
            };
        }
    }

    /// Returns the position after the tag.
    fn tag(&mut self, start: usize) -> Result<usize, Fault> {
        let bytes = self.text.as_bytes();
        let (mut position, mut attributes) = (start + 1, 0);
        loop {
            match *bytes.get(position).ok_or_else(|| self.cut_off())? {
                b'>' => break,
                b'\t' => self.refused(position, "tabs"),
                b'\n' => self.refused(position, "a tag on several lines"),
                b' ' if bytes[position - 1] == b' ' => {
                    self.note(position, "extra spaces in a tag", false);
                }
                b'=' if bytes[position - 1] == b' ' || bytes.get(position + 1) == Some(&b' ') => {
                    self.refused(position, "spaces around `=`");
                }
                b'x' if bytes[position..].starts_with(b"xmlns") => self.namespaces += 1,
                quote @ (b'"' | b'\'') => {
                    position = self.value(position, quote)?;
                    attributes += 1;
                }
                _ => {}
            }
            position += 1;
        }
        if bytes[start + 1] == b'/' {
            self.depth = self.depth.saturating_sub(1);
        } else if bytes[position - 1] != b'/' {
            self.depth += 1;
        }
        for (count, limit, what) in [
            (self.depth, MAX_DEPTH, "levels of nested elements"),
            (attributes, MAX_TAG_ATTRIBUTES, "attributes in a tag"),
            (self.namespaces, MAX_NAMESPACES, "namespaces"),
        ] {
            if count > limit {
                return Err(self.fault(start, &format!("more than {limit} {what}")));
            }
        }
        Ok(position + 1)
    }

    /// Returns the position of the closing quote.
    fn value(&mut self, opening: usize, quote: u8) -> Result<usize, Fault> {
        let rest = &self.text.as_bytes()[opening + 1..];
        let length = rest.iter().position(|&byte| byte == quote).ok_or_else(|| self.cut_off())?;
        if quote == b'\'' {
            self.refused(opening, "single quotes");
        }
        if rest[..length].contains(&b'&') {
            self.note(opening, "entities", false);
        }
        if length > 255 {
            self.refused(opening, "a value of more than 255 characters");
        }
        Ok(opening + 1 + length)
    }

    fn after(&self, start: usize, end: &str) -> Result<usize, Fault> {
        let found = self.text[start..].find(end).ok_or_else(|| self.cut_off())?;
        Ok(start + found + end.len())
    }

    fn refused(&mut self, position: usize, form: &'static str) {
        self.note(position, form, true);
    }

    fn note(&mut self, position: usize, form: &'static str, is_refused: bool) {
        if !self.forms.iter().any(|(_, known, _)| *known == form) {
            self.forms.push((position, form, is_refused));
        }
    }

    fn cut_off(&self) -> Fault {
        let end = self.text.trim_end().len();
        self.fault(end, "the file is cut off: it ends inside an element")
    }

    fn fault(&self, position: usize, message: &str) -> Fault {
        (Lines::new(self.text.as_bytes()).at(position), message.to_owned())
    }
}
