//! Shell commands that rerun a case.

use std::collections::BTreeMap;

use crate::model::{CaseResult, Finding, Named, Recurrence, RunInfo, Work, printable};

/// Reruns one case of the run's suites, after those that it turned out to need.
pub fn rerun(info: &RunInfo, result: &CaseResult, recurrence: Option<&Recurrence>) -> String {
    let case = &result.case;
    if let Some(stored) = &result.stored_rerun {
        return stored.clone();
    }
    if let Some(text) = &result.inline {
        return run_inline(info, text);
    }
    if case.work == Work::Probe {
        // Every run begins with the probe.
        let mut info = info.clone();
        info.command[1] = "run".to_owned();
        return run_inline(&info, "{collective: barrier}");
    }
    let mut words = set_up(info);
    if case.work == Work::Survey {
        words.extend(["--seed".to_owned(), info.seed.to_string()]);
        words.extend(info.suite_words.iter().map(|word| quote(word)));
        return words.join(" ");
    }
    let (earlier, rounds) = match recurrence {
        Some(Recurrence::NeedsEarlierCases { earlier, rounds }) => (&earlier[..], *rounds),
        _ => (&[][..], 0),
    };
    let round = case.round.wrapping_sub(rounds);
    // The data of a program with a key follows from its round, and not from the seed.
    if round > 0 && case.program().is_some_and(|program| program.key.is_some()) {
        words.extend(["--seed".into(), info.seed.to_string(), "--round".into(), round.to_string()]);
    } else {
        words.extend(["--seed".to_owned(), info.seed.wrapping_add(round).to_string()]);
    }
    words.extend((rounds > 0).then(|| format!("--gtest_repeat={}", rounds + 1)));
    words.extend(info.suite_words.iter().map(|word| quote(word)));
    words.push("--exact".to_owned());
    let ids = earlier.iter().filter(|&id| *id != case.id).chain([&case.id]);
    words.extend(ids.clone().any(|id| id.starts_with('-')).then(|| "--".to_owned()));
    words.extend(ids.map(|id| quote(id)));
    words.join(" ")
}

/// Runs a case that is given in full, as `--case` takes it.
pub fn run_inline(info: &RunInfo, case: &str) -> String {
    let mut words = set_up(info);
    words.extend(["--seed".to_owned(), info.seed.to_string(), "--case".to_owned(), quote(case)]);
    words.join(" ")
}

/// Runs the smallest known case of a group of failures.
pub fn rerun_finding(info: &RunInfo, finding: &Finding) -> String {
    match &finding.shrunk {
        Some((case, _)) => run_inline(info, case),
        None => rerun(info, &finding.first, finding.recurrence.as_ref()),
    }
}

/// Writes the shrunk case of a group of failures as a C file.
pub fn export_finding(info: &RunInfo, finding: &Finding) -> Option<String> {
    let (text, result) = finding.shrunk.as_ref()?;
    let program = result.case.program()?;
    let needs_a_gap = program.has_buffer_at_end() && info.target.gpus().is_some();
    if program.is_measured() || needs_a_gap || result.case.layout.msccl.is_some() {
        return None;
    }
    let mut info = info.clone();
    let fp8 = info.target.fp8.to_string();
    info.command.truncate(1);
    info.command.extend(["export", "--runtime", info.target.runtime.name()].map(str::to_owned));
    if program.calls().any(|call| call.datatype.is_fp8()) {
        info.command.extend(["--fp8".to_owned(), fp8]);
    }
    info.command.extend(["-o", "defect.c"].map(str::to_owned));
    Some(run_inline(&info, text))
}

fn set_up(info: &RunInfo) -> Vec<String> {
    let variables = info.provenance.iter().flat_map(|run| &run.variables);
    // The library would write over what it logged for the run.
    let variables =
        variables.filter(|(name, _)| !name.ends_with("DEBUG_FILE") && !name.ends_with("DUMP_FILE"));
    let mut words = Vec::from_iter(variables.map(|(name, value)| assignment(name, value)));
    if !words.is_empty() {
        words.insert(0, "env".to_owned());
    }
    words.extend(info.command.iter().map(|word| quote(word)));
    words
}

pub fn assignment(name: &str, value: &str) -> String {
    format!("{}={}", quote(name), quote(value))
}

/// A command that [`rerun`] wrote, as its variables and its words from the program's name on.
pub fn read(command: &str) -> Option<(BTreeMap<String, String>, Vec<String>)> {
    let mut words = unquote(command)?.into_iter().peekable();
    let mut variables = BTreeMap::new();
    if words.next_if(|word| word == "env").is_some() {
        while let Some(word) = words.next_if(|word| word.contains('=')) {
            let (name, value) = word.split_once('=')?;
            variables.insert(name.to_owned(), value.to_owned());
        }
    }
    Some((variables, words.collect()))
}

fn unquote(mut rest: &str) -> Option<Vec<String>> {
    let mut words = vec![String::new()];
    while let Some(first) = rest.chars().next() {
        let (text, after) = if let Some(inside) = rest.strip_prefix("$'") {
            let (escaped, after) = inside.split_once('\'')?;
            let mut parts = escaped.split("\\x");
            let mut bytes = Vec::from(parts.next()?);
            for part in parts {
                let (digits, plain) = part.split_at_checked(2)?;
                bytes.extend(
                    [u8::from_str_radix(digits, 16).ok()?].into_iter().chain(plain.bytes()),
                );
            }
            (String::from_utf8(bytes).ok()?, after)
        } else if let Some(inside) = rest.strip_prefix('\'') {
            inside.split_once('\'').map(|(text, after)| (text.to_owned(), after))?
        } else if let Some(after) = rest.strip_prefix("\\'") {
            ("'".to_owned(), after)
        } else {
            words.extend((first == ' ').then(String::new));
            (first.to_string().replace(' ', ""), &rest[first.len_utf8()..])
        };
        *words.last_mut()? += &text;
        rest = after;
    }
    Some(words)
}

fn quote(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-./:,+@".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word.to_owned();
    }
    if printable(word) == word && !word.contains('\t') {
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
        let quoted = words.map(quote).join(" ");
        assert_eq!(unquote(&quoted).unwrap(), words);
        assert!(!quoted.contains(char::is_control));
        let script = format!("printf '%s\\0' {quoted}");
        let output = std::process::Command::new("bash").args(["-c", &script]).output().unwrap();
        let read = String::from_utf8(output.stdout).unwrap();
        assert_eq!(read.split_terminator('\0').collect::<Vec<_>>(), words);
    }
}
