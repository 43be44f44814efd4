//! `stallscope funclat`.

use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{funclat, row};
use crate::harness::{Recording, Test, case};
use crate::support::agent::Stallscope;
use crate::support::clock::{Bounds, timed};
use crate::support::machine;

pub fn tests() -> Vec<Test> {
    let has_kprobes = Path::new("/sys/bus/event_source/devices/kprobe").exists();
    let is_newest = machine::lab_series().as_deref() == Some("newest");
    vec![
        case!(fexit_sees_1000_sleepers_and_needs_no_kprobes).guest_only(),
        case!(a_kretprobe_sees_1000_sleepers).guest_only(),
        case!(with_16_slots_seen_and_missed_make_1000_and_the_setting_is_named).guest_only(),
        case!(globs_and_presets_reach_over_64_functions_and_too_many_are_refused)
            .only_if(is_newest),
        case!(the_text_has_percentiles_errors_and_a_histogram).only_if(is_newest),
        case!(an_untraceable_function_gets_its_reason).only_if(is_newest),
        case!(without_kprobes_kretprobe_names_the_kernel_option).only_if(!has_kprobes),
        case!(the_list_shows_what_can_be_probed_and_why_not).host_only(),
        case!(mistakes_are_refused_with_what_is_allowed).host_only().without_root(),
    ]
}

const SLEEP: f64 = 2.0;

/// The report, and how long it all took.
fn sleepers(args: &[&str], sysfs: &Path) -> Result<(Value, f64)> {
    let command = funclat(args, &[&format!("functions sleepers 1000 {SLEEP}")])?;
    let command = command.set("host.sysfs", &sysfs.to_string_lossy());
    let (output, when) = timed(|| command.spawn()?.finish_quietly())?;
    Ok((output.exits(0)?.json()?, when.width()))
}

static KRETPROBES: Recording<(Value, f64)> = Recording::of(|| {
    let args = [
        "--mechanism=kretprobe",
        "--maxactive=hrtimer_nanosleep=16",
        "do_nanosleep",
        "hrtimer_nanosleep",
    ];
    sleepers(&args, "/sys".as_ref())
});

fn check_sleepers((report, took): &(Value, f64), mechanism: &str) -> Result<()> {
    let row = row(report, "do_nanosleep")?;
    let is_counted = mechanism != "fexit" || machine::lab_series().as_deref() != Some("5.10");
    ensure!(row["mechanism"] == mechanism && row["calls"] == 1000, "{row:#}");
    ensure!(row["missed"].as_u64() == is_counted.then_some(0), "{row:#}");
    let number = |value: &Value| value.as_f64().context("not a number");
    Bounds::between(SLEEP, *took).check("the mean", number(&row["seconds"])? / 1000.0)?;
    Bounds::between(SLEEP, 1.2 * took)
        .check("the first bucket", number(&row["buckets"][0]["le_seconds"])?)
}

fn fexit_sees_1000_sleepers_and_needs_no_kprobes() -> Result<()> {
    // As on a kernel without them, sysfs has no such event source.
    let sysfs = tempfile::tempdir()?;
    symlink("/sys/kernel", sysfs.path().join("kernel"))?;
    check_sleepers(&sleepers(&["do_nanosleep"], sysfs.path())?, "fexit")
}

fn a_kretprobe_sees_1000_sleepers() -> Result<()> {
    check_sleepers(KRETPROBES.get()?, "kretprobe")
}

fn with_16_slots_seen_and_missed_make_1000_and_the_setting_is_named() -> Result<()> {
    let (report, _) = KRETPROBES.get()?;
    let row = row(report, "hrtimer_nanosleep")?;
    let [calls, missed] = ["calls", "missed"].map(|key| row[key].as_u64().unwrap_or(0));
    ensure!(calls >= 16 && missed >= 500 && calls + missed == 1000, "{row:#}");
    // The agent's own count catches up as the threads are freed.
    ensure!((1..=missed).contains(&row["unmatched"]["return"].as_u64().unwrap_or(0)), "{row:#}");
    let advice = report["problems"].to_string();
    ensure!(
        advice.contains("maxactive is only 16") && advice.contains("hrtimer_nanosleep=4096"),
        "{advice}"
    );
    Ok(())
}

