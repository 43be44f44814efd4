//! The notices and licences of everything that is linked into the static binary, or the plugin.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write as _;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::arch::Arch;
use crate::cargo::Workspace;
use crate::process::CommandExt as _;

const LGPL: &str = "/usr/share/common-licenses/LGPL-2.1";

#[derive(Deserialize)]
struct Crate {
    name: String,
    version: String,
    license: Option<String>,
    authors: Vec<String>,
    /// `None` for the workspace's own.
    source: Option<String>,
    manifest_path: PathBuf,
}

pub fn gather(workspace: &Workspace, arch: Arch) -> Result<String> {
    let start = format!(
        "The stallscope binary holds the software below, unmodified.\n\n\
         The GNU C Library {}, Copyright Free Software Foundation, Inc. and others, is linked\n\
         statically under the LGPL 2.1 or later, which follows. You may modify it and link it with\n\
         stallscope again: `cargo xtask dist` in stallscope's source takes the C compiler's libc.a.\n\
         Its source is that of Debian's or Ubuntu's package glibc of that version.\n\n\
         GCC's runtime library is under the GPL 3 with the GCC Runtime Library Exception.\n\n",
        glibc_version(arch)?
    );
    let lgpl = fs::read_to_string(LGPL).with_context(|| format!("can't read {LGPL}"))?;
    let crates = describe(linked_crates(workspace, "stallscope", &arch.target())?)?;
    Ok(format!("{start}{crates}\n======== The GNU C Library\n\n{lgpl}"))
}

pub fn for_plugin(workspace: &Workspace) -> Result<String> {
    let start = "The kubectl-stallscope binary holds the software below, unmodified, or a part of it.\n\n\
                 On Linux it has musl, Copyright Rich Felker and others, under the MIT licence.\n\n";
    Ok(start.to_owned() + &describe(linked_crates(workspace, "kubectl-stallscope", "all")?)?)
}

fn describe(crates: Vec<Crate>) -> Result<String> {
    let mut text = String::from(
        "Rust's standard library, Copyright The Rust Project Contributors, is under MIT OR Apache-2.0.\n\n\
         These crates have their source at https://crates.io/crates/NAME/VERSION:\n\n",
    );
    // Many crates have the same text.
    let mut holders: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for library in crates {
        let Crate { name, version, license, authors, manifest_path, .. } = library;
        let license = license.with_context(|| format!("{name} states no licence"))?;
        let files = licence_files(&manifest_path.with_file_name(""))?;
        let by = if files.is_empty() && !authors.is_empty() {
            format!(", by {}", authors.join(", "))
        } else {
            String::new()
        };
        writeln!(text, "  {name} {version}: {license}{by}")?;
        for file in files {
            let terms = String::from_utf8_lossy(&fs::read(file)?).replace('\r', "");
            holders.entry(terms.trim_end().to_owned()).or_default().insert(name.clone());
        }
    }

    for (terms, names) in holders {
        writeln!(text, "\n======== {}\n\n{terms}\n", Vec::from_iter(names).join(", "))?;
    }
    Ok(text)
}

/// The `target` can be `all`.
fn linked_crates(workspace: &Workspace, package: &str, target: &str) -> Result<Vec<Crate>> {
    #[derive(Deserialize)]
    struct Metadata {
        packages: Vec<Crate>,
    }

    let tree = workspace
        .cargo("tree")
        .args(["--locked", "--package", package, "--edges=normal,no-proc-macro"])
        .args(["--prefix=none", "--target", target])
        .read()?;
    let linked: BTreeSet<_> = tree
        .lines()
        .filter_map(|line| line.split_once(" v"))
        .filter_map(|(name, rest)| Some((name, rest.split(' ').next()?)))
        .collect();
    let metadata = workspace
        .cargo("metadata")
        .args(["--locked", "--format-version=1"])
        .args((target != "all").then(|| format!("--filter-platform={target}")))
        .read()?;
    let mut crates = serde_json::from_str::<Metadata>(&metadata)?.packages;
    crates.retain(|one| linked.contains(&(&one.name, &one.version)));
    ensure!(crates.len() == linked.len(), "`cargo tree` and `cargo metadata` disagree");
    crates.retain(|one| one.source.is_some());
    Ok(crates)
}

fn licence_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_uppercase();
        let is_notice = ["LICEN", "COPY", "NOTICE"].iter().any(|start| name.starts_with(start));
        if is_notice && path.is_file() {
            files.push(path);
        }
    }
    Ok(files)
}

/// That of the package which holds the compiler's `libc.a`.
fn glibc_version(arch: Arch) -> Result<String> {
    let package = match arch == Arch::native()? {
        true => format!("libc6-dev:{arch}"),
        false => format!("libc6-dev-{arch}-cross"),
    };
    let version = std::process::Command::new("dpkg-query")
        .args(["--show", "--showformat=${Version}", &package])
        .read()?;
    Ok(version.split("cross").next().unwrap_or_default().to_owned())
}
