//! What the kernel says that a process holds.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result, ensure};
use nix::unistd::Pid;

use super::clock::wait_until;
use super::sys::BpfObject;

/// The numbers that the kernel gives under `keys`, for each descriptor that has them all.
fn described<const N: usize>(process: Pid, keys: [&str; N]) -> Result<Vec<[u64; N]>> {
    let mut all = Vec::new();
    for entry in fs::read_dir(format!("/proc/{process}/fdinfo"))? {
        // A connection may close while we look.
        let info = fs::read_to_string(entry?.path()).unwrap_or_default();
        let numbers = keys.iter().filter_map(|key| field(&info, key)?.parse().ok());
        all.extend(<[u64; N]>::try_from(numbers.collect::<Vec<_>>()));
    }
    Ok(all)
}

/// The first word after `key:`.
pub fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines()
        .find_map(|line| line.strip_prefix(key)?.strip_prefix(':')?.split_whitespace().next())
}

/// Its programs and maps, directly or through links.
pub fn objects(process: Pid) -> Result<Vec<BpfObject>> {
    let programs =
        described(process, ["prog_id"])?.into_iter().map(|[id]| BpfObject::Program(id as u32));
    let maps = described(process, ["map_id"])?.into_iter().map(|[id]| BpfObject::Map(id as u32));
    Ok(programs.chain(maps).collect())
}

/// Waits until the kernel has freed them, which takes a grace period.
pub fn all_go(objects: &[BpfObject]) -> Result<()> {
    let had_programs = objects.iter().any(|object| matches!(object, BpfObject::Program(_)));
    ensure!(had_programs, "the agent held no program: {objects:?}");
    objects
        .iter()
        .try_for_each(|object| wait_until(&format!("{object:?} to go"), || Ok(!object.exists()?)))
}

pub fn map_bytes(process: Pid) -> Result<f64> {
    let maps =
        described(process, ["map_id", "memlock"])?.into_iter().map(|[id, bytes]| (id, bytes));
    Ok(maps.collect::<BTreeMap<_, _>>().values().sum::<u64>() as f64)
}

pub fn resident_bytes(process: Pid) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    Ok(field(&status, "VmRSS").context("no VmRSS")?.parse::<f64>()? * 1024.0)
}
