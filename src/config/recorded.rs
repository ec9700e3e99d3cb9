//! The user's variables that bear on a result, for reports and for commands that repeat it.

use crate::model::map_of;
use std::collections::BTreeMap;

const PREFIXES: [&str; 10] = [
    "NCCL_",
    "RCCL_",
    "MSCCL",
    "HSA_",
    "HIP_",
    "ROCR_",
    "GPU_MAX_",
    "CUDA_DEVICE_",
    "CUDA_MPS_",
    "UT_TIMEOUT_US",
];
const NAMES: [&str; 14] = [
    "CUDA_HOME",
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_MODULE_LOADING",
    "CUDA_VISIBLE_DEVICES",
    "ROCM_PATH",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "ASAN_OPTIONS",
    "LSAN_OPTIONS",
    "TSAN_OPTIONS",
    "UBSAN_OPTIONS",
    "CCLCHECK_CODE_OBJECTS",
    "CCLCHECK_REFERENCE_FP8",
    "CCLCHECK_STACK_LIMIT",
];
const SECRETS: [&str; 7] = ["SECRET", "TOKEN", "PASSW", "CREDENTIAL", "AUTH", "_KEY", "APIKEY"];

pub fn recorded_variables() -> BTreeMap<String, String> {
    let text = |word: std::ffi::OsString| word.to_string_lossy().into_owned();
    let all = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
    map_of(all.filter(|(name, value)| is_recorded(name, value)))
}

fn is_recorded(name: &str, value: &str) -> bool {
    let bears = NAMES.contains(&name) || PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    let has_login = value.split_once("://").is_some_and(|(_, rest)| rest.contains('@'));
    let upper = name.to_ascii_uppercase();
    let is_secret = SECRETS.iter().any(|word| upper.contains(word)) || upper.ends_with("_PASS");
    bears && !has_login && !is_secret
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_are_recorded_and_secrets_are_not() {
        assert!(["NCCL_ALGO", "NCCL_IB_PKEY", "LD_PRELOAD"].iter().all(|it| is_recorded(it, "1")));
        for name in ["NCCL_API_KEY", "RCCL_TOKEN", "NCCL_DB_PASSWORD", "CCLCHECK_SECRET", "HOME"] {
            assert!(!is_recorded(name, "1"), "{name}");
        }
        assert!(!is_recorded("NCCL_STORE", "https://user:word@host/"));
    }
}
