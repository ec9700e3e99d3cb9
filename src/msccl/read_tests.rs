use super::*;
use crate::model::{Collective, derive_key};

fn sample() -> String {
    generate(Pattern::AllPairs, Collective::AllReduce, 2, Options::default())
}

fn parse(xml: &str) -> Algorithm {
    read("a.xml", xml.as_bytes()).unwrap()
}

#[test]
fn other_forms_of_xml_are_read_with_a_warning() {
    let (xml, plain) = (sample(), parse(&sample()));
    assert_eq!(plain.warnings, []);
    for (form, variant, is_refused) in [
        ("byte order mark", format!("\u{feff}{xml}"), true),
        ("declaration", format!("<?xml version=\"1.0\"?>{xml}"), true),
        ("single quotes", xml.replace('"', "'"), true),
        ("tabs", xml.replace("  ", "\t"), true),
        ("CRLF", xml.replace('\n', "\r\n"), false),
    ] {
        let algorithm = parse(&variant);
        assert_eq!(algorithm.gpus, plain.gpus, "{form}");
        assert!(matches!(&algorithm.warnings[..], [only] if only.message.contains(form)), "{form}");
        assert!(check(&algorithm, None).is_sound(), "{form}");
        assert_eq!(check(&algorithm, Some(Executor::Rccl)).is_sound(), !is_refused, "{form}");
    }
    assert_eq!(parse(&format!("<!-- it's <b>\t -->{xml}")), plain);
}

#[test]
fn an_element_with_a_prefix_is_not_a_step() {
    let xml = sample().replacen("<step ", "<x:step xmlns:x=\"x\"/><step ", 1);
    assert_eq!(parse(&xml).gpus, parse(&sample()).gpus);
}

#[test]
fn each_dialect_has_its_defaults() {
    let azure = parse(&sample());
    assert_eq!((azure.placements(), azure.sizes()), (vec![false], 0..=u64::MAX));
    let microsoft = parse(&sample().replace(r#" outofplace="1" minBytes="0" maxBytes="0""#, ""));
    assert_eq!((microsoft.placements(), microsoft.sizes()), (vec![false], 0..=(1 << 27) - 1));
    let numbers = parse(&sample().replace(r#""0" maxBytes="0""#, r#""010" maxBytes="0x10""#));
    assert_eq!(numbers.sizes(), 8..=16);
}

#[test]
fn bad_files_are_refused_with_the_place() {
    let xml = sample();
    let with = |old, new| xml.replacen(old, new, 1);
    let attributes: String = (0..50_000).map(|index| format!(" a{index}=\"\"")).collect();
    for (text, expected) in [
        (xml[..xml.len() - 8].to_owned(), "a.xml:25: the file is cut off"),
        (" ".repeat(17 << 20), "a.xml: the file is larger than 16.0 MiB"),
        ("<a>".repeat(100_000), "a.xml:1: more than 16 levels"),
        (format!("<algo>{}</algo>", "<a/>".repeat(300_000)), "a.xml:1: more than 200000 tags"),
        (format!("<algo{attributes}/>"), "a.xml:1: more than 32 attributes"),
        (format!("\n<!DOCTYPE a [<!ENTITY b \"&b;&b;\">]>{xml}"), "a.xml:2: DOCTYPE, entity"),
        (String::new(), "a.xml:1: bad XML"),
        ("<system/>".to_owned(), "a.xml:1: the first element must be <algo>"),
        (with("ngpus=\"2", "ngpus=\"99999999999999999999"), "a.xml:1: `ngpus` must be a number"),
        (with("s_chunks=\"1", "s_chunks=\"2000000000"), "a.xml:2: `s_chunks` must be a number"),
        (with("cnt=\"1", "cnt=\"72"), "a.xml:4: `cnt` must be a number from 0 to 71, not `72`"),
        (with("srcoff=\"1", "srcoff=\"one"), "a.xml:4: `srcoff` must be a number"),
        (with(" hasdep=\"1\"", ""), "a.xml:5: <step> lacks the attribute `hasdep`"),
        (with("\"cpy", "\"copy"), "a.xml:10: unknown type `copy`; did you mean `cpy`?"),
        (with("send=\"1", "send=\"0"), "a.xml:3: `send` is 0, the block's own rank"),
        (with("tb id=\"1", "tb id=\"2"), "a.xml:9: the <tb> id 2 leaves a gap"),
    ] {
        let error = read("a.xml", text.as_bytes()).unwrap_err().to_string();
        assert!(error.starts_with(expected), "`{error}` does not start with `{expected}`");
    }
}

#[test]
fn damaged_bytes_give_a_verdict_or_a_line() {
    let (xml, mut outcomes) = (sample().into_bytes(), [0; 2]);
    for key in 0..3000 {
        let pick = |part, end: usize| (derive_key(key, part) % end as u64) as usize;
        let mut bytes = xml.clone();
        let damage = b"0123456789-<>/\"'=& \n\xff";
        bytes[pick(0, xml.len())] = damage[pick(1, damage.len())];
        bytes.truncate(pick(2, 10 * xml.len()));
        match read("a.xml", &bytes) {
            Ok(algorithm) => outcomes[usize::from(check(&algorithm, None).is_sound())] += 1,
            Err(error) => assert!(error.line.is_some(), "{error}"),
        }
    }
    assert!(outcomes.iter().all(|&count| count > 0), "{outcomes:?}");
}
