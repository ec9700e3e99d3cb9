//! Looks through a file's tokens, as the parser's own scanner cuts them, before the parser runs.

use std::collections::HashMap;

use libyaml_safer::{Mark, ScalarStyle, Scanner, Token, TokenData};

use super::SuiteError;
use super::tree::{MAX_VALUES, too_many_values};

/// The parser's time grows with the square of the nesting.
const MAX_NESTING: usize = 64;
/// The parser reads a number again for each alias of it, and does not say how long it was.
const MAX_DIGITS: usize = 256;
const MOST_WARNINGS: usize = 10;

/// Refuses what the parser would handle badly. Gives warnings of what it reads otherwise than it
/// looks. Bad YAML is left to the parser, which stops at the same place.
pub fn check(origin: &str, text: &str) -> Result<Vec<String>, SuiteError> {
    let at = |mark: Mark, message| {
        let (line, column) = (mark.line as usize + 1, mark.column as usize + 1);
        SuiteError::At { origin: origin.into(), line, column, message }
    };
    let (mut bytes, mut scanner) = (text.as_bytes(), Scanner::new());
    scanner.set_input_string(&mut bytes);
    let (mut depth, mut values) = (0usize, 0);
    // Each name, with where it was defined again.
    let mut anchors = HashMap::<String, Option<Mark>>::new();
    // Values with only a comma between them, and where they start and end.
    let mut rows = Vec::<(Mark, Mark, String)>::new();
    for Token { data, start_mark: start, end_mark: end, .. } in scanner.map_while(Result::ok) {
        use TokenData::*;
        // The parser stores a whole document before it hands over the first value.
        values += usize::from(matches!(data, Value | BlockEntry | FlowEntry | DocumentStart | Key));
        values += usize::from(matches!(data, FlowSequenceStart | FlowMappingStart));
        if values > 2 * MAX_VALUES {
            return Err(at(start, too_many_values()));
        }
        match data {
            FlowSequenceStart | FlowMappingStart if depth == MAX_NESTING => {
                return Err(at(start, format!("brackets nest deeper than the limit of {depth}")));
            }
            FlowSequenceStart | FlowMappingStart => depth += 1,
            FlowSequenceEnd | FlowMappingEnd => depth = depth.saturating_sub(1),
            DocumentStart => anchors = HashMap::new(),
            Anchor { value } => {
                anchors.entry(value).and_modify(|it| *it = Some(start)).or_default();
            }
            // serde_yaml resolves a name that was defined twice to some later anchor.
            Alias { value } if let Some(&Some(again)) = anchors.get(&value) => {
                return Err(at(again, format!("duplicate anchor `&{value}`")));
            }
            Scalar { value, style: ScalarStyle::Plain } => {
                if value.split(|c: char| !c.is_ascii_digit()).any(|run| run.len() > MAX_DIGITS) {
                    return Err(at(
                        start,
                        format!("a number is over the limit of {MAX_DIGITS} digits"),
                    ));
                }
                match rows.last_mut() {
                    Some((_, to, row)) if to.index + 1 == start.index => {
                        (*to, *row) = (end, std::mem::take(row) + "," + &value);
                    }
                    _ if value.len() <= 3 => rows.push((start, end, value)),
                    _ => {}
                }
            }
            _ => {}
        }
    }
    let warning = |(start, _, row): &(Mark, Mark, String)| {
        let (one, several) = (row.replace(',', ""), row.replace(',', ", "));
        at(*start, format!("`{row}` is read as several values; write `{one}` or `{several}`"))
            .to_string()
    };
    Ok(rows
        .iter()
        .filter(|it| looks_like_one_number(&it.2))
        .take(MOST_WARNINGS)
        .map(warning)
        .collect())
}

fn looks_like_one_number(row: &str) -> bool {
    let parts: Result<Vec<u32>, _> = row.split(',').map(str::parse).collect();
    let is_grouped = row.split(',').skip(1).all(|part| part.len() == 3);
    let is_list = |parts: &[u32]| parts.iter().all(|part| part.is_power_of_two());
    is_grouped && parts.is_ok_and(|parts| (2..=3).contains(&parts.len()) && !is_list(&parts))
}
