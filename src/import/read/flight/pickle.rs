//! Decodes a pickle in a process of its own. The decoder knows only plain values and runs nothing,
//! but a damaged pickle can make it take any amount of memory, stack or time.

use std::io::{self, Read, Write};
use std::process::{Command, Stdio};

use rustix::process::{Resource, Rlimit, setrlimit};

use super::dump::Dump;

const DECODER_VARIABLE: &str = "CCLCHECK_DECODE_PICKLE";

pub fn decode(pickle: &[u8]) -> Result<Dump, String> {
    let ask = || {
        let mut command = Command::new("/proc/self/exe");
        command.env(DECODER_VARIABLE, "1").stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut decoder = command.stderr(Stdio::null()).spawn()?;
        decoder.stdin.take().expect("it is piped").write_all(pickle)?;
        decoder.wait_with_output()
    };
    let answer =
        ask().map_err(|error: io::Error| format!("its decoder could not start: {error}"))?;
    postcard::from_bytes(&answer.stdout).unwrap_or_else(|_| {
        Err("it is damaged, as it takes far more to decode than any real dump".to_owned())
    })
}

/// Does not return if this process was started to decode.
pub fn serve_if_decoder() {
    if std::env::var_os(DECODER_VARIABLE).is_none() {
        return;
    }
    let mut pickle = Vec::new();
    let is_read = io::stdin().read_to_end(&mut pickle).is_ok();
    let bytes = pickle.len() as u64;
    let limits = [
        (Resource::As, (512 << 20) + 64 * bytes),
        (Resource::Cpu, 2 + (bytes >> 20)),
        (Resource::Core, 0),
    ];
    for (resource, most) in limits {
        // It fails only where the limit is lower already.
        let _ = setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) });
    }
    // By way of a value, as only that has its cycles broken.
    let dump = pickled::value_from_slice(&pickle, Default::default())
        .and_then(pickled::from_value::<Dump>);
    let answer = postcard::to_stdvec(&dump.map_err(|error| error.to_string())).unwrap_or_default();
    let is_sent =
        is_read && io::stdout().write_all(&answer).and_then(|()| io::stdout().flush()).is_ok();
    std::process::exit((!is_sent).into())
}
