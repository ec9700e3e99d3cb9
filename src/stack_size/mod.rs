//! Standalone.StackSize: the stack that RCCL's kernels reserve, read from their code objects.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};
use serde::Deserialize;

use super::interrupt::interruption;
use super::settings::Settings;
use crate::model::{Failure, Flavor, Outcome, Phase, Promise, Symptom, Target, Version};

const FOLDER_VARIABLE: &str = "CCLCHECK_CODE_OBJECTS";
const LIMIT_VARIABLE: &str = "CCLCHECK_STACK_LIMIT";
const KERNEL: &str = "ncclDevKernel";
/// rccl-UnitTests' limits: the usual one, and that on gfx90a with LL128.
const LIMITS: [u64; 2] = [640, 360];
const OLD_LIMITS: [u64; 2] = [360, 296];
const LAST_WITH_OLD_LIMITS: Version = Version(2, 21, 5);
/// The library may lie in a folder as large as /usr/lib.
const MOST_ENTRIES: usize = 200_000;
const MOST_OUTPUT_BYTES: u64 = 256 << 20;
const READ_TIMEOUT: Duration = Duration::from_secs(60);

pub fn check(target: &Target, settings: &Settings) -> Outcome {
    inspect(target, settings.timeouts.general.unwrap_or(READ_TIMEOUT)).unwrap_or_else(|message| {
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
    let Some(readelf) = find_readelf() else {
        return skip("llvm-readelf is neither in ROCM_PATH's llvm/bin nor on PATH".to_owned());
    };
    let chosen_limit = chosen_limit()?;
    let (mut kernels, mut excesses) = (0, Vec::new());
    for path in &objects {
        let at_path = |cause: String| format!("{}: {cause}", path.display());
        let dump = dump(&readelf, path, timeout).map_err(at_path)?;
        for metadata in metadata(&dump).map_err(at_path)? {
            let architecture = metadata.architecture();
            let limit = chosen_limit.unwrap_or(limit(target, architecture, &dump));
            for Kernel { name, stack } in metadata.kernels.iter().filter(|k| k.is_rccls()) {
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

/// A build with LL128 shows in the names of its device functions.
fn limit(target: &Target, architecture: &str, dump: &str) -> u64 {
    let library = &target.library;
    let is_old = library.flavor == Flavor::Rccl && library.version <= LAST_WITH_OLD_LIMITS;
    let is_tighter = architecture == "gfx90a" && dump.contains("LL128");
    (if is_old { OLD_LIMITS } else { LIMITS })[usize::from(is_tighter)]
}

/// All of them or an error, as a pass must not rest on a part. Links to folders are not followed.
fn code_objects(root: &Path, prefix: &str) -> io::Result<Vec<PathBuf>> {
    let (mut folders, mut found, mut seen) = (VecDeque::from([root.to_owned()]), Vec::new(), 0);
    while let Some(folder) = folders.pop_front() {
        for entry in folder.read_dir()? {
            let entry = entry?;
            let path = entry.path();
            seen += 1;
            if seen > MOST_ENTRIES {
                return Err(io::Error::other(format!("over {MOST_ENTRIES} files to search")));
            } else if entry.file_type()?.is_dir() {
                folders.push_back(path);
            } else if path.extension().is_some_and(|end| end == "co")
                && entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes())
                && path.is_file()
            {
                found.push(std::path::absolute(path)?);
            }
        }
    }
    found.sort();
    Ok(found)
}

/// ROCm's own comes first, as it knows the newest metadata.
fn find_readelf() -> Option<PathBuf> {
    let rocm = PathBuf::from(variable("ROCM_PATH").unwrap_or("/opt/rocm".into())).join("llvm/bin");
    let path = variable("PATH").unwrap_or_default();
    let folders = [rocm].into_iter().chain(std::env::split_paths(&path));
    folders.map(|folder| folder.join("llvm-readelf")).find(|program| program.is_file())
}

/// The object's notes and symbols.
fn dump(readelf: &Path, object: &Path, timeout: Duration) -> Result<String, String> {
    let cannot_run = |error: io::Error| format!("cannot run {}: {error}", readelf.display());
    let (reader, writer) = io::pipe().map_err(cannot_run)?;
    let mut child = Command::new(readelf)
        .args(["--notes", "--symbols"])
        .arg(object)
        .stdin(Stdio::null())
        .stdout(writer.try_clone().map_err(cannot_run)?)
        .stderr(writer)
        .process_group(0)
        .spawn()
        .map_err(cannot_run)?;
    let (sender, output) = mpsc::channel();
    std::thread::spawn(move || {
        let mut bytes = Vec::new();
        sender.send(reader.take(MOST_OUTPUT_BYTES).read_to_end(&mut bytes).map(|_| bytes))
    });
    let (start, mut read) = (Instant::now(), None);
    let (status, bytes) = loop {
        if let Some(bytes) = read.take().or_else(|| output.try_recv().ok()) {
            match child.try_wait().map_err(cannot_run)? {
                Some(status) => break (status, bytes),
                None => read = Some(bytes),
            }
        }
        if start.elapsed() > timeout || interruption().is_some() {
            let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
            let _ = child.wait();
            return Err(format!("llvm-readelf was stopped after {:.1?}", start.elapsed()));
        }
        std::thread::sleep(Duration::from_millis(2));
    };
    let text = String::from_utf8_lossy(&bytes.map_err(cannot_run)?).into_owned();
    if !status.success() {
        let last_words = text.lines().last().unwrap_or_default();
        return Err(format!("llvm-readelf ended with {status}: {last_words}"));
    }
    Ok(text)
}

#[derive(Deserialize)]
struct Metadata {
    #[serde(rename = "amdhsa.kernels", default)]
    kernels: Vec<Kernel>,
    /// `amdgcn-amd-amdhsa--gfx90a:xnack-`.
    #[serde(rename = "amdhsa.target", default)]
    target: String,
}

#[derive(Deserialize)]
struct Kernel {
    #[serde(rename = ".name")]
    name: String,
    #[serde(rename = ".private_segment_fixed_size")]
    stack: u64,
}

impl Kernel {
    fn is_rccls(&self) -> bool {
        self.name.contains(KERNEL)
    }
}

impl Metadata {
    fn architecture(&self) -> &str {
        let processor = self.target.split_once("--").map(|(_, processor)| processor);
        processor.and_then(|name| name.split(':').next()).unwrap_or("an unknown GPU")
    }
}

/// Each note is a YAML document between an indented `---` and `...`.
fn metadata(dump: &str) -> Result<Vec<Metadata>, String> {
    let read = |note: &str| {
        let (yaml, _) = note.split_once("\n...").ok_or("its metadata is cut short")?;
        serde_yaml::from_str(yaml).map_err(|error| format!("cannot read its metadata: {error}"))
    };
    dump.split(" ---\n").skip(1).map(read).collect()
}