fn globs_and_presets_reach_over_64_functions_and_too_many_are_refused() -> Result<()> {
    let prefix = if cfg!(target_arch = "aarch64") { "__arm64_sys_" } else { "__x64_sys_" };
    let [ids, attributes, with_l, lseek, all] =
        ["*et*id", "*xattr*", "l*", "lseek", "*"].map(|call| format!("{prefix}{call}"));
    let patterns = [&ids, &attributes, &with_l, "%fs", "%net", "%reclaim"];
    let report =
        funclat(&patterns, &["calls seek 3"])?.spawn()?.finish_quietly()?.exits(0)?.json()?;
    let probed = report["functions"].as_array().map_or(0, Vec::len);
    ensure!(
        probed >= 64 && report["problems"] == Value::Array(Vec::new()),
        "{probed}: {}",
        report["problems"]
    );
    ensure!(row(&report, &lseek)?["errors"]["EBADF"] == 3);
    ["vfs_fsync_range", "tcp_sendmsg", "try_to_free_pages"]
        .iter()
        .try_for_each(|name| row(&report, name).map(drop))?;
    funclat(&[&all], &["exit 0"])?.output()?.exits(1)?.complains_of("the limit is 128")
}

fn the_text_has_percentiles_errors_and_a_histogram() -> Result<()> {
    let command = Stallscope::command(&["funclat", "--lbr", "do_sys_openat2", "vfs_rename"]);
    let command = command.args(&["--maxactive=vfs_renam=9"]);
    let output = command.around(&["calls open /no/such 5", "exit 3"])?.output()?;
    ensure!(output.stderr.contains("vfs_renam=9 is for no function"), "{}", output.stderr);
    for part in [
        "do_sys_openat2 (fexit): ",
        ", p99 ",
        " ENOENT",
        "missed by the kernel: 0",
        "####",
        "from vfs_rename",
        "and failed with ENOENT",
        "branches: none",
        "sys_openat\n",
    ] {
        ensure!(output.exits(3)?.stdout.contains(part), "no {part:?} in\n{}", output.stdout);
    }
    Ok(())
}

fn an_untraceable_function_gets_its_reason() -> Result<()> {
    let entry = if cfg!(target_arch = "aarch64") { "do_mem_abort" } else { "do_syscall_64" };
    let output = funclat(&[entry], &["exit 0"])?.output()?;
    output.exits(1)?.complains_of(&format!("{entry}: the kernel marks it as not to be traced"))
}

fn without_kprobes_kretprobe_names_the_kernel_option() -> Result<()> {
    let output = funclat(&["--mechanism=kretprobe", "do_nanosleep"], &["exit 0"])?.output()?;
    output.exits(1)?.complains_of("CONFIG_KPROBES")
}

fn the_list_shows_what_can_be_probed_and_why_not() -> Result<()> {
    let list = ["funclat", "--list", "--json", "vfs_fs*", "bpf_map_put", "vfs_raed"];
    let listed = Stallscope::command(&list).output()?.exits(0)?.json()?;
    let report = serde_json::json!({ "functions": listed });
    ensure!(row(&report, "vfs_fsync_range")?["mechanism"].is_string());
    for (name, reason) in
        [("bpf_map_put", "can hang the machine"), ("vfs_raed", "nearest names are vfs_read")]
    {
        let row = row(&report, name)?;
        ensure!(
            row["mechanism"].is_null() && row["problem"].to_string().contains(reason),
            "{row:#}"
        );
    }
    Ok(())
}

fn mistakes_are_refused_with_what_is_allowed() -> Result<()> {
    for (args, allowed) in [
        (&["vfs read"][..], "%reclaim"),
        (&["vfs_read", "--maxactive=5000"], "4096"),
        (&["vfs_read", "--mechanism=ftrace"], "kretprobe"),
    ] {
        Stallscope::command(&["funclat"]).args(args).output()?.exits(2)?.complains_of(allowed)?;
    }
    Ok(())
}
