//! Follows groups, splits and registrations, and lets the planted fault act when it is due.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use super::facts::{Facts, buffers};
use super::intercept::Intercept;
use super::scratch::{Scratch, Slot, Step};
use super::{Fault, Hook};
use crate::model::lock;
use crate::native::abi::{self, Status, Table};
use crate::native::handles::{Comm, Place};
use crate::native::library::{Library, Observer, Progress};
use crate::native::request::RawRequest;
use crate::native::runtime::{Address, Result, Runtime, Stream};

pub struct Layer {
    pub real: Table,
    pub fault: &'static Fault,
    library: Library,
    runtime: Arc<dyn Runtime>,
    scratch: OnceLock<Result<Scratch>>,
    members: Mutex<BTreeMap<usize, Member>>,
    /// A non-blocking communicator launches its work at a time that the layer cannot follow.
    stands_aside: AtomicBool,
}

/// What is known of one communicator.
#[derive(Default)]
struct Member {
    turns: u64,
    keepsake: Option<Slot>,
    parent_rank: Option<u32>,
    /// By handle.
    registered: BTreeMap<usize, Range<Address>>,
}

/// A thread's open group. The library's work reaches the streams only at its end.
#[derive(Default)]
struct Group {
    depth: usize,
    calls: Vec<(RawRequest, Vec<Step>)>,
    /// Where each child will be stored, and the rank in its parent.
    splits: Vec<(*const abi::RawComm, u32)>,
}

thread_local!(static GROUP: RefCell<Group> = RefCell::default());

/// The handles of the call in hand, whose caller keeps to the C API.
fn handles_of(request: &RawRequest) -> (Comm, Stream) {
    // SAFETY: only shims make requests, and the handles are used before the call or its group returns.
    unsafe { (Comm::from_raw(request.comm), Stream::from_raw(request.stream)) }
}

/// A fault that cannot be carried out must not pass for the library's failure, nor go unnoticed.
fn complain(result: Result<()>) {
    if let Err(error) = result {
        eprintln!("the planted fault could not act: {error}");
    }
}

impl Layer {
    pub fn new(real: Table, runtime: Arc<dyn Runtime>, fault: &'static Fault) -> Self {
        let mut library = Library::new(real, Observer { note_call: |_| (), reason: |_| None });
        // It passes "in progress" on, for the worker to judge.
        library.is_blocking = false;
        let (scratch, members, stands_aside) = Default::default();
        Self { real, fault, library, runtime, scratch, members, stands_aside }
    }

    pub fn before_init(&self) {
        self.scratch.get_or_init(|| Scratch::new(&*self.runtime));
        if let Hook::Init(act) = self.fault.hook {
            act(&*self.runtime);
        }
    }

    pub fn stand_aside(&self) {
        self.stands_aside.store(true, Ordering::Relaxed);
    }

    /// None where the fault has to leave the communicator alone.
    pub fn place(&self, comm: usize) -> Option<Place> {
        let is_usable = comm != 0 && !self.stands_aside.load(Ordering::Relaxed);
        // SAFETY: a shim's caller has just passed it.
        is_usable.then(|| self.library.place(&unsafe { Comm::from_raw(comm) }).ok()).flatten()
    }

    pub fn forget(&self, comm: usize) {
        lock(&self.members).remove(&comm);
    }

    pub fn note_registration(&self, comm: usize, handle: usize, range: Option<Range<Address>>) {
        let mut members = lock(&self.members);
        let registered = &mut members.entry(comm).or_default().registered;
        match range {
            Some(range) => registered.insert(handle, range),
            None => registered.remove(&handle),
        };
    }

    /// # Safety
    /// `child` stays valid until the outermost group has ended.
    pub unsafe fn note_split(&self, parent: usize, child: *const abi::RawComm) {
        if let Some(place) = self.place(parent) {
            GROUP.with_borrow_mut(|group| group.splits.push((child, place.rank)));
        }
    }

