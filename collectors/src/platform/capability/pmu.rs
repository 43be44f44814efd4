//! The CPUs' performance monitoring units, and whether they record branches.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::Path,
};

use serde::Serialize;

use crate::platform::{CpuSet, Host, host::trimmed};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum BranchHardware {
    #[serde(rename = "Intel LBR")]
    IntelLbr,
    #[serde(rename = "AMD LbrExtV2")]
    AmdLbrExtV2,
    #[serde(rename = "AMD BRS")]
    AmdBrs,
    #[serde(rename = "Arm BRBE")]
    ArmBrbe,
}

/// A CPU's performance monitoring unit.
#[derive(Clone, Debug, Serialize)]
pub struct Pmu {
    pub name: String,
    /// How many branch records it keeps, if any.
    pub branch_depth: Option<u32>,
    pub branch_hardware: Option<BranchHardware>,
    /// The number that selects it in an event.
    #[serde(skip)]
    pub kind: u32,
    /// `None` if it serves every CPU.
    #[serde(skip)]
    pub cpus: Option<CpuSet>,
}

/// What `/proc/cpuinfo` says of the first CPU. Both are x86's alone.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Processor {
    pub is_amd: bool,
    pub is_virtual: bool,
}

impl Processor {
    pub(super) fn read(host: &Host) -> Self {
        let Ok(file) = fs::File::open(host.procfs.join("cpuinfo")) else { return Self::default() };
        let lines = BufReader::new(file).lines().map_while(Result::ok);
        let mut found = Self::default();
        for line in lines.take_while(|line| !line.is_empty()) {
            let has = |word| line.split_whitespace().any(|other| other == word);
            found.is_amd |= has("vendor_id") && (has("AuthenticAMD") || has("HygonGenuine"));
            found.is_virtual |= has("flags") && has("hypervisor");
        }
        found
    }
}

impl Pmu {
    pub(crate) fn all(host: &Host) -> Vec<Self> {
        let processor = Processor::read(host);
        let sources = fs::read_dir(host.sysfs.join("bus/event_source/devices"));
        let sources = sources.into_iter().flatten().flatten();
        let mut pmus: Vec<_> =
            sources.filter_map(|source| Self::read(&source.path(), processor)).collect();
        pmus.sort_by(|a, b| a.name.cmp(&b.name));
        pmus
    }

    fn read(source: &Path, processor: Processor) -> Option<Self> {
        let name = source.file_name()?.to_string_lossy().into_owned();
        // Hybrid and arm64 PMUs have other names, and list their CPUs.
        let cpus = trimmed(source.join("cpus"));
        if name != "cpu" && cpus.is_none() {
            return None;
        }
        let number = |file| trimmed(source.join(file))?.parse::<u32>().ok();
        let branch_depth = number("caps/branches").filter(|&depth| depth > 0);
        let branch_hardware = branch_depth.map(|_| match name.starts_with("cpu") {
            false => BranchHardware::ArmBrbe,
            true if source.join("events/branch-brs").exists() => BranchHardware::AmdBrs,
            true if processor.is_amd => BranchHardware::AmdLbrExtV2,
            true => BranchHardware::IntelLbr,
        });
        // The list is empty while all of its CPUs are offline.
        let cpus = cpus.map(|list| CpuSet::from_list(&list).unwrap_or_default());
        Some(Self { name, branch_depth, branch_hardware, kind: number("type").unwrap_or(0), cpus })
    }

    pub(crate) fn records_on(&self, cpu: u32) -> bool {
        self.branch_hardware.is_some() && self.cpus.as_ref().is_none_or(|cpus| cpus.contains(cpu))
    }
}

#[cfg(test)]
pub(crate) mod tests;
