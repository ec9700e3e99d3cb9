//! Reads a file of expected failures.

use std::path::Path;

use super::tree::{Kind, Node, Problem};
use super::values::{flag, words};
use super::{SuiteError, load, read};
use crate::model::{ExpectedFailure, Flavor, Named, check_kind, named_enum};

named_enum! {
    enum Field: "key" {
        Cases = "cases" | "case",
        Reason = "reason",
        Library = "library",
        From = "from",
        Before = "before",
        Architectures = "architectures" | "architecture",
        Kinds = "kinds" | "kind",
        Phases = "phases" | "phase",
        Message = "message",
        With = "with",
        MayPass = "may_pass",
    }
}

pub fn expected_failures(path: &Path) -> Result<Vec<ExpectedFailure>, SuiteError> {
    parse(&path.display().to_string(), &load::bounded_bytes(path)?)
}

/// The files in `expected-failures/`.
pub fn known_defects() -> Result<Vec<ExpectedFailure>, SuiteError> {
    let nccl = parse("nccl.yaml", include_bytes!("../../expected-failures/nccl.yaml"))?;
    let rccl = parse("rccl.yaml", include_bytes!("../../expected-failures/rccl.yaml"))?;
    let built_in = |entry| ExpectedFailure { is_built_in: true, ..entry };
    Ok(nccl.into_iter().chain(rccl).map(built_in).collect())
}

fn parse(origin: &str, bytes: &[u8]) -> Result<Vec<ExpectedFailure>, SuiteError> {
    let (source, documents) = read::documents(origin, bytes)?;
    entries(&documents).map_err(|problem| source.error(problem))
}

/// There may be none: the file stays in a job's command after its last entry has been fixed.
fn entries(documents: &[Node]) -> Result<Vec<ExpectedFailure>, Problem> {
    let has_entries = |node: &&Node| !matches!(&node.kind, Kind::List(list) if list.is_empty());
    let lists = documents.iter().filter(has_entries).map(Node::items);
    lists.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().map(entry).collect()
}

fn entry(node: &Node) -> Result<ExpectedFailure, Problem> {
    let fields = node.mapping(|text| Field::from_name(text).map(Some))?;
    let required = |field: Field| {
        fields.get(&field).copied().ok_or_else(|| node.problem(format!("`{field}` is missing")))
    };
    let text = |text: &str| match text {
        "" => Err("it is empty".to_owned()),
        text => Ok(text.to_owned()),
    };
    let texts = |node: &Node| node.read_list(|item| text(item).map(|item| vec![item]));
    let kind = |text: &str| check_kind(text).map(|()| vec![text.to_owned()]);
    let version = |field| fields.get(&field).map(|node| node.read(str::parse)).transpose();
    let expected = ExpectedFailure {
        cases: texts(required(Field::Cases)?)?,
        reason: required(Field::Reason)?.read(text)?,
        library: fields
            .get(&Field::Library)
            .map(|node| node.read(Flavor::from_name))
            .transpose()?,
        from: version(Field::From)?,
        before: version(Field::Before)?,
        architectures: fields
            .get(&Field::Architectures)
            .map_or(Ok(Vec::new()), |node| texts(node))?,
        kinds: fields.get(&Field::Kinds).map_or(Ok(Vec::new()), |node| node.read_list(kind))?,
        phases: fields.get(&Field::Phases).map_or(Ok(Vec::new()), |node| node.read_list(words))?,
        message: fields.get(&Field::Message).map(|node| node.read(text)).transpose()?,
        traits: fields.get(&Field::With).map_or(Ok(Vec::new()), |node| texts(node))?,
        is_built_in: false,
        may_pass: fields.get(&Field::MayPass).map_or(Ok(false), |node| node.read(flag))?,
    };
    match (expected.from, expected.before) {
        (Some(from), Some(before)) if from >= before => Err(required(Field::Before)?
            .problem(format!("no version is from {from} and before {before}"))),
        _ => Ok(expected),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Version;

    #[test]
    fn a_version_keeps_its_trailing_zero() {
        let read = parse("x", b"- {cases: 'A.*', reason: why, from: 2.20}").unwrap();
        assert_eq!(read[0].from, Some(Version(2, 20, 0)));
    }

    #[test]
    fn a_file_may_have_no_entries() {
        for text in ["", "# all fixed\n", "[]"] {
            assert_eq!(parse("x", text.as_bytes()).unwrap().len(), 0);
        }
    }

    #[test]
    fn mistakes_are_placed() {
        let error = |text: &str| parse("x", text.as_bytes()).unwrap_err().to_string();
        assert_eq!(error("- cases: A"), "x:1:3: `reason` is missing");
        assert!(
            error("- cases: A\n  reson: b")
                .starts_with("x:2:3: unknown key `reson`; did you mean `reason`?")
        );
        assert!(error("- {cases: A, reason: b, from: 2.30, before: 2.9}").contains("no version"));
        assert_eq!(
            error("- {cases: A, reason: b, kinds: [library error 5, tail never writen]}"),
            "x:1:50: no failure is of the kind `tail never writen`; did you mean `tail never written`?"
        );
    }
}
