//! `cargo xtask lab`: runs the kernel tests on Debian's kernels, in QEMU.

mod console;
pub mod cores;
mod failures;
pub mod initramfs;
pub mod kernel;
pub mod matrix;
pub mod programs;
pub mod qemu;

use std::collections::BTreeMap;
use std::io::{self, IsTerminal as _};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;
use xtask::{Cgroups, JOB_FILE, Job};

use self::initramfs::Initramfs;
use self::kernel::Kernel;
use self::matrix::{Boot, MODULES, SERIES};
use self::programs::{AGENT, TESTS};
use self::qemu::{Guest, Qemu};
use crate::arch::Arch;
use crate::cargo::Workspace;
use crate::debian::Mirror;
use crate::process::CommandExt as _;
use crate::skip;

const SERIES_VARIABLE: &str = "STALLSCOPE_LAB";
const BRIEF_VARIABLE: &str = "STALLSCOPE_LAB_BRIEF";
const TOPOLOGY_VARIABLE: &str = "STALLSCOPE_LAB_TOPOLOGY";

#[derive(clap::Args)]
pub struct Options {
    /// Boot only this kernel; may be repeated
    #[arg(long = "kernel", value_name = "SERIES")]
    #[arg(value_parser = PossibleValuesParser::new(SERIES.iter().map(|series| series.name)))]
    kernels: Vec<String>,
    /// With arm64, cross-build, and boot 6.12 or each named kernel once
    #[arg(long, default_value = "amd64")]
    arch: Arch,
    /// Boot each kernel once, with this cgroup layout
    #[arg(long, value_name = "LAYOUT")]
    cgroups: Option<Cgroups>,
    /// Run a shell command in place of the tests
    #[arg(long, value_name = "COMMAND", conflicts_with = "test_args")]
    shell: Option<String>,
    /// Copy this program into the guest's /usr/bin, for --shell; may be repeated
    #[arg(long = "with", value_name = "FILE", requires = "shell", conflicts_with = "arch")]
    programs: Vec<PathBuf>,
    /// Boot with this kernel argument, such as possible_cpus=256, for --shell
    #[arg(long, value_name = "ARGUMENT", requires = "shell")]
    append: Option<String>,
    /// Count a guest as hung after this long without output
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    timeout: u64,
    /// Look for newer point releases than those in the cache
    #[arg(long)]
    refresh: bool,
    /// Arguments for the test binary, such as a filter
    #[arg(last = true)]
    test_args: Vec<String>,
}

pub fn run(options: &Options) -> Result<()> {
    let (mirror, mke2fs) = match prerequisites(options.arch) {
        Ok(found) => found,
        Err(why) => return skip::unless_ci("the kernel lab", &why),
    };
    let boots = match options.arch {
        Arch::Amd64 => matrix::select(&options.kernels, options.cgroups),
        Arch::Arm64 => matrix::select_arm64(&options.kernels, options.cgroups),
    };
    if options.refresh {
        boots.iter().try_for_each(|boot| kernel::forget(boot.arch, boot.series))?;
    }
    let qemu = Qemu::provide_for(options.arch, &mirror, mke2fs)?;
    let lab = Lab::build(options, mirror, qemu)?;

    let outcomes = cores::share_out(&boots, |boot| {
        let started = Instant::now();
        let Some((program, args)) = lab.command(boot)? else { return Ok("nothing to run".into()) };
        lab.boot(boot, program, args)?;
        anyhow::Ok(format!("ok in {:.1?}", started.elapsed()))
    })?;
    let failures = outcomes.iter().filter(|outcome| outcome.is_err()).count();
    let line = |(boot, outcome): (&Boot, Result<String>)| {
        format!(
            "{:<32}{}",
            boot.name(),
            outcome.unwrap_or_else(|error| format!("FAILED: {error:#}"))
        )
    };
    // Failures come last, where a log that is cut short still has them.
    let mut outcomes: Vec<_> = boots.iter().zip(outcomes).collect();
    outcomes.sort_by_key(|(_, outcome)| outcome.is_err());
    let summary: Vec<_> = outcomes.into_iter().map(line).collect();
    eprintln!("\n{}", summary.join("\n"));
    ensure!(failures == 0, "{failures} of the lab's boots failed");
    Ok(())
}

pub fn prerequisites(arch: Arch) -> Result<(Mirror, PathBuf)> {
    ensure!(
        env::consts::ARCH == "x86_64",
        "its guests run this machine's binaries, and they are x86-64"
    );
    arch.compiler()?;
    Ok((Mirror::detect()?, crate::process::require("mke2fs", "e2fsprogs")?))
}

struct Lab<'a> {
    options: &'a Options,
    mirror: Mirror,
    qemu: Qemu,
    /// The files that every guest has.
    root: Initramfs,
    tests: PathBuf,
    logs: PathBuf,
}

