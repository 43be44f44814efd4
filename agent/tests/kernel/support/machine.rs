//! Facts about the machine under test, found without the agent's help.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::{AccessFlags, Pid, access, geteuid};

use super::cgroup::Hierarchy;

pub const CAP_SYS_ADMIN: u32 = 21;
pub const CAP_SYSLOG: u32 = 34;
pub const CAP_PERFMON: u32 = 38;
pub const CAP_BPF: u32 = 39;

/// The guest's kernel series, such as `5.10`; none outside the lab.
pub fn lab_series() -> Option<String> {
    env::var("STALLSCOPE_LAB").ok()
}

/// Whether this is the lab's oldest guest, which lacks what every later one has.
pub fn is_oldest_guest() -> bool {
    lab_series().is_some_and(|series| series == "5.10")
}

pub fn has_btf() -> bool {
    Path::new("/sys/kernel/btf/vmlinux").exists()
}

pub fn has_capability(number: u32) -> Result<bool> {
    let status = fs::read_to_string("/proc/self/status")?;
    let mask = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let mask = u64::from_str_radix(mask.context("no CapEff line")?.trim(), 16)?;
    Ok(mask >> number & 1 == 1)
}

/// How many threads the node has.
pub fn threads() -> Result<u32> {
    let load = fs::read_to_string("/proc/loadavg")?;
    let total = load.split_once('/').and_then(|(_, rest)| rest.split(' ').next());
    Ok(total.context("no thread count in /proc/loadavg")?.parse()?)
}

/// What it takes to load BPF programs and make cgroups.
pub fn root() -> Result<()> {
    ensure!(geteuid().is_root(), "needs root");
    ensure!(has_capability(CAP_SYS_ADMIN)?, "needs CAP_SYS_ADMIN");
    ensure!(has_btf(), "needs a kernel with BTF");
    let mount = Hierarchy::primary()?.mount;
    access(&mount, AccessFlags::W_OK).with_context(|| format!("needs to write {}", mount.display()))
}

/// The CPU that busy workloads are pinned to. The others are left to the agent and the test.
pub fn busy_cpu() -> Result<usize> {
    nth_cpu(1)
}

/// Counts the CPUs that the tests may use, from 0.
pub fn nth_cpu(index: usize) -> Result<usize> {
    let allowed = sched_getaffinity(Pid::from_raw(0))?;
    let mut cpus = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true));
    cpus.nth(index).context("needs two CPUs")
}

pub fn two_cpus() -> Result<()> {
    busy_cpu().map(drop)
}

pub fn schedstat() -> Result<()> {
    ensure!(Path::new("/proc/self/schedstat").exists(), "needs a kernel with CONFIG_SCHED_INFO");
    Ok(())
}

pub fn cpu_controller() -> Result<()> {
    Hierarchy::with("cpu").map(drop)
}

pub fn go() -> Result<()> {
    Command::new("go").arg("version").output().map(drop).context("needs go")
}

pub fn programs(names: &[&str]) -> Result<()> {
    for name in names {
        Command::new(name).arg("--version").output().with_context(|| format!("needs {name}"))?;
    }
    Ok(())
}

/// A kernel setting that gets its old value back when this is dropped.
pub struct Setting {
    path: String,
    old: String,
}

impl Setting {
    pub fn new(path: &str, value: &str) -> Result<Self> {
        let old = fs::read_to_string(path)?;
        fs::write(path, value).with_context(|| format!("writing {value} to {path}"))?;
        Ok(Self { path: path.into(), old })
    }
}

impl Drop for Setting {
    fn drop(&mut self) {
        let _ = fs::write(&self.path, &self.old);
    }
}

/// A program that `cargo xtask` unpacks, such as `prometheus-2/promtool`.
pub fn tool(name: &str) -> Result<PathBuf> {
    let folder = |variable| env::var_os(variable).filter(|v| !v.is_empty()).map(PathBuf::from);
    let cache = folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")));
    let tools = folder("STALLSCOPE_TOOLS").or_else(|| Some(cache?.join("stallscope/tools")));
    let path = tools.context("needs STALLSCOPE_TOOLS")?.join(name);
    ensure!(path.exists(), "needs {}, which `cargo xtask tools` installs", path.display());
    Ok(path)
}
