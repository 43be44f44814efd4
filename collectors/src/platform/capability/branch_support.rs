//! Whether this machine has branch records, and if not, why.

use super::{BranchHardware, Capabilities, Environment};
use crate::platform::Problem;

pub(super) const INTEL_SNAPSHOT: &str = "intel_pmu_snapshot_branch_stack";
pub(super) const AMD_SNAPSHOT: &str = "amd_pmu_v2_snapshot_branch_stack";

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

pub(super) fn snapshots(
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
