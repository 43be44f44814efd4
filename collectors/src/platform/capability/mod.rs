//! What this kernel can do, and what the agent may do on it. Everything here comes from asking the
//! kernel, never from its version number.

mod branch_support;
pub mod btf;
mod environment;
mod layout;
mod pmu;
mod privileges;
mod tracefs;
mod trials;

use std::{fs, io, path::PathBuf, sync::OnceLock};

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};
use stallscope_ebpf::layout::{Field, Layout};

use self::btf::Btf;
#[cfg(test)]
pub(crate) use self::pmu::tests::Machine;
pub use self::{
    environment::{CgroupMode, Environment},
    layout::{FoundField, Structure, describe as describe_switch_order},
    pmu::{BranchHardware, Pmu},
    privileges::{Privilege, Privileges, keep_only},
    trials::Trials,
};
pub(crate) use self::{privileges::Namespace, tracefs::Tracefs};
use crate::platform::{Host, Problem};

/// The hooks that some collector can use.
const TRACEPOINTS: [&str; 24] = [
    "sched_switch",
    "sched_waking",
    "sched_migrate_task",
    "sched_exit_tp",
    "task_newtask",
    "cgroup_attach_task",
    "cgroup_rmdir",
    "sched_process_exec",
    "sched_process_exit",
    "sched_process_free",
    "sys_enter",
    "sys_exit",
    "inet_sock_set_state",
    "sock_send_length",
    "sk_data_ready",
    "block_getrq",
    "block_rq_complete",
    "writeback_mark_inode_dirty",
    "mm_vmscan_direct_reclaim_begin",
    "mm_vmscan_direct_reclaim_end",
    "mm_vmscan_memcg_reclaim_begin",
    "mm_vmscan_memcg_reclaim_end",
    "mm_compaction_begin",
    "mm_compaction_end",
];
const FUNCTIONS: [&str; 10] = [
    layout::CAST,
    "bpf_iter_task",
    "sock_def_readable",
    "tcp_sendmsg",
    "udp_sendmsg",
    "udpv6_sendmsg",
    "finish_task_switch",
    "trace_call_bpf_faultable",
    branch_support::INTEL_SNAPSHOT,
    branch_support::AMD_SNAPSHOT,
];

/// What a collector can't run without. The default is nothing.
#[derive(Clone, Debug, Default)]
pub struct Needs {
    /// BTF, the privileges for tracing, and no lockdown against it.
    pub bpf: bool,
    pub tracepoints: &'static [&'static str],
    pub helpers: &'static [&'static str],
    /// Fields, by the kernel option that provides them.
    pub fields: &'static [(&'static str, &'static [Field])],
}

impl Needs {
    /// For naming a thread's workload.
    pub(crate) const CGROUP_FIELDS: (&str, &[Field]) = {
        use Field::*;
        (
            "CONFIG_CGROUPS and CONFIG_CGROUP_SCHED",
            &[
                TaskCgroups,
                SetUnified,
                SetCpu,
                CssCgroup,
                CgroupLevel,
                CgroupNode,
                CgroupParent,
                CgroupHierarchy,
                HierarchyId,
                HierarchyControllers,
                NodeId,
                NodeName,
            ],
        )
    };
    /// For naming a thread, and the call that it is in.
    pub(crate) const TASK_FIELDS: (&str, &[Field]) = {
        use Field::*;
        (
            "CONFIG_SMP, for x86-64 or arm64",
            &[
                TaskFlags,
                TaskCompat,
                TaskTid,
                TaskPid,
                TaskName,
                TaskIds,
                TaskLeader,
                TaskParent,
                TaskStack,
                RegsCall,
                RegsArgument,
                RegsCompatArgument,
                PidLevel,
                PidNumbers,
                NamespaceInode,
            ],
        )
    };
}

