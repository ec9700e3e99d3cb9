//! One process's dump of the flight recorder, as plain data.

use std::collections::BTreeMap;
use std::io::Read;

use serde::{Deserialize, Serialize};

use crate::model::byte_size;

const MOST_JSON_BYTES: u64 = 256 << 20;
/// A pickle takes ten times its size in memory.
const MOST_PICKLE_BYTES: u64 = 32 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Encoding {
    Pickle,
    Json,
}

#[derive(Serialize, Deserialize)]
pub struct Dump {
    #[serde(default)]
    pub pg_config: BTreeMap<String, GroupConfig>,
    #[serde(default)]
    pub entries: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
pub struct GroupConfig {
    /// Such as `[0, 1]`.
    pub ranks: String,
    #[serde(default)]
    pub desc: String,
}

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub record_id: u64,
    /// The group's name and description.
    pub process_group: (String, String),
    #[serde(alias = "seq_id")]
    pub collective_seq_id: u64,
    #[serde(default)]
    pub p2p_seq_id: u64,
    pub profiling_name: String,
    pub input_sizes: Vec<Vec<u64>>,
    pub output_sizes: Vec<Vec<u64>>,
    #[serde(default)]
    pub input_dtypes: Vec<String>,
    #[serde(default)]
    pub output_dtypes: Vec<String>,
    pub state: String,
    #[serde(default)]
    pub frames: Vec<Frame>,
}

#[derive(Serialize, Deserialize)]
pub struct Frame {
    pub filename: String,
    pub line: i64,
}

fn has_key(start: &str) -> bool {
    ["pg_config", "entries", "comm_lib_version", "nccl_comm_state"]
        .iter()
        .any(|key| start.contains(key))
}

pub fn is_pickle(head: &[u8]) -> bool {
    matches!(head, [0x80, 2..=5, ..]) && has_key(&String::from_utf8_lossy(head))
}

pub fn is_json(start: &str) -> bool {
    let key = start.trim_start().strip_prefix('{').and_then(|rest| rest.split('"').nth(1));
    key.is_some_and(|key| key.contains("version") || has_key(key)) && has_key(start)
}

impl Dump {
    pub fn read(encoding: Encoding, file: impl Read) -> Result<Self, String> {
        let most = if encoding == Encoding::Json { MOST_JSON_BYTES } else { MOST_PICKLE_BYTES };
        let mut bytes = Vec::new();
        file.take(most + 1).read_to_end(&mut bytes).map_err(|error| error.to_string())?;
        match encoding {
            _ if bytes.len() as u64 > most => {
                Err(format!("it is past the limit of {}", byte_size(most)))
            }
            Encoding::Json => serde_json::from_slice(&bytes).map_err(|error| error.to_string()),
            Encoding::Pickle => super::pickle::decode(&bytes),
        }
    }
}
