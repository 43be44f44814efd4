//! `stallscope lbr sample`, on a timer.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::{rows, sample_of, samples, text};
use crate::harness::{Test, case};
use crate::support::agent::Stallscope;
use crate::support::clock::wait_for_start;
use crate::support::sys::Confinement;
use crate::support::{branchy, machine, workload::Workload};

const TIMER: [&str; 7] = ["--event", "cpu-clock", "-F", "500", "--json", "--top", "1000"];

pub fn tests() -> Vec<Test> {
    let level = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap_or_default();
    let is_paranoid = level.trim().parse().is_ok_and(|level: i32| level >= 2);
    vec![
        // Reading the kernel's symbols takes seconds in a guest.
        case!(a_command_is_sampled_at_the_rate_and_named_after_it_ends)
            .only_if(machine::lab_series().is_none() || machine::is_oldest_guest()),
        case!(a_process_is_sampled_until_it_ends_and_only_in_user_code).host_only(),
        case!(without_privileges_it_names_the_sysctl).without_root().only_if(is_paranoid),
        case!(mistakes_in_its_flags_are_named).without_root().host_only(),
    ]
}

/// The samples in the busy function must match the CPU time that it was given.
fn check_rate(report: &Value, seconds: f64) -> Result<()> {
    let busy = rows(report, "places").filter(|row| text(row, "at").starts_with(branchy::FUNCTION));
    let share = samples(busy) as f64 / (500.0 * seconds);
    // An emulated CPU misses timers whenever its host is busy.
    let least = if machine::lab_series().is_some() { 0.1 } else { 0.5 };
    ensure!((least..1.8).contains(&share), "{share} of the expected samples: {report:#}");
    Ok(())
}

fn a_command_is_sampled_at_the_rate_and_named_after_it_ends() -> Result<()> {
    let _bystander = {
        let mut other = Workload::start()?;
        other.keep_on("branchy")?;
        other
    };
    let report = sample_of(&TIMER, &["branchy 0.6", "exit 3"])?.output()?.exits(3)?.json()?;
    ensure!(report["dropped"]["malformed"] == 0, "{report:#}");
    check_rate(&report, 0.6)
}

fn a_process_is_sampled_until_it_ends_and_only_in_user_code() -> Result<()> {
    let mut workload = Workload::start()?;
    let sample = Stallscope::command(&["lbr", "sample", "--filter", "u", "--duration", "1h"]);
    let sample = sample.args(&TIMER).args(&["--pid", &workload.pid().to_string()]).spawn()?;
    wait_for_start("the sampler", || Ok(sample.stderr()?.contains("Measuring")))?;
    for order in ["open /dev/urandom plain", "file read 0.5", "branchy 0.6"] {
        workload.order(order)?;
    }
    workload.kill();
    let report = sample.finish()?.exits(0)?.json()?;
    // Reading random bytes is nearly all kernel code.
    let elsewhere =
        rows(&report, "places").filter(|row| !text(row, "at").starts_with(branchy::FUNCTION));
    ensure!(samples(elsewhere) < 100, "{report:#}");
    check_rate(&report, 0.6)
}

fn without_privileges_it_names_the_sysctl() -> Result<()> {
    let output = sample_of(&TIMER, &[])?.confined(Confinement::UNPRIVILEGED).output()?;
    output.exits(1)?.complains_of("lbr is unsupported: kernel.perf_event_paranoid is ")?;
    output.complains_of("CAP_PERFMON")
}

fn mistakes_in_its_flags_are_named() -> Result<()> {
    for (flags, complaint) in [
        (&["--filter", "any,calls"][..], "\"calls\" is not one of: any, any_call"),
        (&["--event", "cycles"], "is not one of: hardware, cpu-clock"),
        (&["--event", "cpu-clock", "--format", "brstack"], "hold no branches"),
    ] {
        sample_of(flags, &[])?.output()?.exits(2)?.complains_of(complaint)?;
    }
    Ok(())
}