/// What BTF says.
#[derive(Clone, Debug)]
pub struct Types {
    pub structure: Structure,
    /// The arguments of each tracepoint, or `None` if it is missing.
    pub tracepoints: Vec<(&'static str, Option<Vec<btf::Type>>)>,
    pub functions: Vec<(&'static str, bool)>,
    /// Whether the kernel counts the runs of a program that it skips.
    pub counts_skips: bool,
    /// Whether a ring buffer's lock can sleep, as on real-time kernels with CVE-2024-50138.
    has_sleeping_rings: bool,
    /// The id of each of those that exists.
    hooks: Vec<(&'static str, u32)>,
}

impl Types {
    fn read(btf: &Btf) -> Self {
        let tracepoints = TRACEPOINTS.map(|name| Some((name, btf.tracepoint_id(name)?)));
        let functions = FUNCTIONS.map(|name| Some((name, btf.function_id(name)?)));
        Self {
            hooks: tracepoints.into_iter().chain(functions).flatten().collect(),
            counts_skips: btf.member("bpf_prog_info", "recursion_misses").is_some(),
            // With PREEMPT_RT, a `spinlock_t` holds a mutex, which has this member.
            has_sleeping_rings: btf.member("bpf_ringbuf", "spinlock.lock.wait_lock").is_some(),
            structure: Structure::read(btf),
            tracepoints: TRACEPOINTS.map(|name| (name, btf.tracepoint(name))).into(),
            functions: FUNCTIONS.map(|name| (name, btf.has_function(name))).into(),
        }
    }

    pub fn has_tracepoint(&self, name: &str) -> bool {
        self.tracepoints.iter().any(|(known, arguments)| *known == name && arguments.is_some())
    }

    pub(crate) fn argument_count(&self, tracepoint: &str) -> usize {
        let found = self.tracepoints.iter().find(|(known, _)| *known == tracepoint);
        found.and_then(|(_, arguments)| arguments.as_ref()).map_or(0, Vec::len)
    }

    /// The id under which a program is loaded for a tracepoint or function. The kernel refuses the
    /// 0 that a missing one gets.
    pub(crate) fn hook(&self, name: &str) -> u32 {
        self.hooks.iter().find(|(known, _)| *known == name).map_or(0, |&(_, id)| id)
    }

    /// The id of [`layout::CAST`], or 0.
    pub(crate) fn cast(&self) -> u32 {
        self.hook(layout::CAST)
    }

    pub fn has_function(&self, name: &str) -> bool {
        self.functions.contains(&(name, true))
    }
}

/// The capability layer. BTF is read and trials are run once, when first asked for.
pub struct Capabilities {
    pub environment: Environment,
    pub privileges: Privileges,
    btf_path: PathBuf,
    types: OnceLock<Result<Types, Problem>>,
    trials: OnceLock<Trials>,
}

impl Capabilities {
    pub fn probe(host: &Host) -> Self {
        Self {
            environment: Environment::read(host),
            privileges: Privileges::read(host),
            btf_path: host.sysfs.join("kernel/btf/vmlinux"),
            types: OnceLock::new(),
            trials: OnceLock::new(),
        }
    }

    /// Reads the kernel's BTF afresh. It takes megabytes, so nobody keeps it.
    pub fn btf(&self) -> Result<Btf, Problem> {
        let path = self.btf_path.display();
        let data = fs::read(&self.btf_path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => Problem::new(
                format!("{path} does not exist"),
                "Use a kernel built with CONFIG_DEBUG_INFO_BTF, as the major distributions' are. If the host's sysfs is mounted elsewhere, set host.sysfs.",
            ),
            _ => Problem::new(format!("can't read {path}: {error}"), "Run as root, or make it readable."),
        })?;
        Btf::parse(data).map_err(|error| Problem::unexpected(&format!("reading {path}"), &error))
    }

    pub fn types(&self) -> Result<&Types, Problem> {
        let types = self.types.get_or_init(|| Ok(Types::read(&self.btf()?)));
        types.as_ref().map_err(Clone::clone)
    }

    pub fn trials(&self) -> &Trials {
        self.trials.get_or_init(|| {
            raise_memlock_limit();
            Trials::run(self.missing_for_bpf().is_empty())
        })
    }

    /// The findings in the form in which programs get them.
    pub(crate) fn layout(&self) -> Result<Layout, Problem> {
        let has = |helper| u32::from(self.trials().helper(helper) == Some(true));
        Ok(Layout {
            has_regs_helper: has(trials::TASK_REGISTERS),
            has_task_helper: has(trials::TYPED_TASK),
            pid_namespace: self.environment.pid_namespace.unwrap_or(0),
            ..self.types()?.structure.layout()
        })
    }

    /// The kernel is checked before the privileges, so that a user learns whether root would help.
    pub fn require(&self, needs: &Needs) -> Result<(), Problem> {
        if !needs.bpf {
            return Ok(());
        }
        require_types(self.types()?, needs)?;
        if self.environment.lockdown == "confidentiality" || self.trials().show_lockdown() {
            return Err(Problem::new(
                "the kernel is locked down in confidentiality mode, which forbids BPF to read kernel memory",
                "Boot with lockdown=integrity. On Talos, upgrade to an image whose extraKernelArgs are -lockdown and lockdown=integrity.",
            ));
        }
        self.require_privileges()?;
        match needs.helpers.iter().find(|name| self.trials().helper(name) == Some(false)) {
            Some(name) => Err(Problem::new(
                format!("this kernel doesn't offer the BPF helper {name}"),
                "Use Linux 5.10 or newer, built with CONFIG_BPF_EVENTS, and not locked down in confidentiality mode.",
            )),
            None => Ok(()),
        }
    }

    fn missing_for_bpf(&self) -> Vec<String> {
        let missing = [Privilege::Bpf, Privilege::Perfmon]
            .into_iter()
            .filter(|&needed| !self.privileges.allows(needed));
        missing.map(|privilege| privilege.to_string()).collect()
    }

    fn require_privileges(&self) -> Result<(), Problem> {
        let missing = self.missing_for_bpf().join(" and ");
        if missing.is_empty() {
            Ok(())
        } else if self.privileges.in_user_namespace {
            Err(Problem::new(
                format!("the agent is in a user namespace, so it lacks {missing} on the host"),
                "Run it in the host's user namespace: not in a rootless container, and with hostUsers: true.",
            ))
        } else {
            Err(Problem::new(
                format!("this kernel has what it needs, but the agent lacks {missing}"),
                format!("Run it as root, or grant it {missing}."),
            ))
        }
    }
}

fn require_types(types: &Types, needs: &Needs) -> Result<(), Problem> {
    let too_old = |what: String| {
        Problem::new(
            format!("this kernel lacks {what}"),
            "Use Linux 5.10 or newer, built with CONFIG_BPF_EVENTS and CONFIG_CGROUPS.",
        )
    };
    // Every collector's programs use a ring, and all run where they must not sleep.
    if types.has_sleeping_rings {
        return Err(Problem::new(
            "this real-time kernel can hang when a BPF program uses a ring buffer (CVE-2024-50138)",
            "Update the kernel to one with that fix, or use one without PREEMPT_RT.",
        ));
    }
    if let Some(name) = needs.tracepoints.iter().find(|name| !types.has_tracepoint(name)) {
        return Err(too_old(format!("the {name} tracepoint")));
    }
    if !types.has_function("bpf_iter_task") {
        return Err(too_old("BPF task iterators".into()));
    }
    let report = "Please report this, with the output of `stallscope doctor`.";
    if needs.tracepoints.contains(&"sched_switch") && types.structure.switch_order.is_none() {
        return Err(Problem::new(
            "sched_switch has arguments that this version doesn't know",
            report,
        ));
    }
    for (option, fields) in needs.fields {
        if let Some(&field) = fields.iter().find(|&&field| !types.structure.has(field)) {
            return Err(Problem::new(
                format!(
                    "this kernel lacks the field {}",
                    types.structure.fields[field as usize].name
                ),
                format!("Use a kernel built with {option}. If this one is: {report}"),
            ));
        }
    }
    Ok(())
}

/// Before 5.11, maps count against this limit. If it can't be raised, loading says so.
pub fn raise_memlock_limit() {
    if setrlimit(Resource::RLIMIT_MEMLOCK, RLIM_INFINITY, RLIM_INFINITY).is_err()
        && let Ok((_, hard)) = getrlimit(Resource::RLIMIT_MEMLOCK)
    {
        let _ = setrlimit(Resource::RLIMIT_MEMLOCK, hard, hard);
    }
}

#[cfg(test)]
mod tests {
    use super::{btf::builder::Builder, *};

    /// What a kernel is refused for, whose ring buffers have a lock of these nested members.
    fn refusal(members: &[&str]) -> String {
        let mut btf = Builder::new();
        let word = btf.integer("int", 4);
        let lock = members
            .iter()
            .rev()
            .fold(word, |inner, name| btf.structure("", &[(name, inner, 0, 0)]));
        btf.structure("bpf_ringbuf", &[("spinlock", lock, 0, 0)]);
        let types = Types::read(&Btf::parse(btf.bytes()).unwrap());
        require_types(&types, &Needs::default()).unwrap_err().cause
    }

    #[test]
    fn only_a_kernel_whose_rings_take_a_sleeping_lock_is_refused_for_that() {
        assert!(refusal(&["lock", "wait_lock"]).contains("CVE-2024-50138"));
        // An ordinary `spinlock_t`, and the fix's `raw_spinlock_t`.
        for members in [&["rlock", "raw_lock"][..], &["raw_lock"]] {
            assert!(refusal(members).contains("task iterators"));
        }
    }
}
