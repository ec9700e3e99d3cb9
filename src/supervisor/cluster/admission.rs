//! Each side proves that it holds the job's secret, without sending it. Until then only a fixed
//! number of bytes is read, under a deadline. The link is not encrypted.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::model::Launch;

const TIME_TO_PROVE: Duration = Duration::from_secs(3);

type Block = [u8; 32];

#[derive(Clone)]
pub struct Secret(Vec<u8>);

#[derive(Clone, Copy)]
enum Side {
    Leader,
    Follower,
}

impl Secret {
    pub fn of(launch: &Launch) -> Result<Self, String> {
        let secret = match &launch.secret {
            Some(secret) => secret.clone().into_bytes(),
            None => users_secret()?,
        };
        Ok(Self([&secret, launch.job.as_bytes()].join(&0)))
    }

    fn proof(&self, side: Side, nonces: [&Block; 2]) -> Hmac<Sha256> {
        let mac = Hmac::<Sha256>::new_from_slice(&self.0).expect("HMAC takes a key of any length");
        mac.chain_update([side as u8]).chain_update(nonces[0]).chain_update(nonces[1])
    }

    /// The leader proves itself only to a peer that has.
    pub fn admit(&self, mut peer: &TcpStream) -> io::Result<()> {
        let (own, deadline) = (random()?, Instant::now() + TIME_TO_PROVE);
        peer.write_all(&own)?;
        let (theirs, proof) = (read_block(peer, deadline)?, read_block(peer, deadline)?);
        self.proof(Side::Follower, [&own, &theirs]).verify_slice(&proof).map_err(|_| refused())?;
        peer.write_all(&self.proof(Side::Leader, [&own, &theirs]).finalize().into_bytes())
    }

    pub fn apply(&self, mut leader: &TcpStream) -> io::Result<()> {
        let (own, deadline) = (random()?, Instant::now() + TIME_TO_PROVE);
        let theirs = read_block(leader, deadline)?;
        let proof = self.proof(Side::Follower, [&theirs, &own]).finalize().into_bytes();
        leader.write_all(&[&own[..], &proof[..]].concat())?;
        let answer = read_block(leader, deadline).map_err(|_| refused())?;
        self.proof(Side::Leader, [&theirs, &own]).verify_slice(&answer).map_err(|_| refused())
    }
}

fn refused() -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, "the two sides hold different secrets")
}

fn read_block(mut from: &TcpStream, deadline: Instant) -> io::Result<Block> {
    let (mut block, mut filled) = ([0; 32], 0);
    while filled < block.len() {
        let left = deadline.checked_duration_since(Instant::now()).filter(|left| !left.is_zero());
        from.set_read_timeout(Some(left.ok_or(io::ErrorKind::TimedOut)?))?;
        match from.read(&mut block[filled..])? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            length => filled += length,
        }
    }
    Ok(block)
}

fn random() -> io::Result<Block> {
    let mut block = [0; 32];
    fs::File::open("/dev/urandom")?.read_exact(&mut block).map(|()| block)
}

/// Slurm gives a job nothing that other users cannot see. The hosts of a cluster usually share the
/// home folder, so a private file there serves.
fn users_secret() -> Result<Vec<u8>, String> {
    let home =
        std::env::var_os("HOME").ok_or("the tasks need a secret: set CCLCHECK_SECRET or HOME")?;
    let path = PathBuf::from(home).join(".config/cclcheck/secret");
    let secret =
        if path.exists() { Ok(()) } else { create_secret(&path) }.and_then(|()| fs::read(&path));
    let secret = secret.and_then(|bytes| {
        if bytes.is_empty() { Err(io::Error::other("it is empty")) } else { Ok(bytes) }
    });
    secret.map_err(|error| format!("cannot use {} ({error}); set CCLCHECK_SECRET", path.display()))
}

/// All tasks may try at once. A link appears whole or not at all, and only the first succeeds.
fn create_secret(path: &Path) -> io::Result<()> {
    let hex =
        || Ok::<String, io::Error>(random()?.iter().map(|byte| format!("{byte:02x}")).collect());
    DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
    let draft = path.with_extension(hex()?);
    OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&draft)?
        .write_all(hex()?.as_bytes())?;
    let linked = fs::hard_link(&draft, path);
    fs::remove_file(&draft)?;
    if path.exists() { Ok(()) } else { linked }
}
