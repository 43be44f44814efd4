//! Synthetic sysfs trees, with the files that each PMU driver makes.

use tempfile::TempDir;

use super::{BranchHardware::*, *};
use crate::platform::{
    Problem,
    capability::{
        Environment,
        branch_support::{INTEL_SNAPSHOT, snapshots},
    },
};

const INTEL_CPU: &str = "vendor_id\t: GenuineIntel\nflags\t\t: fpu arch_lbr\n";
const AMD_CPU: &str = "vendor_id\t: AuthenticAMD\nflags\t\t: fpu\n";
const ARM_CPU: &str = "Features\t: fp asimd\nCPU implementer\t: 0x41\n";
const GUEST_CPU: &str = "vendor_id\t: GenuineIntel\nflags\t\t: fpu hypervisor\n";

pub struct Machine(TempDir);

impl Machine {
    /// `files` are `PATH=TEXT`, under the event sources.
    fn new(cpuinfo: &str, files: &str) -> Self {
        let machine = Self(TempDir::new().unwrap());
        machine.write("cpuinfo", cpuinfo);
        machine.write("sys/kernel/perf_event_paranoid", "2");
        for file in files.split_whitespace().chain(["software/type=1", "uncore_imc/cpumask=0"]) {
            let (path, text) = file.split_once('=').unwrap();
            machine.write(&format!("bus/event_source/devices/{path}"), text);
        }
        machine
    }

    pub fn intel() -> Self {
        Self::new(INTEL_CPU, "cpu/type=4 cpu/caps/branches=32")
    }

    pub fn hybrid() -> Self {
        let core = "cpu_core/type=4 cpu_core/cpus=0-7 cpu_core/caps/branches=32";
        let atom = "cpu_atom/type=10 cpu_atom/cpus=8-15 cpu_atom/caps/branches=32";
        Self::new(INTEL_CPU, &format!("{core} {atom}"))
    }

    pub fn zen4() -> Self {
        Self::new(AMD_CPU, "cpu/type=4 cpu/caps/branches=16")
    }

    pub fn zen3() -> Self {
        Self::new(AMD_CPU, "cpu/type=4 cpu/caps/branches=16 cpu/events/branch-brs=event=0xc4")
    }

    /// Only its big cores record branches.
    pub fn arm() -> Self {
        let little = "armv8_pmuv3_0/type=8 armv8_pmuv3_0/cpus=0-3 armv8_pmuv3_0/caps/slots=0";
        let big = "armv8_pmuv3_1/type=9 armv8_pmuv3_1/cpus=4-7 armv8_pmuv3_1/caps/branches=64";
        Self::new(ARM_CPU, &format!("{little} {big}"))
    }

    pub fn guest() -> Self {
        Self::new(GUEST_CPU, "")
    }

    fn write(&self, path: &str, text: &str) {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    }

    pub fn host(&self) -> Host {
        Host { procfs: self.0.path().into(), sysfs: self.0.path().into(), ..Host::default() }
    }

    fn hardware(&self) -> Result<BranchHardware, Problem> {
        Environment::read(&self.host()).branch_hardware()
    }
}

#[test]
fn each_kind_of_hardware_is_found_with_its_depth() {
    for (machine, hardware, depths) in [
        (Machine::intel(), IntelLbr, &[Some(32)][..]),
        (Machine::hybrid(), IntelLbr, &[Some(32), Some(32)]),
        (Machine::zen4(), AmdLbrExtV2, &[Some(16)]),
        (Machine::zen3(), AmdBrs, &[Some(16)]),
        (Machine::arm(), ArmBrbe, &[None, Some(64)]),
    ] {
        assert_eq!(machine.hardware(), Ok(hardware));
        let found: Vec<_> = Pmu::all(&machine.host()).iter().map(|pmu| pmu.branch_depth).collect();
        assert_eq!(found, depths);
    }
}

#[test]
fn each_way_to_lack_it_has_its_own_cause_and_remedy() {
    let without_perf = Machine::new(INTEL_CPU, "");
    fs::remove_dir_all(without_perf.0.path().join("sys")).unwrap();
    for (machine, cause, remedy) in [
        (Machine::guest(), "virtual machine has no CPU PMU", "bare-metal"),
        (Machine::new(GUEST_CPU, "cpu/caps/branches=0"), "hypervisor hides", "bare-metal"),
        (Machine::new(ARM_CPU, ""), "lists no CPU PMU", "host.sysfs"),
        (Machine::new(AMD_CPU, "cpu/type=4"), "cpu, offers no", "CONFIG_PERF_EVENTS_AMD_BRS"),
        (Machine::new(INTEL_CPU, "cpu/type=4"), "cpu, offers no", "knows its model"),
        (Machine::new(ARM_CPU, "armv8_pmuv3_0/cpus=0"), "armv8_pmuv3_0", "CONFIG_ARM64_BRBE"),
        (without_perf, "no perf events", "CONFIG_PERF_EVENTS."),
    ] {
        let problem = machine.hardware().unwrap_err();
        assert!(problem.cause.contains(cause) && problem.remedy.contains(remedy), "{problem}");
    }
}

#[test]
fn snapshots_need_the_helper_and_the_driver_of_this_cpu() {
    let only_intel = |name: &str| name == INTEL_SNAPSHOT;
    let cause = |outcome: Result<(), Problem>| outcome.unwrap_err().cause;
    assert_eq!(snapshots(IntelLbr, Some(true), only_intel), Ok(()));
    assert!(cause(snapshots(IntelLbr, Some(false), only_intel)).contains("BPF helper"));
    assert!(cause(snapshots(AmdLbrExtV2, Some(true), only_intel)).contains("this CPU's"));
    assert!(cause(snapshots(AmdBrs, Some(true), |_| true)).contains("neither"));
}
