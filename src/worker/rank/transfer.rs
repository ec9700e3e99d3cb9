//! Moves data between the host and the device in bounded chunks, so that a copy overlaps the
//! filling or checking of its neighbour and host memory does not grow with the buffer.

use crate::native::memory::{Span, Staging};
use crate::native::runtime::Stream;
use crate::worker::context::Backend;
use crate::worker::halt::{Halt, PATIENCE, poll_until};
use crate::worker::presence;

/// Large enough to be shared out, and for a copy to reach the bus's speed.
const GPU_CHUNK_BYTES: usize = 8 << 20;
/// Small enough to stay in the cache between its fill and its copy.
const HOST_CHUNK_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct Transfer {
    /// Two, so that one is copied while the other is filled or checked.
    staging: Vec<Staging>,
    /// Chunks are so small that the oracle uses no other threads, and this one never sleeps.
    pub stays_awake: bool,
    is_fetching: bool,
}

impl Transfer {
    pub fn new(backend: &Backend) -> Result<Self, Halt> {
        let bytes = if backend.is_on_gpu() { GPU_CHUNK_BYTES } else { HOST_CHUNK_BYTES };
        Ok(Self {
            staging: vec![
                Staging::new(&backend.runtime, bytes)?,
                Staging::new(&backend.runtime, bytes)?,
            ],
            stays_awake: false,
            is_fetching: false,
        })
    }

    fn chunk_bytes(&self) -> usize {
        if self.stays_awake { HOST_CHUNK_BYTES } else { self.staging[0].capacity() }
    }

    pub fn free(self) -> Result<(), Halt> {
        Ok(self.staging.into_iter().try_for_each(Staging::free)?)
    }

    /// Writes `span` with what `fill(offset, chunk)` makes. The last copies may still be running.
    pub fn upload(
        &mut self,
        span: Span,
        stream: &Stream,
        fill: impl Fn(u64, &mut [u8]),
    ) -> Result<(), Halt> {
        for (turn, (offset, chunk)) in chunks(span, self.chunk_bytes()).enumerate() {
            let staging = &mut self.staging[turn % 2];
            wait(staging)?;
            fill(offset, &mut staging.bytes()[..chunk.bytes()]);
            staging.upload(chunk, stream)?;
            presence::beat();
        }
        Ok(())
    }

    pub fn finish_uploads(&mut self) -> Result<(), Halt> {
        self.staging.iter_mut().try_for_each(wait)
    }

    /// Lets the first chunk of the next download travel while other ranks are checked.
    pub fn fetch_ahead(&mut self, span: Span, stream: &Stream) -> Result<(), Halt> {
        self.finish_uploads()?;
        if let Some((_, first)) = chunks(span, self.chunk_bytes()).next() {
            self.staging[0].download(first, stream)?;
        }
        self.is_fetching = true;
        Ok(())
    }

    /// Shows `span` to `inspect(offset, chunk)`, in order.
    pub fn download(
        &mut self,
        span: Span,
        stream: &Stream,
        mut inspect: impl FnMut(u64, &[u8]),
    ) -> Result<(), Halt> {
        if !self.is_fetching {
            self.fetch_ahead(span, stream)?;
        }
        self.is_fetching = false;
        let mut chunks = chunks(span, self.chunk_bytes()).enumerate().peekable();
        while let Some((turn, (offset, chunk))) = chunks.next() {
            if let Some((next_turn, (_, next))) = chunks.peek() {
                self.staging[next_turn % 2].download(*next, stream)?;
            }
            let staging = &mut self.staging[turn % 2];
            wait(staging)?;
            inspect(offset, &staging.bytes()[..chunk.bytes()]);
            presence::beat();
        }
        Ok(())
    }
}

fn chunks(span: Span<'_>, size: usize) -> impl Iterator<Item = (u64, Span<'_>)> {
    let chunk =
        move |start: usize| (start as u64, span.slice(start..span.bytes().min(start + size)));
    (0..span.bytes()).step_by(size).map(chunk)
}

fn wait(staging: &mut Staging) -> Result<(), Halt> {
    if presence::is_cancelled() {
        return Err(Halt::Cancelled);
    }
    poll_until(|| Ok(staging.wait(PATIENCE)?))
}
