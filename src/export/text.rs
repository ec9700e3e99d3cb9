//! Users' text as C: it stays text, whatever it holds.

/// `?` could begin a trigraph, `*` end a comment, and `$` and `@` mean something to the exporter.
fn is_harmless(byte: u8) -> bool {
    (b' '..=b'~').contains(&byte) && !br#""\?*$@"#.contains(&byte)
}

/// For the inside of a string or a comment. An octal escape ends after three digits.
pub fn escaped(text: &str) -> String {
    let escape = |byte: u8| match is_harmless(byte) {
        true => char::from(byte).to_string(),
        false => format!("\\{byte:03o}"),
    };
    text.bytes().map(escape).collect()
}

pub fn string(text: &str) -> String {
    format!("\"{}\"", escaped(text))
}

/// The stem keeps it apart from C's words and the library's.
pub fn identifier(stem: &str, names: &[String], number: usize) -> String {
    let is_usable = |name: &&String| {
        name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
            && names.iter().filter(|other| other == name).count() == 1
            && **name != format!("{stem}{number}")
    };
    match names.get(number).filter(is_usable) {
        Some(name) => format!("{stem}_{name}"),
        None => format!("{stem}{number}"),
    }
}

/// The words of some C, outside its strings and comments.
pub fn words(mut code: &str) -> Vec<&str> {
    let (mut words, is_letter) = (Vec::new(), |c: char| c.is_ascii_alphanumeric() || c == '_');
    while let Some(first) = code.chars().next() {
        let closed_by = |end: &str| code[1..].find(end).map_or(code.len(), |at| 1 + at + end.len());
        let length = match first {
            '"' => closed_by("\""),
            '/' if code.starts_with("/*") => closed_by("*/"),
            _ => code.find(|c| !is_letter(c)).unwrap_or(code.len()).max(first.len_utf8()),
        };
        words.extend(is_letter(first).then_some(&code[..length]));
        code = &code[length..];
    }
    words
}

pub fn listed<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}

/// Lines under the head of an `if` or a loop. Some macros are several statements.
pub fn block(head: &str, lines: Vec<String>) -> Vec<String> {
    match &lines[..] {
        [] => lines,
        [only] if only.matches(';').count() == 1 && !only.starts_with("if") => {
            vec![format!("{head} {only}")]
        }
        _ => braced(head, lines),
    }
}

pub fn braced(head: &str, lines: Vec<String>) -> Vec<String> {
    let indent = |line: String| if line.starts_with('#') { line } else { format!("  {line}") };
    let first = format!("{head} {{").trim_start().to_owned();
    [first].into_iter().chain(lines.into_iter().map(indent)).chain(["}".to_owned()]).collect()
}
