//! The cache of downloaded and built tools, outside the checkout.

use std::env;
use std::fs::{self, File};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result};

/// A path from the environment, where an empty value counts as none.
pub fn env_path(name: &str) -> Option<PathBuf> {
    path::absolute(env::var_os(name)?).ok()
}

pub fn root() -> Result<PathBuf> {
    env_path("STALLSCOPE_CACHE")
        .or_else(|| Some(env_path("XDG_CACHE_HOME")?.join("stallscope")))
        .or_else(|| Some(env_path("HOME")?.join(".cache/stallscope")))
        .context("HOME is not set; name a cache folder in STALLSCOPE_CACHE")
}

/// Keeps other runs away from `entry` until the result is dropped.
pub fn lock(entry: &Path) -> Result<File> {
    let parent = entry.parent().context("a cache entry needs a parent")?;
    fs::create_dir_all(parent).with_context(|| format!("can't create {}", parent.display()))?;
    let path = entry.with_added_extension("lock");
    let file = File::create(&path).with_context(|| format!("can't create {}", path.display()))?;
    file.lock()?;
    Ok(file)
}

/// Returns the folder `entry`, made by `fill` if it is missing.
///
/// `fill` creates the path that it is given, which is renamed afterwards, so that an interrupted
/// run leaves nothing that looks complete.
pub fn provide(entry: PathBuf, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    if entry.exists() {
        return Ok(entry);
    }
    let _lock = lock(&entry)?;
    if !entry.exists() {
        eprintln!("Installing {}", entry.display());
        let partial = entry.with_added_extension("partial");
        remove(&partial)?;
        fill(&partial).with_context(|| format!("can't install {}", entry.display()))?;
        fs::rename(&partial, &entry)?;
    }
    Ok(entry)
}

/// Removes the folder `entry`, if it is there.
pub fn remove(entry: &Path) -> Result<()> {
    if entry.exists() {
        fs::remove_dir_all(entry).with_context(|| format!("can't remove {}", entry.display()))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use anyhow::bail;

    use super::*;

    #[test]
    fn a_failed_install_is_redone_and_a_finished_one_is_kept() {
        let dir = tempfile::tempdir().unwrap();
        let entry = dir.path().join("tool-1.2");
        let failed = provide(entry.clone(), |into| {
            fs::create_dir_all(into.join("half"))?;
            bail!("the network went away")
        });
        assert!(failed.is_err() && !entry.exists());

        provide(entry.clone(), |into| Ok(fs::create_dir_all(into.join("whole"))?)).unwrap();
        assert!(entry.join("whole").exists() && !entry.join("half").exists());

        provide(entry, |_| bail!("installed twice")).unwrap();
    }
}
