//! Standalone.StackSize: the stack that RCCL's kernels reserve, read from their code objects.

mod code_object;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use walkdir::WalkDir;

use crate::model::{Failure, Flavor, Outcome, Phase, Promise, Symptom, Target, Version};
use code_object::{CodeObject, Kernel};

const FOLDER_VARIABLE: &str = "CCLCHECK_CODE_OBJECTS";
const LIMIT_VARIABLE: &str = "CCLCHECK_STACK_LIMIT";
const KERNEL: &str = "ncclDevKernel";
/// rccl-UnitTests' limits: the usual one, and that on gfx90a with LL128.
const LIMITS: [u64; 2] = [640, 360];
const OLD_LIMITS: [u64; 2] = [360, 296];
const LAST_WITH_OLD_LIMITS: Version = Version(2, 21, 5);
/// The library may lie in a folder as large as /usr/lib.
const MOST_ENTRIES: usize = 200_000;
const READ_TIMEOUT: Duration = Duration::from_secs(60);

pub fn check(target: &Target, timeout: Option<Duration>) -> Outcome {
    inspect(target, timeout.unwrap_or(READ_TIMEOUT)).unwrap_or_else(|message| {
        Outcome::Failed(Failure::without_workers(Phase::Check, Symptom::Harness(message)))
    })
}

fn variable(name: &str) -> Option<std::ffi::OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

fn inspect(target: &Target, timeout: Duration) -> Result<Outcome, String> {
    let skip = |reason: String| Ok(Outcome::Skipped(reason));
    let named = variable(FOLDER_VARIABLE).map(PathBuf::from);
    let Some(folder) = named.clone().or_else(|| folder_of_rccl(target)) else {
        return skip(format!("needs RCCL, or its code objects in {FOLDER_VARIABLE}"));
    };
    let place = folder.display();
    // Other libraries keep files of that ending beside RCCL, and not all are ELF.
    let prefix = if named.is_some() { "" } else { "librccl" };
    let objects = match (code_objects(&folder, prefix), named) {
        (Ok(objects), _) => objects,
        (Err(error), Some(_)) => return Err(format!("{FOLDER_VARIABLE}: {place}: {error}")),
        (Err(error), None) => return skip(format!("{place}: {error}; set {FOLDER_VARIABLE}")),
    };
    if objects.is_empty() {
        return skip(format!("no code object ({prefix}*.co) under {place}; see {FOLDER_VARIABLE}"));
    }
    let chosen_limit = chosen_limit()?;
    let (mut kernels, mut excesses) = (0, Vec::new());
    for path in &objects {
        let at_path = |cause: String| format!("{}: {cause}", path.display());
        let object = CodeObject::read_within(path, timeout).map_err(at_path)?;
        for metadata in &object.metadata {
            let architecture = metadata.architecture();
            let limit = chosen_limit.unwrap_or(limit(target, architecture, object.has_ll128));
            for Kernel { name, stack } in
                metadata.kernels.iter().filter(|it| it.name.contains(KERNEL))
            {
                kernels += 1;
                excesses.extend((*stack > limit).then(|| {
                    at_path(format!("{name} on {architecture} takes {stack} bytes, over {limit}"))
                }));
            }
        }
    }
    if kernels == 0 {
        return skip(format!("no code object under {place} holds a kernel named {KERNEL}"));
    }
    if excesses.is_empty() {
        return Ok(Outcome::Passed);
    }
    let detail = format!("{} of {kernels} kernels: {}", excesses.len(), excesses.join("; "));
    let symptom = Symptom::Broken { promise: Promise::FitsItsStack, detail };
    Ok(Outcome::Failed(Failure::without_workers(Phase::Check, symptom)))
}

fn folder_of_rccl(target: &Target) -> Option<PathBuf> {
    let path = target.library.path.as_ref().filter(|_| target.library.flavor == Flavor::Rccl)?;
    Some(Path::new(path).canonicalize().ok()?.parent()?.to_owned())
}

fn chosen_limit() -> Result<Option<u64>, String> {
    let Some(text) = variable(LIMIT_VARIABLE) else { return Ok(None) };
    let bytes = text.to_str().and_then(|text| text.parse().ok());
    bytes.map(Some).ok_or_else(|| format!("{LIMIT_VARIABLE} is {text:?}, not a number of bytes"))
}

fn limit(target: &Target, architecture: &str, has_ll128: bool) -> u64 {
    let library = &target.library;
    let is_old = library.flavor == Flavor::Rccl && library.version <= LAST_WITH_OLD_LIMITS;
    let is_tighter = architecture == "gfx90a" && has_ll128;
    (if is_old { OLD_LIMITS } else { LIMITS })[usize::from(is_tighter)]
}

/// All of them or an error, as a pass must not rest on a part. Links to folders are not followed.
fn code_objects(root: &Path, prefix: &str) -> io::Result<Vec<PathBuf>> {
    // The walk would take a file for an empty folder.
    root.read_dir()?;
    let mut found = Vec::new();
    for (seen, entry) in WalkDir::new(root).min_depth(1).into_iter().enumerate() {
        let entry =
            entry.map_err(|error| error.into_io_error().unwrap_or(io::ErrorKind::Other.into()))?;
        let name = entry.file_name().as_encoded_bytes();
        if seen >= MOST_ENTRIES {
            return Err(io::Error::other(format!("over {MOST_ENTRIES} files to search")));
        } else if name.starts_with(prefix.as_bytes())
            && name.ends_with(b".co")
            && entry.path().is_file()
        {
            found.push(std::path::absolute(entry.path())?);
        }
    }
    found.sort();
    Ok(found)
}
