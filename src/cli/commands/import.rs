//! `cclcheck import`: a job's records as suspects and a suite. It loads no library.

use std::io::{self, Write};
use std::path::Path;

use crate::cli::args::ImportArguments;
use crate::cli::exit::{Exit, cannot_print};
use crate::cli::outputs::save;
use crate::import::{self, MARK, Options};
use crate::model::{Imported, counted, printable};
use crate::report::{Message, Reports};

pub fn import(arguments: &ImportArguments, reports: &mut Reports) -> Exit {
    let output = arguments.output.as_deref();
    if output.is_some() && output == arguments.json.as_deref() {
        return Err("--output and --json name the same file".to_owned());
    }
    let mut files = import::files_in(&arguments.paths)?;
    // The report has been emptied by now, and may lie among the inputs.
    files.retain(|file| {
        arguments
            .json
            .as_ref()
            .is_none_or(|json| !same_file::is_same_file(file, json).unwrap_or(false))
    });
    let options = Options { suite_name: suite_name(output), ranks: arguments.ranks };
    let (imported, suite) = import::import(&files, &options)?;
    let mut console: Box<dyn Write> = match output.is_some_and(|path| path == "-") {
        true => Box::new(io::stderr()),
        false => Box::new(io::stdout()),
    };
    let mut print = |line: &str| writeln!(console, "{line}").map_err(cannot_print);
    imported.summary().chain(findings(&imported)).try_for_each(|line| print(&line))?;
    reports.send(&Message::Imported(&imported));
    match (output, suite) {
        (None, _) => {}
        (Some(path), Some(text)) => {
            save(path, &text, MARK, "imported suite")?;
            let shown = printable(&path.display().to_string());
            print(&format!("wrote {} to {shown}", counted(imported.tests as u64, "test")))?;
        }
        (Some(_), None) if imported.exit_code() == 0 => {
            return Err("no call is left for a suite".to_owned());
        }
        (Some(_), None) => print("wrote no suite, as no call matches on all of its ranks")?,
    }
    reports.error().map_or(Ok(imported.exit_code()), |error| Err(error.to_owned()))
}

fn findings(imported: &Imported) -> Vec<String> {
    let mut lines = Vec::new();
    for (number, job) in imported.jobs.iter().enumerate() {
        for suspect in &job.suspects {
            lines.push(format!(
                "{}SUSPECT {}",
                imported.label(number),
                printable(&suspect.title())
            ));
            lines.extend(suspect.evidence.iter().map(|line| format!("  {line}")));
        }
    }
    if lines.is_empty() { vec!["the ranks' calls match".to_owned()] } else { lines }
}

/// `big_run.yaml` holds the suite `BigRun`.
fn suite_name(output: Option<&Path>) -> String {
    let stem = output.and_then(Path::file_stem).unwrap_or_default().to_string_lossy();
    let words = stem.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let name = String::from_iter(words.map(|word| word[..1].to_uppercase() + &word[1..]));
    let is_usable = name.starts_with(char::is_alphabetic) && name.len() <= 64;
    if is_usable { name } else { "Imported".to_owned() }
}
