//! A guest's root file system.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result};
use cpio::newc::{self, Builder, ModeFileType};

use crate::process::CommandExt as _;

/// Contents by absolute path in the guest. Anyone may read and run them.
#[derive(Clone, Default)]
pub struct Initramfs(BTreeMap<PathBuf, Arc<[u8]>>);

impl Initramfs {
    pub fn add(&mut self, path: &str, contents: impl Into<Arc<[u8]>>) {
        self.0.insert(path.into(), contents.into());
    }

    pub fn copy(&mut self, path: &str, from: &Path) -> Result<()> {
        let contents = fs::read(from).with_context(|| format!("can't read {}", from.display()))?;
        self.add(path, contents);
        Ok(())
    }

    /// Copies a dynamically linked program with its loader and libraries.
    pub fn copy_program(&mut self, path: &str, from: &Path) -> Result<()> {
        let needed = Command::new("ldd").arg(from).env_remove("LD_LIBRARY_PATH").read()?;
        for library in needed.split_whitespace().filter(|word| word.starts_with('/')) {
            self.copy(library, Path::new(library))?;
        }
        self.copy(path, from)
    }

    /// Writes the archive uncompressed, because an emulated CPU is slow to inflate it.
    pub fn write(&self, to: &Path) -> Result<()> {
        let mut archive = BufWriter::new(File::create(to)?);
        let dirs: BTreeSet<&Path> =
            self.0.keys().flat_map(|path| path.ancestors().skip(1)).collect();
        let dirs = dirs.into_iter().map(|dir| (dir, ModeFileType::Directory, &[][..]));
        let files = self.0.iter().map(|(path, data)| (&**path, ModeFileType::Regular, &**data));
        for (path, kind, contents) in dirs.chain(files) {
            let mut entry = Builder::new(&format!(".{}", path.display()))
                .mode(0o755)
                .set_mode_file_type(kind)
                .write(&mut archive, contents.len().try_into()?);
            entry.write_all(contents)?;
            entry.finish()?;
        }
        Ok(newc::trailer(archive)?.flush()?)
    }
}
