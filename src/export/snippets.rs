//! The pieces of the C templates, of which a file gets only those that it uses.
//!
//! A piece begins with a line `//: WORD...`, and is needed where one of those words occurs. A `$`
//! stands for the runtime's prefix.

use std::collections::HashSet;

use super::text::words;

pub struct Snippet {
    provides: Vec<String>,
    code: String,
}

impl Snippet {
    pub fn new(provides: &str, code: String) -> Self {
        Self { provides: provides.split(' ').map(str::to_owned).collect(), code }
    }

    pub fn always(code: String) -> Self {
        Self::new("main", code)
    }

    pub fn all_in(template: &str) -> Vec<Self> {
        let pieces = template.split("//: ").filter_map(|piece| piece.split_once('\n'));
        pieces.map(|(provides, code)| Self::new(provides, code.to_owned())).collect()
    }

    /// From a template with one function's declaration on each line.
    pub fn declarations(template: &str) -> Vec<Self> {
        let name = |line| words(str::split(line, '(').next()?).pop();
        template.lines().filter_map(|it| Some(Self::new(name(it)?, format!("{it}\n")))).collect()
    }
}

/// What `main` needs, directly or not, in the order given.
pub fn link(snippets: &[Snippet], prefix: &str) -> String {
    let codes = Vec::from_iter(snippets.iter().map(|it| it.code.replace('$', prefix)));
    let (mut used, mut is_needed) = (HashSet::from(["main"]), vec![false; snippets.len()]);
    let mut has_grown = true;
    while std::mem::take(&mut has_grown) {
        for ((snippet, code), is_needed) in snippets.iter().zip(&codes).zip(&mut is_needed).rev() {
            if !*is_needed && snippet.provides.iter().any(|word| used.contains(&word[..])) {
                used.extend(words(code));
                (*is_needed, has_grown) = (true, true);
            }
        }
    }
    codes.iter().zip(is_needed).filter(|it| it.1).map(|(code, _)| &code[..]).collect()
}
