//! `cclcheck links`: this program under the names of those that it stands in for.

use std::io::{self, ErrorKind};
use std::path::Path;

use crate::cli::args::{MISSING_PERF_PROGRAMS, PERF_PROGRAMS, UNIT_TESTS};
use crate::cli::exit::{Exit, print};
use crate::model::printable;

pub fn make(folder: &Path) -> Exit {
    let program =
        std::env::current_exe().map_err(|error| format!("cannot find this program: {error}"))?;
    let names = PERF_PROGRAMS.iter().map(|it| it.name).chain([UNIT_TESTS]);
    let in_the_way = Vec::from_iter(names.clone().filter(|name| {
        let path = folder.join(name);
        path.symlink_metadata().is_ok() && !is_own_link(&path, &program)
    }));
    if !in_the_way.is_empty() {
        return Err(format!(
            "nothing was changed, as {} holds files that are not links to cclcheck: {}",
            folder.display(),
            in_the_way.join(", ")
        ));
    }
    let cannot_make = |path: &Path, error| format!("cannot make {}: {error}", path.display());
    std::fs::create_dir_all(folder).map_err(|error| cannot_make(folder, error))?;
    for path in names.map(|name| folder.join(name)) {
        link(&path, &program).map_err(|error| cannot_make(&path, error))?;
        print(&printable(&path.to_string_lossy()))?;
    }
    print(&format!("cclcheck cannot stand in for {MISSING_PERF_PROGRAMS}")).map(|()| 0)
}

/// Also one to another installation, which may be gone.
fn is_own_link(path: &Path, program: &Path) -> bool {
    path.read_link().is_ok_and(|target| target == program || target.ends_with("cclcheck"))
}

fn link(path: &Path, program: &Path) -> io::Result<()> {
    match path.read_link() {
        Ok(target) if target == program => return Ok(()),
        Ok(_) => std::fs::remove_file(path)?,
        Err(_) => {}
    }
    match std::os::unix::fs::symlink(program, path) {
        // The tasks of a job may all make the links at once.
        Err(error) if error.kind() == ErrorKind::AlreadyExists && is_own_link(path, program) => {
            Ok(())
        }
        made => made,
    }
}
