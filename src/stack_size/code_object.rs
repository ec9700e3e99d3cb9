//! Reads an AMD code object: an ELF file whose notes describe its kernels in MessagePack.

use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use object::read::elf::{ElfFile64, SectionHeader};
use object::{Endianness, Object, ObjectSymbol};
use serde::Deserialize;

/// The owner and the type of a note with metadata, `NT_AMDGPU_METADATA`.
const METADATA_NOTE: (&[u8], u32) = (b"AMDGPU", 32);

pub struct CodeObject {
    pub metadata: Vec<Metadata>,
    /// A build with LL128 shows in the names of its device functions.
    pub has_ll128: bool,
}

#[derive(Deserialize)]
pub struct Metadata {
    #[serde(rename = "amdhsa.kernels", default)]
    pub kernels: Vec<Kernel>,
    /// `amdgcn-amd-amdhsa--gfx90a:xnack-`.
    #[serde(rename = "amdhsa.target", default)]
    target: String,
}

#[derive(Deserialize)]
pub struct Kernel {
    #[serde(rename = ".name")]
    pub name: String,
    #[serde(rename = ".private_segment_fixed_size")]
    pub stack: u64,
}

impl CodeObject {
    /// A network file system may never answer, and the run must still end.
    pub fn read_within(path: &Path, timeout: Duration) -> Result<Self, String> {
        let (path, (sender, answer)) = (path.to_owned(), mpsc::channel());
        let reader = std::thread::Builder::new().spawn(move || sender.send(std::fs::read(path)));
        reader.map_err(|error| error.to_string())?;
        let read =
            answer.recv_timeout(timeout).map_err(|_| format!("not read within {timeout:?}"))?;
        Self::parse(&read.map_err(|error| error.to_string())?)
    }

    fn parse(bytes: &[u8]) -> Result<Self, String> {
        let malformed = |error: object::Error| format!("not a code object: {error}");
        let file = ElfFile64::<Endianness>::parse(bytes).map_err(malformed)?;
        let (endian, mut metadata) = (file.endian(), Vec::new());
        for section in file.elf_section_table().iter() {
            for note in section.notes(endian, bytes).map_err(malformed)?.into_iter().flatten() {
                let note = note.map_err(malformed)?;
                if (note.name(), note.n_type(endian).0) == METADATA_NOTE {
                    let read = rmp_serde::from_slice(note.desc());
                    metadata
                        .push(read.map_err(|error| format!("cannot read its metadata: {error}"))?);
                }
            }
        }
        let mut symbols = file.symbols().chain(file.dynamic_symbols());
        let has_ll128 =
            symbols.any(|symbol| symbol.name().is_ok_and(|name| name.contains("LL128")));
        Ok(Self { metadata, has_ll128 })
    }
}

impl Metadata {
    pub fn architecture(&self) -> &str {
        let processor = self.target.split_once("--").map(|(_, processor)| processor);
        processor.and_then(|name| name.split(':').next()).unwrap_or("an unknown GPU")
    }
}
