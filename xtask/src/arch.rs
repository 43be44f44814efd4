//! The architectures that stallscope supports, and static builds for them.

use std::path::Path;
use std::process::Command;
use std::{env, fmt};

use anyhow::{Result, bail};

use crate::cache;
use crate::cargo::Workspace;
use crate::ebpf::toolchain;
use crate::process;

/// By Debian's names, which images use too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Arch {
    Amd64,
    Arm64,
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        })
    }
}

impl Arch {
    pub fn native() -> Result<Self> {
        match env::consts::ARCH {
            "x86_64" => Ok(Self::Amd64),
            "aarch64" => Ok(Self::Arm64),
            other => bail!("this machine is {other}; build on x86-64 or arm64"),
        }
    }

    /// What `uname -m` prints.
    pub fn machine(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }

    pub fn target(self) -> String {
        format!("{}-unknown-linux-gnu", self.machine())
    }

    /// Tells a cache entry or a boot from its amd64 counterpart.
    pub fn qualify(self, name: &str) -> String {
        match self {
            Self::Amd64 => name.to_owned(),
            Self::Arm64 => format!("{name}-{self}"),
        }
    }

    /// The C compiler, which also links.
    pub fn compiler(self) -> Result<Command> {
        if self == Self::native()? {
            return process::require("cc", "gcc").map(Command::new);
        }
        let machine = self.machine();
        let packages =
            format!("gcc-{}-linux-gnu and libc6-dev-{self}-cross", machine.replace('_', "-"));
        process::require(&format!("{machine}-linux-gnu-gcc"), &packages).map(Command::new)
    }

    /// A `cargo build` whose executables need no loader and no libraries.
    pub fn static_build(self, workspace: &Workspace) -> Result<Command> {
        let target = self.target();
        let mut flags = vec!["-Ctarget-feature=+crt-static".to_owned()];
        // Panic messages hold the paths of dependencies.
        let home =
            cache::env_path("CARGO_HOME").or_else(|| Some(cache::env_path("HOME")?.join(".cargo")));
        flags.extend(home.map(|home| format!("--remap-path-prefix={}=/cargo", home.display())));

        let mut command = workspace.cargo("build");
        command.args(["--locked", "--target", &target]);
        if self != Self::native()? {
            flags.push(format!("-Clinker={}", self.compiler()?.get_program().display()));
        }
        let sysroot = toolchain::rustc("--print=sysroot")?;
        if !Path::new(&sysroot).join("lib/rustlib").join(&target).exists() {
            eprintln!("Building Rust's standard library too; `rustup target add {target}` has it");
            let library = toolchain::library(Path::new(&sysroot))?;
            flags.push(format!("--remap-path-prefix={}=/rust/library", library.display()));
            command
                .arg("-Zbuild-std")
                // Build scripts watch that variable, so the usual folder would be built anew each time.
                .arg("--target-dir")
                .arg(workspace.target.join("build-std"))
                .env("RUSTC_BOOTSTRAP", "1")
                .env("__CARGO_TESTS_ONLY_SRC_ROOT", library);
        }
        command.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
        Ok(command)
    }
}
