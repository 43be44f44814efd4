//! Finds the separate debug file of a stripped binary, inside the workload's root.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use object::Object;

use super::{handle::Handle, sys};

const DEBUG: &str = "/usr/lib/debug";

pub fn find(elf: &object::File<'_>, path: &Path, root: &Handle) -> Option<Handle> {
    let build_id = elf.build_id().ok().flatten().filter(|id| (2..=64).contains(&id.len()));
    let link = elf.gnu_debuglink().ok().flatten();

    let mut candidates = Vec::<PathBuf>::new();
    if let Some(id) = build_id {
        let hex: String = id.iter().map(|byte| format!("{byte:02x}")).collect();
        candidates.push(format!("{DEBUG}/.build-id/{}/{}.debug", &hex[..2], &hex[2..]).into());
    }
    if let Some((name, _)) = link
        && let Some(name) = Path::new(OsStr::from_bytes(name)).file_name()
        && let Some(directory) = path.parent()
    {
        let mirror = Path::new(DEBUG).join(directory.strip_prefix("/").unwrap_or(directory));
        candidates.extend([directory, &directory.join(".debug"), &mirror].map(|at| at.join(name)));
    }

    let belongs = |candidate: &Handle| {
        let data = sys::map(&candidate.open()?)?;
        let debug = object::File::parse(&*data).ok()?;
        debug.symbol_table()?;
        // The checksum reads the whole file, so it is the last resort.
        Some(match build_id.zip(debug.build_id().ok()?) {
            Some((wanted, found)) => wanted == found,
            None => crc32fast::hash(&data) == link?.1,
        })
    };
    candidates.iter().filter_map(|path| root.inside(path)).find(|file| belongs(file) == Some(true))
}
