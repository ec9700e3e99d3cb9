//! A stream: a queue of tasks and the thread that runs them.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use super::Refusal;
use super::capture::{Capture, Clock};
use super::stream_abi::{MAGIC, StreamAbi, Work};
use super::task::{Callback, Mark, Task};
use crate::model::lock;

/// How long destroying a busy stream waits before it leaves the thread to end by itself.
const CLOSING_PATIENCE: Duration = Duration::from_millis(100);

/// What an event holds: the end of a stream's work at the time of the record.
#[derive(Clone)]
pub enum Point {
    Queued(Arc<Mark>),
    Captured(Arc<Capture>, Clock),
}

#[repr(C)]
pub struct HostStream {
    abi: StreamAbi,
    state: Mutex<State>,
    has_work: Condvar,
    is_idle: Condvar,
}

#[derive(Default)]
struct State {
    queue: VecDeque<(Task, u64)>,
    /// The queued tasks and the running one.
    unfinished: usize,
    capture: Option<Arc<Capture>>,
    closed: bool,
}

impl State {
    fn capture(&mut self) -> Option<Arc<Capture>> {
        self.capture.take_if(|capture| capture.has_ended());
        self.capture.clone()
    }
}

/// Owns a stream's thread. Work that is queued when it is dropped still runs.
pub struct RunningStream {
    pub stream: Arc<HostStream>,
    thread: Option<JoinHandle<()>>,
}

impl RunningStream {
    pub fn start() -> std::io::Result<Self> {
        let stream = Arc::new(HostStream {
            abi: StreamAbi { magic: MAGIC, enqueue, follow, capture_id },
            state: Mutex::default(),
            has_work: Condvar::new(),
            is_idle: Condvar::new(),
        });
        let served = Arc::clone(&stream);
        let thread = std::thread::Builder::new().name("stream".into());
        Ok(Self { stream, thread: Some(thread.spawn(move || served.serve())?) })
    }
}

impl Drop for RunningStream {
    fn drop(&mut self) {
        // A capture that began here can never be ended now.
        drop(self.stream.end_capture());
        lock(&self.stream.state).closed = true;
        self.stream.has_work.notify_one();
        if self.stream.drains_within(CLOSING_PATIENCE) {
            drop(self.thread.take().map(JoinHandle::join));
        }
    }
}

impl HostStream {
    pub fn handle(&self) -> usize {
        std::ptr::from_ref(self) as usize
    }

    fn serve(&self) {
        let mut state = lock(&self.state);
        loop {
            if let Some((task, ticket)) = state.queue.pop_front() {
                drop(state);
                task.run(ticket);
                state = lock(&self.state);
                state.unfinished -= 1;
                if state.unfinished == 0 {
                    // Unlocked, or the woken thread would only sleep again on the lock.
                    drop(state);
                    self.is_idle.notify_all();
                    state = lock(&self.state);
                }
            } else if state.closed {
                return;
            } else {
                state = self.has_work.wait(state).unwrap_or_else(PoisonError::into_inner);
            }
        }
    }

    pub fn submit(&self, task: Task) {
        let mut state = lock(&self.state);
        if let Some(capture) = state.capture() {
            capture.add(self.handle(), task);
        } else if state.unfinished == 0 && task.never_waits() {
            task.run(0);
        } else {
            let ticket = task.launch();
            state.queue.push_back((task, ticket));
            state.unfinished += 1;
            let was_idle = state.unfinished == 1;
            drop(state);
            if was_idle {
                self.has_work.notify_one();
            }
        }
    }

    pub fn drains_within(&self, patience: Duration) -> bool {
        let busy = |state: &mut State| state.unfinished > 0;
        let waited = self.is_idle.wait_timeout_while(lock(&self.state), patience, busy);
        waited.unwrap_or_else(PoisonError::into_inner).0.unfinished == 0
    }

    pub fn capture(&self) -> Option<Arc<Capture>> {
        lock(&self.state).capture()
    }

    pub fn record(&self) -> Point {
        if let Some(capture) = self.capture() {
            let clock = capture.clock(self.handle());
            return Point::Captured(capture, clock);
        }
        let mark = Arc::<Mark>::default();
        self.submit(Task::Reach(Arc::clone(&mark)));
        Point::Queued(mark)
    }

    pub fn follow(&self, point: Point) -> Result<(), Refusal> {
        match (point, self.capture()) {
            (Point::Queued(_), Some(_)) => return Err(Refusal::ISOLATION),
            (Point::Queued(mark), None) => {
                if mark.reached_within(Duration::ZERO).is_none() {
                    self.submit(Task::Await(mark));
                }
            }
            (Point::Captured(capture, _), _) if capture.has_ended() => {
                return Err(Refusal::CAPTURED_EVENT);
            }
            (Point::Captured(capture, _), Some(own)) if own.id != capture.id => {
                return Err(Refusal::MERGE);
            }
            (Point::Captured(capture, clock), _) => {
                capture.follow(self.handle(), &clock);
                lock(&self.state).capture = Some(capture);
            }
        }
        Ok(())
    }

    pub fn begin_capture(&self) -> Result<(), Refusal> {
        let mut state = lock(&self.state);
        if state.capture().is_some() {
            return Err(Refusal::CAPTURING);
        }
        state.capture = Some(Arc::new(Capture::new(self.handle())));
        Ok(())
    }

    pub fn end_capture(&self) -> Result<Vec<Task>, Refusal> {
        let begun_here = self.capture().filter(|capture| capture.origin == self.handle());
        begun_here.ok_or(Refusal::UNMATCHED)?.end()
    }
}

unsafe extern "C" fn enqueue(stream: *const StreamAbi, work: *const Work) -> c_int {
    // SAFETY: a live handle points to a `HostStream`, and `work` is the caller's to give.
    let (stream, work) = unsafe { (&*stream.cast::<HostStream>(), *work) };
    stream.submit(Task::Call(Arc::new(Callback(work))));
    0
}

unsafe extern "C" fn follow(stream: *const StreamAbi, leader: *const StreamAbi) -> c_int {
    // SAFETY: live handles point to `HostStream`s.
    let (stream, leader) =
        unsafe { (&*stream.cast::<HostStream>(), &*leader.cast::<HostStream>()) };
    stream.follow(leader.record()).map_or_else(|refusal| refusal.code, |()| 0)
}

unsafe extern "C" fn capture_id(stream: *const StreamAbi) -> u64 {
    // SAFETY: a live handle points to a `HostStream`.
    unsafe { &*stream.cast::<HostStream>() }.capture().map_or(0, |capture| capture.id)
}
