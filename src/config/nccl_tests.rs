//! The variables of nccl-tests.

use crate::suite::parse_number;

pub const SPLIT_VARIABLE: &str = "NCCL_TESTS_SPLIT";

type Operator = fn(u32, u32) -> Option<u32>;

const OPERATORS: [(&str, &str, Operator); 4] = [
    ("AND", "&", |task, number| Some(task & number)),
    ("OR", "|", |task, number| Some(task | number)),
    ("MOD", "%", u32::checked_rem),
    ("DIV", "/", u32::checked_div),
];

pub struct PerfVariables {
    /// In GB/s.
    pub min_bandwidth: Option<f64>,
    pub first_device: Option<u32>,
    /// By task. Each group has a communicator of its own.
    pub groups: Vec<u32>,
}

impl PerfVariables {
    pub fn from_environment(tasks: u32) -> Result<Self, String> {
        let bandwidth =
            |text: &str| text.parse().ok().filter(|it: &f64| it.is_finite() && *it >= 0.0);
        let device =
            |text: &str| if text == "-1" { Some(None) } else { text.parse().ok().map(Some) };
        let masked = |text: &str| {
            let digits = text.to_lowercase();
            groups(&format!("AND 0x{}", digits.strip_prefix("0x").unwrap_or(&digits)), tasks)
        };
        let groups = match read("NCCL_TESTS_SPLIT_MASK", "a hexadecimal number", masked)? {
            None => {
                read(SPLIT_VARIABLE, "AND, OR, MOD or DIV and a number", |it| groups(it, tasks))?
            }
            masked => masked,
        };
        Ok(Self {
            min_bandwidth: read("NCCL_TESTS_MIN_BW", "a number of GB/s", bandwidth)?,
            first_device: read("NCCL_TESTS_DEVICE", "a GPU's number", device)?.flatten(),
            groups: groups.unwrap_or(vec![0; tasks as usize]),
        })
    }
}

fn read<T>(name: &str, form: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>, String> {
    let text = std::env::var_os(name).unwrap_or_default().to_string_lossy().trim().to_owned();
    let value = || parse(&text).ok_or_else(|| format!("{name} is `{text}`, but must be {form}"));
    (!text.is_empty()).then(value).transpose()
}

fn groups(rule: &str, tasks: u32) -> Option<Vec<u32>> {
    let rule = rule.to_uppercase();
    let (operator, number) = OPERATORS.iter().find_map(|(word, sign, operator)| {
        Some((operator, rule.strip_prefix(word).or(rule.strip_prefix(sign))?.trim()))
    })?;
    let number = match number.strip_prefix("0B") {
        Some(bits) => u32::from_str_radix(bits, 2).ok()?,
        None => parse_number(number).ok()?.try_into().ok()?,
    };
    (0..tasks).map(|task| operator(task, number)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rule_gives_each_task_its_group() {
        let of_four = ["and 0x1", "|0b10", "MOD 3", "/2"].map(|rule| groups(rule, 4).unwrap());
        assert_eq!(of_four, [[0, 1, 0, 1], [2, 3, 2, 3], [0, 1, 2, 0], [0, 0, 1, 1]]);
        assert!(["MOD 0", "XOR 1", "AND", "DIV two"].iter().all(|rule| groups(rule, 4).is_none()));
    }
}
