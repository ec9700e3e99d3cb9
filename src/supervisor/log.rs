//! Drains what a worker prints and keeps the end of it.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, PipeReader, Read, Write};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use crate::model::lock;

const KEPT_BYTES: usize = 8 << 10;
const KEPT_LINES: usize = 20;

pub struct Log {
    tail: Arc<Mutex<VecDeque<u8>>>,
    reader: JoinHandle<()>,
}

impl Log {
    pub fn drain(mut pipe: PipeReader, echo: bool) -> io::Result<Self> {
        let tail = Arc::new(Mutex::new(VecDeque::new()));
        let shared = tail.clone();
        let reader = std::thread::Builder::new().spawn(move || {
            let mut buffer = vec![0; 64 << 10];
            loop {
                let bytes = match pipe.read(&mut buffer) {
                    Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                    Ok(0) | Err(_) => return,
                    Ok(length) => &buffer[..length],
                };
                if echo {
                    let text = crate::model::printable(&String::from_utf8_lossy(bytes));
                    let _ = io::stderr().write_all(text.as_bytes());
                }
                let mut tail = lock(&shared);
                tail.extend(&bytes[bytes.len().saturating_sub(KEPT_BYTES)..]);
                let excess = tail.len().saturating_sub(KEPT_BYTES);
                tail.drain(..excess);
            }
        })?;
        Ok(Self { tail, reader })
    }

    pub fn is_complete(&self) -> bool {
        self.reader.is_finished()
    }

    pub fn tail(&self) -> String {
        let mut tail = lock(&self.tail);
        let text = String::from_utf8_lossy(tail.make_contiguous());
        let lines: Vec<&str> = text.lines().filter(|line| !line.trim().is_empty()).collect();
        lines[lines.len().saturating_sub(KEPT_LINES)..].join("\n")
    }
}
