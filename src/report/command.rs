//! Shell commands that rerun a case.

use crate::model::{Case, Finding, RunInfo, printable};

/// Reruns one case of the run's suites.
pub fn rerun(info: &RunInfo, case: &Case) -> String {
    let mut command = info.command.clone();
    if let Some([_, seed]) = command.last_chunk_mut().filter(|[flag, _]| flag == "--seed") {
        *seed = case.seed(info.seed).to_string();
    }
    let selection = ["--exact".to_owned(), case.id.clone()];
    join(command.iter().chain(&info.suite_words).chain(&selection))
}

/// Runs a case that is given in full, as `--case` takes it.
pub fn run_inline(info: &RunInfo, case: &str) -> String {
    join(info.command.iter().chain(&["--case".to_owned(), case.to_owned()]))
}

/// Runs the smallest known case of a group of failures.
pub fn rerun_finding(info: &RunInfo, finding: &Finding) -> String {
    match &finding.shrunk {
        Some((case, _)) => run_inline(info, case),
        None => rerun(info, &finding.first.case),
    }
}

fn join<'a>(words: impl Iterator<Item = &'a String>) -> String {
    words.map(|word| quote(word)).collect::<Vec<_>>().join(" ")
}

fn quote(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-./:,+@".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word.to_owned();
    }
    if printable(word) == word && !word.contains(['\n', '\t']) {
        return format!("'{}'", word.replace('\'', r"'\''"));
    }
    // The form that bash, zsh and ksh have for bytes that a terminal must not see.
    let escape = |byte: u8| match byte {
        byte if is_plain(byte.into()) => char::from(byte).to_string(),
        byte => format!("\\x{byte:02x}"),
    };
    format!("$'{}'", word.bytes().map(escape).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_every_word_back_unchanged() {
        let words = ["A.B/r2", "", "it's $(a) `b` *;", "A=b", "{x: 1}", "new\nline\x1b[0m é", "~"];
        let quoted = join(words.map(str::to_owned).iter());
        assert!(!quoted.contains(char::is_control));
        let script = format!("printf '%s\\0' {quoted}");
        let output = std::process::Command::new("bash").args(["-c", &script]).output().unwrap();
        let read = String::from_utf8(output.stdout).unwrap();
        assert_eq!(read.split_terminator('\0').collect::<Vec<_>>(), words);
    }
}
