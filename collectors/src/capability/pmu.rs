//! The CPUs' performance monitoring units, and whether they record branches.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::Path,
};

use serde::Serialize;

use super::{Capabilities, Environment};
use crate::{CpuSet, Host, Problem, host::trimmed};

pub(super) const INTEL_SNAPSHOT: &str = "intel_pmu_snapshot_branch_stack";
pub(super) const AMD_SNAPSHOT: &str = "amd_pmu_v2_snapshot_branch_stack";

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
    is_amd: bool,
    is_virtual: bool,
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

impl Environment {
    pub fn branch_hardware(&self) -> Result<BranchHardware, Problem> {
        if let Some(hardware) = self.pmus.iter().find_map(|pmu| pmu.branch_hardware) {
            return Ok(hardware);
        }
        let bare_metal = "Use a bare-metal machine, or have the hypervisor pass the PMU and its branch records through.";
        Err(match (self.pmus.first(), self.processor.is_virtual) {
            _ if self.perf_event_paranoid.is_none() => Problem::new(
                "this kernel has no perf events: kernel.perf_event_paranoid does not exist",
                "Use a kernel built with CONFIG_PERF_EVENTS. If the host's procfs is mounted elsewhere, set host.procfs.",
            ),
            (None, true) => Problem::new(
                "this virtual machine has no CPU PMU, and so no branch records",
                bare_metal,
            ),
            (Some(_), true) => Problem::new(
                "this virtual machine has a CPU PMU, but the hypervisor hides its branch records",
                bare_metal,
            ),
            (None, false) => Problem::new(
                "the kernel lists no CPU PMU, and so no branch records",
                "In a virtual machine, have the hypervisor pass the PMU through. Otherwise use a kernel that knows this CPU. If the host's sysfs is mounted elsewhere, set host.sysfs.",
            ),
            (Some(pmu), false) => Problem::new(
                format!("the CPU's PMU, {}, offers no branch records", pmu.name),
                match pmu.name.starts_with("cpu") {
                    false => {
                        "They need an Arm CPU with BRBE, and a kernel built with CONFIG_ARM64_BRBE."
                    }
                    true if self.processor.is_amd => {
                        "They need Zen 4 or later with Linux 6.1, or a Zen 3 with BRS and a kernel built with CONFIG_PERF_EVENTS_AMD_BRS."
                    }
                    true => "They need an Intel CPU with LBR, and a kernel that knows its model.",
                },
            ),
        })
    }
}

impl Capabilities {
    /// Whether `bpf_get_branch_snapshot` can give entries here.
    pub fn branch_snapshots(&self) -> Result<(), Problem> {
        let hardware = self.environment.branch_hardware()?;
        let types = self.types()?;
        snapshots(hardware, self.trials().helper("bpf_get_branch_snapshot"), |driver| {
            types.has_function(driver)
        })
    }
}

fn snapshots(
    hardware: BranchHardware,
    has_helper: Option<bool>,
    has_function: impl Fn(&str) -> bool,
) -> Result<(), Problem> {
    let (driver, remedy) = match hardware {
        BranchHardware::IntelLbr => (INTEL_SNAPSHOT, "Use Linux 5.16 or newer."),
        BranchHardware::AmdLbrExtV2 => (AMD_SNAPSHOT, "Use a newer kernel, such as Linux 6.12."),
        BranchHardware::AmdBrs | BranchHardware::ArmBrbe => {
            return Err(Problem::new(
                "snapshots are taken only of Intel LBR and AMD LbrExtV2, and this CPU has neither",
                "Sample its branches instead, with `stallscope lbr sample`.",
            ));
        }
    };
    if has_helper == Some(false) {
        Err(Problem::new("this kernel lacks the BPF helper bpf_get_branch_snapshot", remedy))
    } else if !has_function(driver) {
        Err(Problem::new("this kernel can't take snapshots of this CPU's branch records", remedy))
    } else {
        Ok(())
    }
}

#[cfg(test)]
pub(crate) mod tests;
