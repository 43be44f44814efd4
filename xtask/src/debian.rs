//! Packages from any Debian suite, unpacked without touching the machine's own apt state.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::arch::Arch;
use crate::cache;
use crate::process::CommandExt as _;

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// The Debian mirror that this machine uses.
pub struct Mirror(String);

impl Mirror {
    pub fn detect() -> Result<Self> {
        ensure!(
            Path::new(KEYRING).exists(),
            "this takes packages from Debian, and the machine has no {KEYRING}"
        );
        let sources = |filter: &[&str]| {
            Command::new("apt-get")
                .args(["indextargets", "--format", "$(REPO_URI)"])
                .args(filter)
                .read()
        };
        let labelled = sources(&["Origin: Debian", "Label: Debian"])?;
        // Before its first update, apt knows a source by its address alone.
        let all = sources(&["--no-release-info", "Component: main"])?;
        let by_address = all.lines().filter(|uri| uri.ends_with("/debian/"));
        let uri = labelled.lines().chain(by_address).next().context(
            "this takes packages from Debian, and the machine's apt sources name no Debian mirror",
        )?;
        Ok(Self(uri.to_owned()))
    }

    /// Fetches the current index of `suite`, and checks its signature.
    pub fn suite(&self, suite: &str) -> Result<Suite> {
        self.suite_for(Arch::native()?, suite)
    }

    /// The same, with the packages of `arch`.
    pub fn suite_for(&self, arch: Arch, suite: &str) -> Result<Suite> {
        let state = cache::root()?.join("apt").join(arch.qualify(suite));
        let _lock = cache::lock(&state)?;
        for dir in ["lists/partial", "cache/archives/partial", "empty"] {
            fs::create_dir_all(state.join(dir))?;
        }
        let source = format!("deb [signed-by={KEYRING}] {} {suite} main\n", self.0);
        fs::write(state.join("sources.list"), source)?;
        fs::write(state.join("status"), "")?;
        fs::write(state.join("apt.conf"), config(&state, arch))?;
        let suite = Suite { state, _lock };
        suite.apt("apt-get").arg("update").read()?;
        Ok(suite)
    }
}

/// Read after the machine's own settings, so that its proxy applies and its hooks don't.
fn config(state: &Path, arch: Arch) -> String {
    let state = state.display();
    format!(
        r#"Dir::Etc::sourcelist "{state}/sources.list";
Dir::Etc::sourceparts "{state}/empty";
Dir::Etc::preferences "{state}/empty/none";
Dir::Etc::preferencesparts "{state}/empty";
Dir::State::lists "{state}/lists";
Dir::State::status "{state}/status";
Dir::Cache "{state}/cache";
Dir::Cache::pkgcache "pkgcache.bin";
APT::Architecture "{arch}";
#clear APT::Architectures;
APT::Architectures:: "{arch}";
Acquire::Languages "none";
Acquire::Retries "3";
Acquire::AllowInsecureRepositories "false";
Acquire::IndexTargets::deb::DEP-11::DefaultEnabled "false";
APT::Get::AllowUnauthenticated "false";
APT::Update::Error-Mode "any";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
"#
    )
}

pub struct Suite {
    state: PathBuf,
    _lock: File,
}

impl Suite {
    fn apt(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.arg("-c").arg(self.state.join("apt.conf"));
        command
    }

    pub fn package_names(&self, prefix: &str) -> Result<Vec<String>> {
        let names = self.apt("apt-cache").args(["pkgnames", prefix]).read()?;
        Ok(names.lines().map(str::to_owned).collect())
    }

    /// `packages`, and all that they depend on.
    pub fn closure(&self, packages: &[&str]) -> Result<Vec<String>> {
        let install = ["install", "--simulate", "--no-install-recommends"];
        let plan = self.apt("apt-get").args(install).args(packages).read()?;
        let names = plan.lines().filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next());
        Ok(names.map(str::to_owned).collect())
    }

    /// Downloads `packages`, without their dependencies, and unpacks them all under `into`.
    pub fn unpack(&self, packages: &[impl AsRef<str>], into: &Path) -> Result<()> {
        let downloads = tempfile::tempdir_in(&self.state)?;
        self.apt("apt-get")
            .arg("download")
            .args(packages.iter().map(AsRef::as_ref))
            .current_dir(&downloads)
            .read()?;
        fs::create_dir_all(into)?;
        for deb in fs::read_dir(&downloads)? {
            let deb = deb?.path();
            Command::new("dpkg-deb").arg("-x").arg(deb).arg(into).run()?;
        }
        Ok(())
    }
}