impl<'a> Lab<'a> {
    fn build(options: &'a Options, mirror: Mirror, qemu: Qemu) -> Result<Self> {
        let workspace = Workspace::locate()?;
        let (mut root, tests) = programs::gather(&workspace, &mirror, options.arch)?;
        for program in &options.programs {
            let name = program.file_name().unwrap_or_default().display();
            root.copy_program(&format!("/usr/bin/{name}"), program)?;
        }
        root.add("/etc/hosts", *b"127.0.0.1 localhost\n");

        let logs = workspace.target.join("lab");
        fs::create_dir_all(&logs)?;
        Ok(Self { options, mirror, qemu, root, tests, logs })
    }

    /// The program and arguments that `boot` runs, if it has anything to do.
    fn command(&self, boot: &Boot) -> Result<Option<(&'static str, Vec<String>)>> {
        let args = &self.options.test_args;
        Ok(match (&self.options.shell, boot.only) {
            (Some(script), None) => Some(("/bin/sh", vec!["-c".to_owned(), script.clone()])),
            (Some(_), Some(_)) => None,
            (None, None) => Some((TESTS, args.clone())),
            (None, Some(only)) => {
                narrow(args, &self.list_tests(boot)?, only).map(|args| (TESTS, args))
            }
        })
    }

    /// The tests that the user's arguments select. It is asked here, to save a boot.
    fn list_tests(&self, boot: &Boot) -> Result<Vec<String>> {
        let list = Command::new(&self.tests)
            // Without these, the tests that are only for guests would be left out.
            .env(SERIES_VARIABLE, boot.series)
            .env(TOPOLOGY_VARIABLE, boot.topology.name())
            .arg("--list")
            .args(&self.options.test_args)
            .read()?;
        let names = list.lines().filter_map(|line| line.strip_suffix(": test"));
        Ok(names.map(str::to_owned).collect())
    }

    fn boot(&self, boot: &Boot, program: &str, args: Vec<String>) -> Result<()> {
        let kernel = Kernel::provide_for(boot.arch, boot.series, &self.mirror)?;
        let mut root = self.root.clone();
        for peer in boot.peers {
            for program in fs::read_dir(peer.provide(&self.mirror)?)? {
                let program = program?;
                root.copy_program(
                    &format!("/bin/{}", program.file_name().display()),
                    &program.path(),
                )?;
            }
        }
        let mut modules = Vec::new();
        for name in MODULES {
            if let Some(file) = kernel.module(name)? {
                let path = format!("/lab/{}", file.file_name().unwrap_or_default().display());
                root.copy(&path, &file)?;
                modules.push(path);
            }
        }
        let job = Job {
            cgroups: boot.cgroups,
            modules,
            env: environment(boot),
            program: program.to_owned(),
            args,
        };
        root.add(JOB_FILE, serde_json::to_vec(&job)?);

        eprintln!("\n=== {} (Linux {})", boot.name(), kernel.release);
        let guest = Guest {
            boot,
            kernel: &kernel.image,
            root: &root,
            append: self.options.append.as_deref().unwrap_or_default(),
            patience: Duration::from_secs(self.options.timeout),
            console_log: &self.logs.join(format!("{}.log", boot.name())),
        };
        let status = self.qemu.run(&guest)?;
        let output = fs::read(guest.job_log())?;
        let failed = failures::digest(&String::from_utf8_lossy(&output));
        ensure!(status == 0, "exit status {status}{failed}");
        Ok(())
    }
}

fn environment(boot: &Boot) -> BTreeMap<String, String> {
    let topology = boot.topology.name();
    let mut env = vec![
        ("PATH", "/bin"),
        ("CI", "true"),
        ("STALLSCOPE_BIN", AGENT),
        (SERIES_VARIABLE, boot.series),
        (TOPOLOGY_VARIABLE, &topology),
    ];
    env.extend(boot.is_brief.then_some((BRIEF_VARIABLE, "1")));
    // A serial port always looks like a terminal.
    if !io::stdout().is_terminal() {
        env.push(("NO_COLOR", "1"));
    }
    env.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

/// Arguments that run those `selected` tests whose names hold `only`, if there are any.
fn narrow(args: &[String], selected: &[String], only: &str) -> Option<Vec<String>> {
    if !selected.iter().any(|name| name.contains(only)) {
        return None;
    }
    if args.is_empty() {
        return Some(vec![only.to_owned()]);
    }
    // The harness takes one filter, and `args` may hold it already.
    let others = selected.iter().filter(|name| !name.contains(only));
    let skips = others.map(|name| format!("--skip={name}"));
    Some(args.iter().cloned().chain(skips).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partial_boot_runs_what_both_the_user_and_the_matrix_ask_for() {
        let selected = ["quota::low_limit", "memory::low_limit"].map(str::to_owned);
        assert_eq!(narrow(&[], &selected, "quota::").unwrap(), ["quota::"]);
        assert_eq!(
            narrow(&["low".to_owned()], &selected, "quota::").unwrap(),
            ["low", "--skip=memory::low_limit"]
        );
        assert_eq!(narrow(&[], &selected, "numa::"), None);
    }
}
