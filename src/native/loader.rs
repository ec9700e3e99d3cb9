//! Finds and opens the library, and the runtime that goes with it.

use std::ffi::c_void;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use libloading::os::unix::{Library as SharedObject, RTLD_LOCAL, RTLD_NOW};

use super::abi::Table;
use super::cuda::Cuda;
use super::hip::Hip;
use super::host::HostRuntime;
use super::mapping::Mapping;
use super::runtime::Runtime;
use crate::model::{ASK_FOR_REFERENCE, Flavor, LibraryChoice, RuntimeKind};

pub struct Loaded {
    pub table: Table,
    /// None for the built-in reference.
    pub object: Option<&'static SharedObject>,
    pub mapping: Option<&'static Mapping>,
    pub path: Option<String>,
    pub flavor: Flavor,
    pub runtime_kind: RuntimeKind,
    pub runtime: Arc<dyn Runtime>,
}

/// `reference` is the built-in library's table. The error says what is wrong in a user's terms.
pub fn load(
    choice: &LibraryChoice,
    runtime: Option<RuntimeKind>,
    reference: Table,
) -> Result<Loaded, String> {
    let (object, runtime) = match (choice, runtime) {
        (LibraryChoice::Path(path), _) => {
            (open(path).map_err(|cause| format!("cannot load the library: {cause}"))?, runtime)
        }
        (LibraryChoice::Reference, Some(kind @ (RuntimeKind::Cuda | RuntimeKind::Hip))) => {
            return Err(format!("the reference runs on the host runtime only, not on {kind}"));
        }
        (LibraryChoice::Reference, _) => return Ok(built_in(reference)),
        (LibraryChoice::Found, _) => match runtime.or_else(installed_driver) {
            None if let Some(found) = installed_library() => {
                return Err(format!(
                    "{found} is installed, but there is no GPU driver; {ASK_FOR_REFERENCE}"
                ));
            }
            None | Some(RuntimeKind::Host) => return Ok(built_in(reference)),
            Some(kind) => (search(kind)?, Some(kind)),
        },
    };
    // Communicators and threads of the library live until the process ends.
    let (object, mapping) = keep_loaded(object);
    let path = mapping.map(Mapping::path).unwrap_or_default();
    // SAFETY: a library that exports NCCL's names has NCCL's signatures, and it stays loaded.
    let table = unsafe { Table::resolve(object) }.map_err(|missing| {
        format!("{path} is not a usable collective library: it lacks {}", missing.join(", "))
    })?;
    let exports = |name| symbol(object, name).is_some();
    let runtime_kind = runtime.unwrap_or(if exports("hipMalloc") {
        RuntimeKind::Hip
    } else if exports("cclcheckReference") {
        RuntimeKind::Host
    } else {
        RuntimeKind::Cuda
    });
    let (flavor, runtime): (_, Arc<dyn Runtime>) = match runtime_kind {
        RuntimeKind::Host => (Flavor::Reference, Arc::new(HostRuntime::new())),
        RuntimeKind::Hip => {
            let hip = Hip::of(object).map_err(|cause| format!("cannot use {path}: {cause}"))?;
            (Flavor::Rccl, Arc::new(hip))
        }
        RuntimeKind::Cuda => {
            let is_msccl = exports("mscclLoadAlgo") || exports("ncclCustomCollective");
            (if is_msccl { Flavor::Msccl } else { Flavor::Nccl }, Arc::new(Cuda::new()?))
        }
    };
    Ok(Loaded {
        table,
        object: Some(object),
        mapping,
        path: Some(path),
        flavor,
        runtime_kind,
        runtime,
    })
}

fn built_in(table: Table) -> Loaded {
    let (runtime_kind, runtime) = (RuntimeKind::Host, Arc::new(HostRuntime::new()));
    Loaded {
        table,
        object: None,
        mapping: None,
        path: None,
        flavor: Flavor::Reference,
        runtime_kind,
        runtime,
    }
}

/// A driver counts even if it is broken: its machine must never pass on the reference instead.
fn installed_driver() -> Option<RuntimeKind> {
    let exists = |path: &str| Path::new(path).exists();
    if exists("/dev/nvidiactl") || exists("/proc/driver/nvidia") {
        return Some(RuntimeKind::Cuda);
    }
    if exists("/dev/kfd") {
        return Some(RuntimeKind::Hip);
    }
    (!is_absent("libcuda.so.1") || Cuda::is_installed()).then_some(RuntimeKind::Cuda)
}

/// One that is there but cannot be loaded is not absent.
fn is_absent(name: &str) -> bool {
    open(name).is_err_and(|cause| cause.starts_with(&format!("{name}: cannot open shared")))
}

fn installed_library() -> Option<String> {
    [RuntimeKind::Hip, RuntimeKind::Cuda].into_iter().flat_map(candidates).find(|it| !is_absent(it))
}

/// Any symbol of the library, or of those that it is linked to.
pub fn symbol(object: &SharedObject, name: &str) -> Option<usize> {
    // SAFETY: the address is only looked up here.
    unsafe { object.get::<*mut c_void>(name) }.ok().map(|symbol| *symbol as usize)
}

fn candidates(kind: RuntimeKind) -> Vec<String> {
    let (names, homes, default_home) = match kind {
        RuntimeKind::Hip => {
            (["librccl.so.1", "librccl.so"], ["RCCL_HOME", "ROCM_PATH"], "/opt/rocm")
        }
        _ => (["libnccl.so.2", "libnccl.so"], ["NCCL_HOME", "CUDA_HOME"], "/usr/local/cuda"),
    };
    let folders = homes
        .into_iter()
        .filter_map(std::env::var_os)
        .map(PathBuf::from)
        .chain([default_home.into()])
        .flat_map(|home| [home.join("lib"), home.join("lib64")]);
    let in_folders = folders.map(|folder| folder.join(names[0]).to_string_lossy().into_owned());
    names.map(str::to_owned).into_iter().chain(in_folders).collect()
}

fn search(kind: RuntimeKind) -> Result<SharedObject, String> {
    let mut tried = String::new();
    for candidate in candidates(kind) {
        match open(&candidate) {
            Ok(object) => return Ok(object),
            Err(cause) => tried += &format!("\n  {cause}"),
        }
    }
    Err(format!(
        "found no library for the {kind} driver; name one with --library, or use \
         `--library reference` to run on the CPU. Looked for:{tried}"
    ))
}

fn open(path: &str) -> Result<SharedObject, String> {
    // SAFETY: this runs the library's initialisers, which is why only workers come here.
    // RTLD_LOCAL keeps its nccl* symbols from standing in for another library's.
    unsafe { SharedObject::open(Some(path), RTLD_NOW | RTLD_LOCAL) }.map_err(|error| {
        let cause = std::error::Error::source(&error).map_or(error.to_string(), |e| e.to_string());
        // The dynamic loader reports a file built for another processor as missing.
        let is_there = path.contains('/') && Path::new(path).is_file();
        if cause.starts_with(&format!("{path}: cannot open shared")) && is_there {
            return format!("{path}: the file is unreadable or built for another architecture");
        }
        if cause.contains(path) { cause } else { format!("{path}: {cause}") }
    })
}

fn keep_loaded(object: SharedObject) -> (&'static SharedObject, Option<&'static Mapping>) {
    let handle = object.into_raw();
    // SAFETY: the handle is open, and the leak keeps it so.
    unsafe { (Box::leak(Box::new(SharedObject::from_raw(handle))), Mapping::of(handle)) }
}
