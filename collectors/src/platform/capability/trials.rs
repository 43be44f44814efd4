//! Finds out which helpers and map types exist by trying them, since BTF lists some that a kernel
//! was built without.

use aya::{
    maps::MapType,
    programs::ProgramType,
    sys::{BpfHelper, is_helper_supported, is_map_supported},
};

const READ_KERNEL: &str = "bpf_probe_read_kernel";
const RING_OUTPUT: &str = "bpf_ringbuf_output";
pub const TASK_REGISTERS: &str = "bpf_task_pt_regs";
pub const TYPED_TASK: &str = "bpf_get_current_task_btf";

const HELPERS: [(&str, BpfHelper); 6] = [
    (READ_KERNEL, BpfHelper::BPF_FUNC_probe_read_kernel),
    (RING_OUTPUT, BpfHelper::BPF_FUNC_ringbuf_output),
    ("bpf_get_task_stack", BpfHelper::BPF_FUNC_get_task_stack),
    (TASK_REGISTERS, BpfHelper::BPF_FUNC_task_pt_regs),
    (TYPED_TASK, BpfHelper::BPF_FUNC_get_current_task_btf),
    ("bpf_get_branch_snapshot", BpfHelper::BPF_FUNC_get_branch_snapshot),
];

const MAPS: [(&str, MapType); 2] = [("ringbuf", MapType::RingBuf), ("lru_hash", MapType::LruHash)];

/// Each answer is `None` where the trial itself wasn't possible.
#[derive(Clone, Debug)]
pub struct Trials {
    pub helpers: Vec<(&'static str, Option<bool>)>,
    pub maps: Vec<(&'static str, Option<bool>)>,
}

impl Trials {
    pub(super) fn run(may_load: bool) -> Self {
        let helper = |id| is_helper_supported(ProgramType::RawTracePoint, id).ok();
        Self {
            helpers: HELPERS
                .map(|(name, id)| (name, may_load.then(|| helper(id)).flatten()))
                .into(),
            maps: MAPS
                .map(|(name, id)| (name, may_load.then(|| is_map_supported(id).ok()).flatten()))
                .into(),
        }
    }

    pub fn helper(&self, name: &str) -> Option<bool> {
        self.helpers.iter().find(|(known, _)| *known == name)?.1
    }

    /// A container has no securityfs to tell of lockdown. Reading the kernel is the older of these
    /// helpers, so a kernel that offers only the newer one is withholding it.
    pub(super) fn show_lockdown(&self) -> bool {
        self.helper(READ_KERNEL) == Some(false) && self.helper(RING_OUTPUT) == Some(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lockdown_is_told_from_a_kernel_without_tracing_and_from_a_lack_of_privileges() {
        for (read, ring, is_locked_down) in [
            (Some(false), Some(true), true),
            (Some(true), Some(true), false),
            (Some(false), Some(false), false),
            (None, None, false),
        ] {
            let helpers = vec![(READ_KERNEL, read), (RING_OUTPUT, ring)];
            let trials = Trials { helpers, maps: Vec::new() };
            assert_eq!(trials.show_lockdown(), is_locked_down, "{trials:?}");
        }
    }
}
