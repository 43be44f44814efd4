//! A folder of files that are about to be packed.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::cache;
use crate::process::CommandExt as _;

/// Its modes don't depend on the umask.
pub struct Tree(pub PathBuf);

impl Tree {
    pub fn empty(path: PathBuf) -> Result<Self> {
        cache::remove(&path)?;
        fs::create_dir_all(&path)?;
        Ok(Self(path))
    }

    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) -> Result<()> {
        self.put(path, contents.as_ref(), 0o644)
    }

    /// The copy is executable if the original is.
    pub fn copy(&self, path: &str, from: &Path) -> Result<()> {
        let contents = fs::read(from).with_context(|| format!("can't read {}", from.display()))?;
        let is_program = from.metadata()?.permissions().mode() & 0o100 != 0;
        self.put(path, &contents, if is_program { 0o755 } else { 0o644 })
    }

    /// Copies the files of another tree into `folder`.
    pub fn graft(&self, folder: &str, other: &Self) -> Result<()> {
        let copy = |file: &String| self.copy(&format!("{folder}/{file}"), &other.0.join(file));
        other.files()?.iter().try_for_each(copy)
    }

    /// Replaces a file with `PATH.gz`.
    pub fn compress(&self, path: &str) -> Result<()> {
        Command::new("gzip").args(["--best", "--no-name"]).arg(self.0.join(path)).run()
    }

    /// Their paths within the tree, in order.
    pub fn files(&self) -> Result<Vec<String>> {
        let found =
            Command::new("find").arg(&self.0).args(["-type", "f", "-printf", "%P\n"]).read()?;
        let mut files: Vec<_> = found.lines().map(str::to_owned).collect();
        files.sort();
        Ok(files)
    }

    fn put(&self, path: &str, contents: &[u8], mode: u32) -> Result<()> {
        let path = self.0.join(path);
        fs::create_dir_all(path.parent().unwrap_or(&self.0))?;
        for folder in path.ancestors().skip(1).take_while(|folder| folder.starts_with(&self.0)) {
            fs::set_permissions(folder, Permissions::from_mode(0o755))?;
        }
        fs::write(&path, contents).with_context(|| format!("can't write {}", path.display()))?;
        Ok(fs::set_permissions(path, Permissions::from_mode(mode))?)
    }
}
