//! How users name functions, and which of them must not be probed.

use std::{fmt, str::FromStr, sync::LazyLock};

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

const MAX_LENGTH: usize = 256;

/// Each has the names that these functions have had on the supported kernels.
const PRESETS: [(&str, &str); 3] = [
    ("%fs", "vfs_read vfs_write vfs_fsync_range do_sys_openat2 vfs_unlink vfs_rename"),
    ("%net", "tcp_sendmsg tcp_recvmsg udp_sendmsg udp_recvmsg __inet_stream_connect"),
    (
        "%reclaim",
        "try_to_free_pages try_to_free_mem_cgroup_pages try_to_compact_pages do_swap_page",
    ),
];

/// A probe on these can recurse without end, or runs where the kernel can't run BPF.
const UNSAFE: [(&str, &str); 6] = [
    ("RCU", "rcu_* __rcu_* __srcu_read_* ct_* __ct_* context_tracking_*"),
    (
        "preemption and locking",
        "preempt_* *migrate_disable *migrate_enable _raw_* *spin_lock* *spin_unlock* lockdep_* lock_acquire lock_release",
    ),
    (
        "tracing",
        "bpf_* __bpf_* *trampoline* *kprobe* *kretprobe* *rethook* *ftrace* trace_* __trace* perf_* __perf_* *text_poke* *int3* patch_text* aarch64_insn_*",
    ),
    (
        "the idle loop",
        "*cpuidle* do_idle *_idle_call default_idle arch_cpu_idle* intel_idle* acpi_idle* poll_idle cpu_idle_poll cpu_do_idle *_halt mwait_idle*",
    ),
    (
        "the kernel's entry and switch code",
        "asm_* entry_* exc_* irqentry_* el0* el1* *nmi* __switch_to* cpu_switch_to switch_mm* ret_from_fork*",
    ),
    (
        "what the probes themselves call",
        "*htab_* lookup_*elem_raw *pcpu_freelist_* ktime_get* *clock_read* read_tsc arch_counter_* *sched_clock* *_nofault* *irq_work* *unwind* *stack_trace* *memcpy* *memset* *memmove* *memcmp*",
    ),
];

/// The part of the kernel that a function belongs to, if it isn't safe to probe.
pub fn danger(function: &str) -> Option<&'static str> {
    static PARTS: LazyLock<Vec<(&str, WildMatch)>> = LazyLock::new(|| {
        let globs = |(part, globs): (_, &'static str)| {
            globs.split(' ').map(move |glob| (part, WildMatch::new(glob)))
        };
        UNSAFE.into_iter().flat_map(globs).collect()
    });
    let stem = function.split('.').next().unwrap_or(function);
    PARTS.iter().find(|(_, glob)| glob.matches(stem)).map(|&(part, _)| part)
}

/// A function's name, a glob or a preset. The first two can have `MODULE:` in front.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    text: String,
    globs: Vec<WildMatch>,
}

impl Pattern {
    /// Whether it names one function, which must then be there.
    pub fn is_exact(&self) -> bool {
        !self.text.contains(['*', '?', '%'])
    }

    pub fn module(&self) -> Option<&str> {
        self.text.split_once(':').map(|(module, _)| module)
    }

    /// Without the module.
    pub fn name(&self) -> &str {
        self.text.split_once(':').map_or(&self.text, |(_, name)| name)
    }

    pub fn matches(&self, function: &str) -> bool {
        if self.is_exact() {
            self.name() == function
        } else {
            self.globs.iter().any(|glob| glob.matches(function))
        }
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // As people copy it from code.
        let text = text.trim().trim_end_matches("()");
        let (module, name) = text.split_once(':').unwrap_or(("vmlinux", text));
        let is_made_of = |part: &str, more: &str| {
            !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || more.contains(c))
        };
        let globs = match PRESETS.iter().find(|(preset, _)| preset.eq_ignore_ascii_case(text)) {
            Some((_, functions)) => functions,
            None if text.len() <= MAX_LENGTH
                && is_made_of(module, "_")
                && is_made_of(name, "_.*?") =>
            {
                name
            }
            None => {
                let presets = PRESETS.map(|(preset, _)| preset).join(", ");
                return Err(format!(
                    "{:?} is not a function; write a name such as vfs_read or fuse:fuse_lookup, a glob such as vfs_*, or one of {presets}",
                    text.chars().take(60).collect::<String>()
                ));
            }
        };
        Ok(Self { text: text.into(), globs: globs.split(' ').map(WildMatch::new).collect() })
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// `FUNCTIONS=N`: the size of some functions' pools of kretprobe slots.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pool {
    pub functions: Pattern,
    pub size: u32,
}

impl Pool {
    /// The kernel's limit.
    pub const LARGEST: u32 = 4096;
}

impl FromStr for Pool {
    type Err = String;

    /// A bare number is for all functions.
    fn from_str(text: &str) -> Result<Self, String> {
        let (functions, size) = text.split_once('=').unwrap_or(("*", text));
        let size = size.trim().parse().ok().filter(|size| (1..=Self::LARGEST).contains(size));
        let mistake =
            || format!("{text:?} is not FUNCTION=N with an N from 1 to {}", Self::LARGEST);
        Ok(Self { size: size.ok_or_else(mistake)?, functions: functions.parse()? })
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.functions, self.size)
    }
}

macro_rules! as_text {
    ($($type:ty),*) => {$(
        crate::from_text!($type);

        impl From<$type> for String {
            fn from(value: $type) -> Self {
                value.to_string()
            }
        }
    )*};
}

as_text!(Pattern, Pool);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_but_a_name_can_reach_the_kernel_s_command_file() {
        for text in ["a b", "a\n-:other/probe", "a+4", "", "%nope", "m:", "../m:a", "a:b:c"] {
            assert!(text.parse::<Pattern>().is_err(), "{text:?}");
        }
        assert_eq!(" vfs_read() ".parse::<Pattern>().unwrap().to_string(), "vfs_read");
    }

    #[test]
    fn the_probes_own_machinery_is_unsafe_and_no_preset_is() {
        for function in
            ["__rcu_read_lock", "migrate_disable", "bpf_trampoline_get", "do_idle.isra.0"]
        {
            assert!(danger(function).is_some(), "{function}");
        }
        for on_arm64 in ["aarch64_insn_patch_text", "el1h_64_sync_handler", "arch_counter_read"] {
            assert!(danger(on_arm64).is_some(), "{on_arm64}");
        }
        let presets = PRESETS.iter().flat_map(|(_, functions)| functions.split(' '));
        for function in presets.chain(["synchronize_rcu", "schedule", "do_nanosleep"]) {
            assert_eq!(danger(function), None, "{function}");
        }
    }
}