    pub fn open_group(&self) {
        GROUP.with_borrow_mut(|group| group.depth += 1);
    }

    pub fn close_group(&self, status: Status) -> Status {
        GROUP.with_borrow_mut(|group| group.depth = group.depth.saturating_sub(1));
        self.settle(status)
    }

    /// Outside any group, does what had to wait for the library.
    pub fn settle(&self, status: Status) -> Status {
        let ended =
            GROUP.with_borrow_mut(|group| (group.depth == 0).then(|| std::mem::take(group)));
        let Some(group) = ended.filter(|_| status == abi::SUCCESS) else { return status };
        for (child, parent_rank) in group.splits {
            // SAFETY: `note_split` was promised this.
            let child = unsafe { *child } as usize;
            lock(&self.members).entry(child).or_default().parent_rank = Some(parent_rank);
        }
        group.calls.into_iter().for_each(|(request, steps)| self.run(&request, steps));
        status
    }

    fn run(&self, request: &RawRequest, steps: Vec<Step>) {
        if steps.is_empty() {
            return;
        }
        let (comm, stream) = handles_of(request);
        if let Some(Ok(device)) = self.library.device(&comm) {
            // The host runtime has one device, whatever the library says.
            let _ = self.runtime.select(device);
        }
        complain(steps.into_iter().try_for_each(|step| step.run(&*self.runtime, &stream)));
    }

    pub fn communicate(&self, mut request: RawRequest) -> Status {
        let mut after = Vec::new();
        match (self.fault.hook, self.place(request.comm)) {
            (Hook::Arguments(act), Some(place)) => act(&mut request, place),
            (Hook::Call(is_due, act), Some(place)) => {
                if let Some(mut call) = self.intercept(&request, place, is_due) {
                    act(&mut call);
                    if let Some(answer) = call.answer {
                        return answer;
                    }
                    self.run(&call.request, call.before);
                    (request, after) = (call.request, call.after);
                }
            }
            _ => {}
        }
        // SAFETY: the arguments are the caller's, changed at most within its buffers.
        let status = match unsafe { self.library.enqueue_raw(&request) } {
            Ok(Progress::Done) => abi::SUCCESS,
            Ok(Progress::Pending) => abi::IN_PROGRESS,
            Err(error) => error.code,
        };
        GROUP.with_borrow_mut(|group| group.calls.push((request, after)));
        self.settle(status)
    }

    fn intercept(
        &self,
        request: &RawRequest,
        place: Place,
        is_due: fn(&Facts) -> bool,
    ) -> Option<Intercept<'_>> {
        let scratch = self.scratch.get()?.as_ref();
        let scratch = scratch.inspect_err(|&error| complain(Err(error.clone()))).ok()?;
        let mut facts = Facts::of(request, place)?;
        facts.captured = self.runtime.is_capturing(&handles_of(request).1).ok()?;
        let mut members = lock(&self.members);
        let member = members.entry(request.comm).or_default();
        facts.child = member.parent_rank.is_some();
        facts.registered = member.registered.values().any(|range| range.contains(&request.output));
        if !is_due(&facts) {
            return None;
        }
        member.turns += 1;
        let (input, output) = buffers(request, place, facts.datatype);
        let earlier = GROUP.with_borrow(|group| {
            let calls = group.calls.iter().map(|(earlier, _)| earlier);
            calls.filter(|earlier| earlier.comm == request.comm).cloned().collect()
        });
        Some(Intercept {
            request: request.clone(),
            facts,
            rank: place.rank,
            parent_rank: member.parent_rank,
            turn: member.turns,
            input,
            output,
            earlier,
            answer: None,
            runtime: &*self.runtime,
            scratch,
            keepsake: *member.keepsake.get_or_insert_with(|| scratch.slot()),
            before: Vec::new(),
            after: Vec::new(),
        })
    }
}
