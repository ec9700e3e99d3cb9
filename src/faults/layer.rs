//! Follows groups, communicators and registrations, and lets the planted fault act when it is due.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use super::facts::{Facts, buffers};
use super::graphs::Graphs;
use super::history::{History, Making, Upsets};
use super::intercept::Intercept;
use super::scratch::{Scratch, Slot, Step};
use super::span::Span;
use super::{Fault, Hook};
use crate::model::lock;
use crate::native::abi::{self, Status, Table};
use crate::native::handles::{Comm, Place};
use crate::native::library::{Library, Observer, Progress};
use crate::native::request::RawRequest;
use crate::native::runtime::{Address, Graph, Result, Runtime, Stream};

pub struct Layer {
    pub real: Table,
    pub fault: &'static Fault,
    pub runtime: Arc<dyn Runtime>,
    pub graphs: Mutex<Graphs>,
    pub upsets: Mutex<Upsets>,
    library: Library,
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
    /// Kept, as a library may not answer for a communicator that has been stopped.
    place: Option<Place>,
    history: History,
    /// By handle.
    registered: BTreeMap<usize, Range<Address>>,
    /// How often a buffer with this start has been registered.
    registrations: BTreeMap<Address, u32>,
}

/// A thread's open group. The library's work reaches the streams only at its end.
#[derive(Default)]
struct Group {
    depth: usize,
    calls: Vec<(RawRequest, Vec<Step>)>,
    /// Where each new communicator will be stored.
    makings: Vec<(*const abi::RawComm, Making)>,
}

thread_local! {
    static GROUP: RefCell<Group> = RefCell::default();
    /// The device that the caller last selected.
    pub static CURRENT_DEVICE: Cell<Option<u32>> = const { Cell::new(None) };
}

