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
    fn a_guest_that_never_reports_has_failed() {
        assert!(exit_status("[    2.00] reboot: Restarting system\r\n").is_err());
    }
}
