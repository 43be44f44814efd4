//! Judging a boot by its kernel console.

use anyhow::{Result, bail};
use xtask::EXIT_MARKER;

/// How the kernel's reports of its own trouble begin.
const TROUBLE: &[&str] = &[
    "BUG:",
    "kernel BUG at",
    "WARNING:",
    "Oops",
    "general protection fault",
    "Kernel panic",
    "watchdog: BUG:",
    "rcu: INFO:",
];

/// The exit status of the job, if it ended and the kernel stayed healthy.
pub fn exit_status(console: &str) -> Result<i32> {
    let mut status = None;
    for line in console.lines() {
        let message = line.split_once("] ").map_or(line, |(_time, message)| message);
        if TROUBLE.iter().any(|start| message.starts_with(start)) {
            bail!("the kernel reported \"{}\"", message.trim_end());
        }
        if let Some(number) = message.strip_prefix(EXIT_MARKER) {
            status = number.trim_end().parse().ok();
        }
    }
    match status {
        Some(status) => Ok(status),
        None => bail!("the guest stopped without an exit status"),
    }
}

/// Whether the guest died on a breakpoint that wasn't in its memory.
///
/// The kernel puts one in for a moment when it patches a tracepoint, and with a thread per CPU,
/// QEMU now and then goes on running its translation of it.
pub fn shows_stale_breakpoint(console: &str) -> bool {
    // Some kernels retry it for good, while the CPU that patches waits for that one.
    if console.split_once("soft lockup").is_some_and(|(_, trace)| trace.contains("text_poke")) {
        return true;
    }
    let dump = console.split_once("int3: 0000").and_then(|(_, oops)| oops.split_once("Code: "));
    // The dump marks the byte after the breakpoint.
    dump.and_then(|(_, code)| code.split_once(" <"))
        .is_some_and(|(before, _)| !before.ends_with("cc"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_status_comes_back_past_harmless_notices() {
        let console = "[    0.21] RETBleed: WARNING: Spectre v2 mitigation leaves CPU vulnerable\r\n\
                       [    9.10] lab-init: exit status 101\r\n";
        assert_eq!(exit_status(console).unwrap(), 101);
    }

    #[test]
    fn a_kernel_warning_fails_a_run_whose_tests_passed() {
        let console = "[    3.52] WARNING: CPU: 1 PID: 90 at kernel/sched/core.c:12 f+0x1/0x9\r\n\
                       [    9.10] lab-init: exit status 0\r\n";
        let error = exit_status(console).unwrap_err().to_string();
        assert!(error.contains("kernel/sched/core.c:12"), "{error}");
    }

    #[test]
    fn only_a_breakpoint_that_is_not_in_memory_is_the_emulator_s_fault() {
        let oops = |code| format!("[1.0] Oops: int3: 0000 [#1] SMP\n[1.0] Code: 00 {code} 44\n");
        assert!(shows_stale_breakpoint(&oops("0f <1f>")));
        assert!(!shows_stale_breakpoint(&oops("cc <1f>")));
        assert!(!shows_stale_breakpoint("[1.0] Oops: 0002 [#1]\n[1.0] Code: 0f <1f>\n"));
    }

    #[test]
    fn a_guest_that_never_reports_has_failed() {
        assert!(exit_status("[    2.00] reboot: Restarting system\r\n").is_err());
    }
}
