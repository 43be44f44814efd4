//! Debian's cloud kernels, unpacked in the cache.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::matrix::{NEWEST, SERIES};
use crate::arch::Arch;
use crate::cache;
use crate::debian::Mirror;

pub struct Kernel {
    /// What `uname -r` prints.
    pub release: String,
    pub image: PathBuf,
    modules: PathBuf,
}

fn entry(arch: Arch, series: &str) -> Result<PathBuf> {
    Ok(cache::root()?.join("kernels").join(arch.qualify(series)))
}

/// Drops the cached kernel of `series`, so that the newest one is looked up again.
pub fn forget(arch: Arch, series: &str) -> Result<()> {
    cache::remove(&entry(arch, series)?)
}

impl Kernel {
    pub fn provide(series: &str, mirror: &Mirror) -> Result<Self> {
        Self::provide_for(Arch::Amd64, series, mirror)
    }

    pub fn provide_for(arch: Arch, series: &str, mirror: &Mirror) -> Result<Self> {
        let dir = cache::provide(entry(arch, series)?, |into| fetch(arch, series, mirror, into))?;
        let release = fs::read_to_string(dir.join("release"))?;
        let first_of = |paths: [String; 2]| {
            let found = paths.iter().map(|path| dir.join(path)).find(|path| path.exists());
            found.with_context(|| format!("{} holds none of {paths:?}", dir.display()))
        };
        Ok(Self {
            image: first_of([
                format!("boot/vmlinuz-{release}"),
                format!("usr/lib/modules/{release}/vmlinuz"),
            ])?,
            modules: first_of([
                format!("usr/lib/modules/{release}"),
                format!("lib/modules/{release}"),
            ])?,
            release,
        })
    }

    /// The file of the module `name`, or `None` if it is built in.
    pub fn module(&self, name: &str) -> Result<Option<PathBuf>> {
        let suffix = format!("/{name}.ko");
        let listed_in = |list: &str| -> Result<Option<String>> {
            let path = self.modules.join(list);
            let paths = fs::read_to_string(&path)
                .with_context(|| format!("can't read {}", path.display()))?;
            Ok(paths.lines().find(|path| path.ends_with(&suffix)).map(str::to_owned))
        };
        if listed_in("modules.builtin")?.is_some() {
            return Ok(None);
        }
        let file = listed_in("modules.order")?.and_then(|path| {
            let files = ["", ".xz"].map(|packed| self.modules.join(format!("{path}{packed}")));
            files.into_iter().find(|file| file.exists())
        });
        file.map(Some).with_context(|| format!("Linux {} has no module {name}", self.release))
    }
}

fn fetch(arch: Arch, series: &str, mirror: &Mirror, into: &Path) -> Result<()> {
    let known = SERIES.iter().find(|known| known.name == series);
    let suite_name = known.context("this series is not in SERIES")?.suite;
    let suite = mirror.suite_for(arch, suite_name)?;
    let names = suite.package_names("linux-")?;
    let release = newest_release(arch, series, &names)
        .with_context(|| format!("Debian's {suite_name} has no cloud kernel of series {series}"))?;
    // Newer kernels come in several packages.
    let packages: Vec<_> = ["image", "binary", "modules", "base"]
        .map(|part| format!("linux-{part}-{release}"))
        .into_iter()
        .filter(|package| names.contains(package))
        .collect();
    suite.unpack(&packages, into)?;
    Ok(fs::write(into.join("release"), release)?)
}

fn newest_release<'a>(arch: Arch, series: &str, packages: &'a [String]) -> Option<&'a str> {
    let numbers = |release: &str| -> Vec<u32> {
        let parts = release.split(|c: char| !c.is_ascii_digit());
        parts.filter_map(|part| part.parse().ok()).collect()
    };
    packages
        .iter()
        .filter_map(|name| name.strip_prefix("linux-image-"))
        .filter(|release| release.starts_with(|c: char| c.is_ascii_digit()))
        .filter(|release| release.ends_with(&format!("-cloud-{arch}")))
        .filter(|release| series == NEWEST || numbers(release).starts_with(&numbers(series)))
        .max_by_key(|release| numbers(release))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_release_of_a_series_is_chosen_by_number() {
        let packages = [
            "linux-image-cloud-amd64",
            "linux-image-6.1.0-9-cloud-amd64",
            "linux-image-6.1.0-50-cloud-amd64",
            "linux-image-6.1.0-51-cloud-amd64-dbg",
            "linux-image-6.1.0-51-rt-amd64",
            "linux-image-6.18.9+deb13-cloud-amd64",
            "linux-image-6.18.15+deb13-cloud-amd64",
            "linux-image-7.3.4+deb13-cloud-amd64",
            "linux-modules-7.3.8+deb13-cloud-amd64",
        ]
        .map(str::to_owned);
        let newest = |series| newest_release(Arch::Amd64, series, &packages);
        assert_eq!(newest("6.1"), Some("6.1.0-50-cloud-amd64"));
        assert_eq!(newest("6.18"), Some("6.18.15+deb13-cloud-amd64"));
        assert_eq!(newest(NEWEST), Some("7.3.4+deb13-cloud-amd64"));
        assert_eq!(newest("5.10"), None);
    }
}
