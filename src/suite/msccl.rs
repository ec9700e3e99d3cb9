//! The `msccl` key: algorithm files, and algorithms of our own.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use super::{DISABLED, Suite, SuiteError, parse};
use crate::model::{Collective, MscclDeadlock, MscclFile, Named, Protocol};
use crate::msccl::{self, Executor, Options, Pattern};
use crate::program::quote;

const OWN: &str = "own:";
const IN_PLACE: &str = "in_place";
/// The range of our own algorithms, which leaves room for calls on both sides.
const OWN_BYTES: (u64, u64) = (256, 256 << 10);
/// An all-pairs file grows with the square of the ranks.
const MOST_OWN_RANKS: u32 = 128;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum MscclSource {
    File(Arc<MscclFile>),
    /// Generated for each rank count.
    Own {
        pattern: Pattern,
        collective: Collective,
        protocol: Protocol,
        in_place: bool,
    },
}

impl MscclSource {
    /// Relative paths start at `folder`.
    pub(super) fn all_in(text: &str, folder: &Path) -> Result<Vec<Self>, String> {
        if let Some(words) = text.strip_prefix(OWN) {
            return own(words);
        }
        let paths = msccl::files(&folder.join(text)).map_err(|error| error.to_string())?;
        paths.iter().map(|path| msccl_file(path).map(|file| Self::File(Arc::new(file)))).collect()
    }

    pub fn name(&self) -> String {
        match self {
            Self::File(file) => file.name.clone(),
            Self::Own { pattern, collective, protocol, in_place } => {
                let placement = if *in_place { format!(":{IN_PLACE}") } else { String::new() };
                format!("{OWN}{pattern}:{collective}:{protocol}{placement}")
            }
        }
    }

    pub fn at(&self, ranks: u32) -> Result<Arc<MscclFile>, String> {
        match *self {
            Self::File(ref file) => Ok(file.clone()),
            Self::Own { .. } if ranks > MOST_OWN_RANKS => {
                Err(format!("`{}` is made for at most {MOST_OWN_RANKS} ranks", self.name()))
            }
            Self::Own { pattern, collective, protocol, in_place } => {
                let (min_bytes, max_bytes) = OWN_BYTES;
                let options = Options { protocol, in_place, min_bytes, max_bytes };
                let xml = msccl::generate(pattern, collective, ranks, options);
                describe(self.name(), self.name(), xml.into_bytes()).map(Arc::new)
            }
        }
    }
}

/// `PATTERN`, then any of a collective, a protocol and `in_place`.
fn own(text: &str) -> Result<Vec<MscclSource>, String> {
    let mut words = text.split(':');
    let pattern = Pattern::from_name(words.next().unwrap_or_default())?;
    let mut collectives = pattern.collectives().to_vec();
    let (mut protocol, mut in_place) = (Protocol::Simple, false);
    for word in words {
        match Protocol::from_name(word) {
            Ok(named) => protocol = named,
            Err(_) if word == IN_PLACE => in_place = true,
            Err(_) => {
                let named = Collective::from_name(word)
                    .map_err(|cause| format!("{cause}; nor is it a protocol or `{IN_PLACE}`"))?;
                collectives.retain(|&collective| collective == named);
            }
        }
    }
    collectives.retain(|collective| !in_place || collective.has_placement());
    if collectives.is_empty() {
        return Err(format!("there is no algorithm `{OWN}{text}`"));
    }
    let source = |collective| MscclSource::Own { pattern, collective, protocol, in_place };
    Ok(collectives.into_iter().map(source).collect())
}

pub fn msccl_file(path: &Path) -> Result<MscclFile, String> {
    let xml = msccl::read_bytes(path).map_err(|error| error.to_string())?;
    let whole = std::path::absolute(path).ok().and_then(|whole| Some(whole.to_str()?.to_owned()));
    let source = whole.ok_or_else(|| format!("{}: the path is not UTF-8", path.display()))?;
    describe(path.file_name().unwrap_or_default().to_string_lossy().into_owned(), source, xml)
}

fn describe(name: String, source: String, xml: Vec<u8>) -> Result<MscclFile, String> {
    let algorithm = msccl::read(&source, &xml).map_err(|error| error.to_string())?;
    let is_selected = |c: &Collective| !matches!(c, Collective::SendRecv | Collective::AllToAllV);
    let collective = algorithm.collective.filter(is_selected).ok_or_else(|| {
        format!("{source}: no collective call runs a file for `{}`", algorithm.collective_word)
    })?;
    Ok(MscclFile {
        name,
        source,
        collective,
        protocol: algorithm.protocol,
        ranks: algorithm.ranks,
        chunks: algorithm.chunks_per_loop,
        placements: algorithm.placements(),
        min_bytes: *algorithm.sizes().start(),
        max_bytes: *algorithm.sizes().end(),
        root: collective
            .has_root()
            .then(|| msccl::check(&algorithm, None).root)
            .flatten()
            .unwrap_or(0),
        xml,
    })
}

pub fn msccl_deadlock(file: &MscclFile) -> Option<MscclDeadlock> {
    // Our own are sound, and slow to check at high rank counts.
    if file.source.starts_with(OWN) {
        return None;
    }
    let algorithm = msccl::read(&file.source, &file.xml).expect("it has been read before");
    let [on_rccl, on_azure] = [Executor::Rccl, Executor::Azure].map(|executor| {
        let msccl::Finding { place, message, .. } = msccl::deadlock_on(&algorithm, executor)?;
        Some(format!("{}:{}: {place}: {message}", file.name, place.line))
    });
    (on_rccl.is_some() || on_azure.is_some()).then_some(MscclDeadlock { on_rccl, on_azure })
}

/// What `--msccl` runs: a test for each file.
pub fn msccl_suite(sources: &[String]) -> Result<Vec<Suite>, SuiteError> {
    let error = |message| SuiteError::Source { origin: "--msccl".into(), message };
    let (mut text, mut names) = (String::from("suite: Msccl\ntests:\n"), HashSet::new());
    for source in sources {
        for source in MscclSource::all_in(source, Path::new("")).map_err(error)? {
            let plain = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
            let stem: String =
                source.name().trim_end_matches(".xml").chars().take(150).map(plain).collect();
            // A file that was asked for runs, whatever it is called.
            let stem = stem.replace(DISABLED, &DISABLED.to_lowercase());
            let numbered = (2..).map(|number| format!("{stem}-{number}"));
            let mut candidates = [stem.clone()].into_iter().chain(numbered);
            let name = candidates.find(|name| names.insert(name.clone())).unwrap_or_default();
            let word = match &source {
                MscclSource::File(file) => file.source.clone(),
                own => own.name(),
            };
            // Only sums that round show that the ranks add up in different orders.
            let has_order = matches!(&source, MscclSource::File(file)
                if file.collective == Collective::AllReduce && file.ranks > 2);
            let inexact = if has_order { ", inexact: both" } else { "" };
            text += &format!("  - {{name: {}, msccl: {}{inexact}}}\n", quote(&name), quote(&word));
        }
    }
    parse("--msccl", text.as_bytes())
}
