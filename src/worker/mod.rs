//! The worker process: the only place where the library under test is loaded.

pub mod api;
mod channel;
mod context;
mod halt;
mod interpret;
mod log;
mod measure;
mod msccl;
mod presence;
mod probe;
mod prompter;
mod rank;
mod sabotage;
mod serve;
mod stack;
mod threads;

use crate::faults;
use crate::model::{FileStamp, LibraryInfo, Phase};
use crate::native::abi::Table;
use crate::native::library::{Library, Observer};
use crate::native::{loader, naps, releases};
use crate::wire::{Command, Reply, Role, Setup};
use channel::Channel;
use context::Backend;

/// What the program brings to its workers.
pub struct Equipment {
    pub reference: Table,
    pub functions: &'static [(String, api::TestFunction)],
}

pub fn main(equipment: &Equipment) -> ! {
    // The supervisor may be killed without a chance to end its workers.
    let _ = rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL));
    let channel = match Channel::from_standard_input() {
        Ok((channel, board)) => {
            presence::install(board);
            stack::install();
            channel
        }
        Err(error) => {
            eprintln!("{} is for cclcheck's own use: {error}", crate::wire::WORKER_VARIABLE);
            std::process::exit(3);
        }
    };
    let Some(Command::Setup(setup)) = channel.receive() else { presence::leave_now() };
    sabotage::install(&setup);
    leave_if_a_thread_cannot_start();
    presence::enter_all(Phase::Load);
    match (load(&setup, equipment), setup.role) {
        (Err(reason), _) => channel.send(&Reply::Unusable(reason)),
        (Ok(backend), Role::Probe(survey)) => probe::run(&backend, &channel, survey),
        (Ok(backend), Role::Ranks(assignment)) => {
            serve::run(backend, channel, assignment, equipment.functions)
        }
    }
    presence::leave_now()
}

/// The threads that did start would wait for it for ever. The supervisor finds the cause in the log.
fn leave_if_a_thread_cannot_start() {
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        print(panic);
        if panic.payload_as_str().is_some_and(|text| text.starts_with(crate::wire::NO_THREAD)) {
            presence::leave_now();
        }
    }));
}

fn load(setup: &Setup, equipment: &Equipment) -> Result<Backend, String> {
    let assignment = match &setup.role {
        Role::Ranks(assignment) => Some(assignment),
        Role::Probe(_) => None,
    };
    let xml = assignment.filter(|own| own.layout.msccl.is_some()).map(|own| &own.msccl_xml[..]);
    log::set_up()
        .and_then(|()| xml.map_or(Ok(()), msccl::set_up))
        .map_err(|error| format!("cannot set up the library's log and files: {error}"))?;
    let loaded = loader::load(&setup.library, setup.runtime, equipment.reference)?;
    if let Some(mapping) = loaded.mapping
        && assignment.is_some_and(|own| own.cuts_naps_short)
    {
        naps::watch(mapping).map_err(|error| format!("cannot make an eventfd: {error}"))?;
    }
    let (table, runtime) = match &setup.plant {
        Some(name) => faults::wrap(loaded.table, loaded.runtime, faults::to_plant(name)?),
        None => (loaded.table, loaded.runtime),
    };
    let library =
        Library::new(table, Observer { note_call: presence::note_call, reason: log::reason });
    let version = library.version().map_err(|error| error.to_string())?;
    let features = library.features();
    let (path, flavor, object) = (loaded.path, loaded.flavor, loaded.object);
    releases::check(&loaded.table, flavor, version)?;
    let stamp = path.as_deref().and_then(FileStamp::of);
    let info = LibraryInfo { path, flavor, version, features, stamp, sha256: None.into() };
    let symbols = move |name: &str| match object {
        Some(object) => loader::symbol(object, name),
        None => table.address_of(name),
    };
    Ok(Backend {
        library,
        info,
        runtime,
        runtime_kind: loaded.runtime_kind,
        symbols: Box::new(symbols),
    })
}
