//! The pieces that every section is made of. Only [`text`], [`lines`] and [`command`] take plain
//! text; all other arguments are markup.

use crate::model::printable_lines;

const LONGEST_TEXT: usize = 1000;
const LONGEST_BLOCK: usize = 12_000;
const LONGEST_COMMAND: usize = 30_000;

/// The most bytes that each list on the page may take. Together they stay under 2 MB.
pub mod room {
    pub const DEVICES: usize = 30_000;
    pub const GROUPS: usize = 300_000;
    pub const FAILED_CASES: usize = 300_000;
    pub const CHARTS: usize = 600_000;
    pub const LAYOUTS: usize = 80_000;
    pub const GRIDS: usize = 350_000;
    pub const REASONS: usize = 30_000;
    pub const NOTES: usize = 20_000;
    pub const TESTS: usize = 150_000;
}

/// Gives what it has so far as an error once that is longer than `limit`.
fn escape(plain: &str, limit: usize) -> Result<String, String> {
    let mut escaped = String::new();
    for character in printable_lines(plain).chars() {
        match character {
            _ if escaped.len() > limit => return Err(escaped),
            '&' => escaped += "&amp;",
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '"' => escaped += "&quot;",
            other => escaped.push(other),
        }
    }
    Ok(escaped)
}

fn shortened(plain: &str, limit: usize) -> String {
    escape(plain, limit).unwrap_or_else(|start| start + " <i>[cut short]</i>")
}

pub fn text(plain: &str) -> String {
    shortened(plain, LONGEST_TEXT)
}

pub fn lines(lines: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let block: String = lines.into_iter().map(|line| format!("{}\n", line.as_ref())).collect();
    format!("<pre wrap=\"wrap\">{}</pre>", shortened(block.trim_end(), LONGEST_BLOCK))
}

/// Whole or not at all, as half a command would run something else.
pub fn command(words: &str) -> String {
    match escape(words, LONGEST_COMMAND) {
        Ok(words) => format!("<pre wrap=\"wrap\" class=\"command\">{words}</pre>"),
        Err(_) => "<i>too long for this page; the console has it</i>".to_owned(),
    }
}

/// The first pieces that fit in `room`, and a note if that is not all `total` of them.
pub fn fit(room: usize, total: u64, pieces: impl Iterator<Item = String>) -> (String, String) {
    let (mut kept, mut count) = (String::new(), 0);
    for piece in pieces {
        if kept.len() + piece.len() > room {
            break;
        }
        kept += &piece;
        count += 1;
    }
    let note =
        format!("<p><i>{count} of {total} are shown; <code>--json</code> has all.</i></p>\n");
    (kept, if count < total { note } else { String::new() })
}

#[derive(Clone, Copy)]
pub enum Tone {
    Good,
    Bad,
    Late,
    Doubtful,
    Neutral,
}

impl Tone {
    pub fn color(self) -> &'static str {
        match self {
            Self::Good => "#d3f5dc",
            Self::Bad => "#ffcecb",
            Self::Late => "#e6d2ff",
            Self::Doubtful => "#fcefb4",
            Self::Neutral => "#eaeef2",
        }
    }

    pub fn cell(self, content: &str) -> String {
        format!("<td bgcolor=\"{}\" nowrap=\"nowrap\">{content}</td>", self.color())
    }
}

pub fn banner(tone: Tone, title: &str, content: &str) -> String {
    format!(
        "<table class=\"banner\" role=\"presentation\" width=\"100%\" cellpadding=\"14\" \
         bgcolor=\"{}\"><tr><td><h1>{title}</h1>{content}</td></tr></table>\n",
        tone.color()
    )
}

/// A name and a value in each row.
pub fn facts(rows: &[(&str, String)]) -> String {
    let row = |(name, value): &(&str, String)| {
        format!(
            "<tr valign=\"baseline\"><th align=\"left\" nowrap=\"nowrap\">{name}</th>\
             <td>{value}</td></tr>\n"
        )
    };
    let rows: String = rows.iter().map(row).collect();
    format!("<table class=\"facts\" cellpadding=\"3\">\n{rows}</table>\n")
}

pub fn table(headings: impl IntoIterator<Item = impl AsRef<str>>, rows: &str) -> String {
    let headings: String =
        headings.into_iter().map(|heading| format!("<th>{}</th>", heading.as_ref())).collect();
    format!(
        "<table class=\"ruled\" border=\"1\" rules=\"all\" bordercolor=\"#d1d9e0\" \
         cellpadding=\"4\">\n<tr>{headings}</tr>\n{rows}</table>\n"
    )
}

pub fn number(value: impl std::fmt::Display) -> String {
    format!("<td align=\"right\">{value}</td>")
}

pub fn folded(summary: &str, content: &str) -> String {
    format!("<details><summary>{summary}</summary>\n{content}</details>\n")
}