fn is_in_group() -> bool {
    GROUP.with_borrow(|group| group.depth > 0)
}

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
        let (graphs, upsets, scratch, members, stands_aside) = Default::default();
        Self { real, fault, runtime, graphs, upsets, library, scratch, members, stands_aside }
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
        if comm == 0 || self.stands_aside.load(Ordering::Relaxed) {
            return None;
        }
        let mut members = lock(&self.members);
        let place = &mut members.entry(comm).or_default().place;
        // SAFETY: a shim's caller has just passed it.
        *place = place.or_else(|| self.library.place(&unsafe { Comm::from_raw(comm) }).ok());
        *place
    }

    pub fn note(&self, comm: usize, change: impl FnOnce(&mut History)) {
        if let Some(member) = lock(&self.members).get_mut(&comm) {
            change(&mut member.history);
        }
    }

    /// For each communicator whose last call was on this stream.
    pub fn note_of_stream(&self, stream: &Stream, change: fn(&mut History)) {
        let mut members = lock(&self.members);
        let histories = members.values_mut().map(|member| &mut member.history);
        histories.filter(|it| it.last_stream == Some(stream.raw() as usize)).for_each(change);
    }

    /// Its work is about to be stopped.
    pub fn note_stop(&self, comm: usize) {
        self.note(comm, |history| lock(&self.upsets).loss |= history.in_flight.is_some());
    }

    pub fn forget(&self, comm: usize) {
        lock(&self.members).remove(&comm);
    }

    pub fn note_registration(&self, comm: usize, handle: usize, range: Option<Range<Address>>) {
        let mut members = lock(&self.members);
        let Member { registered, registrations, .. } = members.entry(comm).or_default();
        match range {
            Some(range) => {
                *registrations.entry(range.start).or_default() += 1;
                registered.insert(handle, range)
            }
            None => registered.remove(&handle),
        };
    }

    /// # Safety
    /// `comm` stays valid until the outermost group has ended.
    pub unsafe fn note_making(&self, comm: *const abi::RawComm, making: Making) {
        if !self.stands_aside.load(Ordering::Relaxed) {
            GROUP.with_borrow_mut(|group| group.makings.push((comm, making)));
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
        let Some(group) = ended else { return status };
        if let (Hook::DoneTooSoon(entry), abi::IN_PROGRESS) = (self.fault.hook, status)
            && group.calls.iter().any(|(call, _)| call.entry == entry)
        {
            return abi::SUCCESS;
        }
        if status != abi::SUCCESS {
            return status;
        }
        for (comm, making) in group.makings {
            // SAFETY: `note_making` was promised this.
            let comm = unsafe { *comm } as usize;
            lock(&self.members).entry(comm).or_default().history.making = making;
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

    fn scratch(&self) -> Option<&Scratch> {
        self.scratch.get()?.as_ref().inspect_err(|&error| complain(Err(error.clone()))).ok()
    }

    /// A copy in host memory of what the span holds now.
    pub fn read_now(&self, span: Span) -> Option<Address> {
        self.scratch()?.read_now(&*self.runtime, span).map(Slot::address)
    }

    pub fn after_replay(&self, graph: &Graph, stream: &Stream) {
        let overtaken = lock(&self.graphs).overtaken_in(graph.id());
        let steps =
            overtaken.into_iter().filter_map(|it| Some(Step::Load(self.scratch()?.zeros(), it)));
        steps.for_each(|step| complain(step.run(&*self.runtime, stream)));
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
                    if let Some(span) = call.zeroed_once_overtaken {
                        lock(&self.graphs).mark(request.stream, request.comm, span);
                    }
                    if call.is_made_twice {
                        self.enqueue(&call.request);
                    }
                    (request, after) = (call.request, call.after);
                }
            }
            _ => {}
        }
        let status = self.enqueue(&request);
        self.note(request.comm, |history| match status {
            abi::SUCCESS => history.note_call(request.entry, request.output, request.stream),
            _ => history.has_refused_in_group |= is_in_group(),
        });
        GROUP.with_borrow_mut(|group| group.calls.push((request, after)));
        self.settle(status)
    }

    fn enqueue(&self, request: &RawRequest) -> Status {
        // SAFETY: the arguments are the caller's, changed at most within its buffers.
        match unsafe { self.library.enqueue_raw(request) } {
            Ok(Progress::Done) => abi::SUCCESS,
            Ok(Progress::Pending) => abi::IN_PROGRESS,
            Err(error) => error.code,
        }
    }

    /// The communicator's device and the current one, if they differ.
    fn differing_devices(&self, comm: &Comm) -> Option<(u32, u32)> {
        // The host runtime has one device, whatever the library says.
        self.runtime.device_count().ok().filter(|&count| count > 1)?;
        let (own, current) = (self.library.device(comm)?.ok()?, CURRENT_DEVICE.get()?);
        (own != current).then_some((own, current))
    }

    /// A runtime may answer only for a stream of the current device.
    fn is_capturing(&self, stream: &Stream, devices: Option<(u32, u32)>) -> Result<bool> {
        let Some((own, current)) = devices else { return self.runtime.is_capturing(stream) };
        let answer = self.runtime.select(own).and_then(|()| self.runtime.is_capturing(stream));
        self.runtime.select(current).and(answer)
    }

    fn intercept(
        &self,
        request: &RawRequest,
        place: Place,
        is_due: fn(&Facts) -> bool,
    ) -> Option<Intercept<'_>> {
        let (scratch, (comm, stream)) = (self.scratch()?, handles_of(request));
        let mut facts = Facts::of(request, place)?;
        let devices = self.differing_devices(&comm);
        facts.captured = self.is_capturing(&stream, devices).ok()?;
        if !facts.captured {
            lock(&self.graphs).overtake(request.comm);
        }
        let mut members = lock(&self.members);
        let member = members.entry(request.comm).or_default();
        facts.child = member.history.making.parent_rank.is_some();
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
            history: member.history,
            is_in_group: is_in_group(),
            is_other_device_current: devices.is_some(),
            times_registered: member.registrations.get(&request.output).copied().unwrap_or(0),
            turn: member.turns,
            input,
            output,
            earlier,
            answer: None,
            is_made_twice: false,
            zeroed_once_overtaken: None,
            runtime: &*self.runtime,
            scratch,
            keepsake: *member.keepsake.get_or_insert_with(|| scratch.slot()),
            before: Vec::new(),
            after: Vec::new(),
        })
    }
}
