//! The daemon, sampling two cgroups on a timer.

use std::collections::BTreeSet;
use std::fs;
use std::io::Read;
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use flate2::read::GzDecoder;
use nix::sys::signal::{Signal, kill};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::{daemon, rows, samples, text};
use crate::harness::{Recording, Test, case};
use crate::support::agent::Agent;
use crate::support::cgroup::Tree;
use crate::support::clock::{now, sleep, wait_until};
use crate::support::machine::{self, Setting};
use crate::support::process::Logged;
use crate::support::profile::has_no_kernel_address;
use crate::support::scrape::Scrape;
use crate::support::sys::Confinement;
use crate::support::{branchy, workload::Workload};

const SAMPLES: &str = "stallscope_lbr_samples_total";
const FREQUENCY: f64 = 500.0;
/// The most that the smallest ring holds.
const RING_SAMPLES: f64 = 4096.0 / 32.0;

pub fn tests() -> Vec<Test> {
    [
        case!(samples_belong_to_their_cgroups_and_none_to_another),
        case!(places_have_the_names_of_user_and_kernel_functions),
        case!(no_output_holds_a_kernel_address),
        case!(records_survive_the_rings_wrap_and_those_lost_are_counted),
        case!(a_cpu_is_sampled_again_after_it_was_offline).guest_only(),
        case!(the_routes_narrow_bound_and_refuse).host_only(),
        case!(go_tool_pprof_finds_the_reports_function).host_only().needs(machine::go),
    ]
    .map(|test| test.needs(machine::two_cpus).thorough())
    .into()
}

struct Seen {
    /// The cgroups of a workload in user code, and of one in the kernel that came after the agent.
    user: String,
    kernel: String,
    report: Value,
    narrowed: Value,
    refusals: Vec<(u16, String)>,
    pprof: Vec<u8>,
    page: String,
    before_pause: Scrape,
    after_pause: Scrape,
    /// From before the first of those scrapes until after the second.
    seconds: f64,
    /// In a guest: once the first workload has new samples from a CPU that was offline.
    after_hotplug: Option<Result<Scrape>>,
}

fn counted(scrape: &Scrape, cgroup: &str) -> f64 {
    scrape.value(SAMPLES, &[("cgroup", cgroup)]).unwrap_or(0.0)
}

fn dropped(scrape: &Scrape, reason: &str) -> Option<f64> {
    scrape.value("stallscope_dropped_total", &[("component", "lbr"), ("reason", reason)])
}

fn paused<T>(agent: &Agent, meanwhile: impl FnOnce() -> Result<T>) -> Result<T> {
    kill(agent.process.pid(), Signal::SIGSTOP)?;
    let outcome = meanwhile();
    kill(agent.process.pid(), Signal::SIGCONT)?;
    outcome
}

static SEEN: Recording<Seen> = Recording::of(|| {
    let tree = Tree::new()?;
    let (user, outside) = (tree.child("user")?, tree.child("outside")?);
    let (mut tosser, kernel) = (Workload::asleep(&user, 1)?, tree.path() + "/kernel");
    let agent = daemon(&user)
        .args(&["--cgroup", &kernel])
        .set("collectors.lbr.event", "cpu-clock")
        .set("collectors.lbr.frequency", &FREQUENCY.to_string())
        .set("collectors.lbr.ring_kib", "4")
        .start_in_any_state()?;
    let state = agent.scrape()?.collector_state("lbr")?.to_owned();
    ensure!(state == "degraded", "lbr is {state}; {}", agent.process.log_for_report());

    let (late, user) = (tree.child("kernel")?, user.path());
    let mut reader = Workload::asleep(&late, 1)?;
    reader.order("open /dev/zero plain")?;
    reader.keep_on("file read")?;
    tosser.pin()?;
    tosser.keep_on("branchy")?;
    let outsider = Workload::spinning(&outside)?;
    agent.scrape_until("samples that have gone round the ring", |scrape| {
        counted(scrape, &user) > 2.0 * RING_SAMPLES && counted(scrape, &kernel) > 50.0
    })?;
    drop((reader, outsider));

    let json = |query: &str| -> Result<Value> {
        Ok(serde_json::from_str(agent.debug(&format!("/debug/lbr?format=json&{query}"))?.text()?)?)
    };
    let (report, narrowed) = (json("top=1000")?, json(&format!("top=1&cgroup={kernel}"))?);
    let refuse = |query: &str| {
        let response = agent.debug(&format!("/debug/lbr?{query}"))?;
        Ok((response.status, String::from_utf8(response.body)?))
    };
    let refusals = ["top=1001", "format=svg", &format!("cgroup={}", outside.path())].map(refuse);
    let (pprof, page) = (agent.debug("/debug/pprof/lbr")?.body, agent.debug("/debug/lbr")?);

    let (start, before_pause) = (now(), agent.scrape()?);
    paused(&agent, || {
        let enough = tosser.schedstat()?.running + 4.0 * RING_SAMPLES / FREQUENCY;
        wait_until("the ring to overflow", || Ok(tosser.schedstat()?.running > enough))
    })?;
    let after_pause = agent.scrape_until("a count of lost samples", |scrape| {
        dropped(scrape, "ring_full") > dropped(&before_pause, "ring_full")
    })?;
    let seconds = now() - start;

    let hotplug = || {
        // The agent never sees the CPU listed as offline.
        let online = format!("/sys/devices/system/cpu/cpu{}/online", machine::busy_cpu()?);
        paused(&agent, || Setting::new(&online, "0").map(drop))?;
        tosser.pin()?;
        sleep(0.1);
        let before = counted(&agent.scrape()?, &user);
        agent.scrape_until("samples from that CPU", |scrape| {
            counted(scrape, &user) > before + RING_SAMPLES
        })
    };
    Ok(Seen {
        after_hotplug: machine::lab_series().map(|_| hotplug()),
        refusals: refusals.into_iter().collect::<Result<_>>()?,
        page: page.text()?.into(),
        user,
        kernel,
        report,
        narrowed,
        pprof,
        before_pause,
        after_pause,
        seconds,
    })
});

fn samples_belong_to_their_cgroups_and_none_to_another() -> Result<()> {
    let Seen { user, kernel, report, after_pause, .. } = SEEN.get()?;
    let expected = BTreeSet::from([user.as_str(), kernel]);
    ensure!(after_pause.cgroups() == expected, "{}", after_pause.text);
    for table in ["workloads", "places"] {
        let named: BTreeSet<_> = rows(report, table).map(|row| text(row, "workload")).collect();
        ensure!(named == expected, "{report:#}");
    }
    // A timer's samples have no branches, and what isn't measured has no series.
    ensure!(!after_pause.text.contains("stallscope_lbr_branches_total"), "{}", after_pause.text);
    Ok(())
}

fn places_have_the_names_of_user_and_kernel_functions() -> Result<()> {
    let Seen { user, kernel, report, .. } = SEEN.get()?;
    let share = |cgroup: &str, is_expected: &dyn Fn(&str) -> bool| {
        let own = || rows(report, "places").filter(|row| row["workload"] == cgroup);
        samples(own().filter(|row| is_expected(text(row, "at")))) as f64 / samples(own()) as f64
    };
    // What reading /dev/zero runs, on one kernel or another.
    let words = ["read_zero", "clear_user", "rep_stos", "vfs_read", "do_syscall_64", "_user_mode"];
    let reads_zeros = |at: &str| words.iter().any(|word| at.contains(word));
    ensure!(share(user, &|at| at.starts_with(branchy::FUNCTION)) > 0.2, "{report:#}");
    ensure!(share(kernel, &reads_zeros) > 0.05, "{report:#}");
    ensure!(share(kernel, &|at| at.starts_with(branchy::FUNCTION)) == 0.0, "{report:#}");
    Ok(())
}

fn no_output_holds_a_kernel_address() -> Result<()> {
    let (seen, mut pprof) = (SEEN.get()?, Vec::new());
    GzDecoder::new(&*seen.pprof).read_to_end(&mut pprof)?;
    has_no_kernel_address("the profile", &pprof)?;
    has_no_kernel_address("the report", seen.page.as_bytes())?;
    has_no_kernel_address("the JSON", seen.report.to_string().as_bytes())
}

fn records_survive_the_rings_wrap_and_those_lost_are_counted() -> Result<()> {
    let Seen { user, before_pause, after_pause, seconds, .. } = SEEN.get()?;
    ensure!(dropped(after_pause, "malformed") == Some(0.0), "{}", after_pause.text);
    let lost = dropped(after_pause, "ring_full").unwrap_or(0.0)
        - dropped(before_pause, "ring_full").unwrap_or(0.0);
    let kept = counted(after_pause, user) - counted(before_pause, user);
    // Where the whole node is sampled, the other CPU's samples get lost too.
    let most = 2.0 * (seconds + 1.0) * FREQUENCY;
    ensure!(
        lost > 1.0 && kept > 50.0 && lost + kept < most,
        "{lost} lost and {kept} kept in {seconds} s"
    );
    Ok(())
}

fn a_cpu_is_sampled_again_after_it_was_offline() -> Result<()> {
    let outcome = SEEN.get()?.after_hotplug.as_ref().context("no CPU was taken offline")?;
    let scrape = outcome.as_ref().map_err(|error| anyhow!("{error:#}"))?;
    ensure!(dropped(scrape, "malformed") == Some(0.0), "{}", scrape.text);
    Ok(())
}

fn the_routes_narrow_bound_and_refuse() -> Result<()> {
    let Seen { kernel, narrowed, refusals, .. } = SEEN.get()?;
    for table in ["workloads", "places"] {
        let named: Vec<_> = rows(narrowed, table).map(|row| text(row, "workload")).collect();
        ensure!(named == [kernel], "{narrowed:#}");
    }
    for ((status, body), part) in
        refusals.iter().zip(["1 to 1000", "text, json, pprof", "outside the agent's scope"])
    {
        ensure!(*status == 400 && body.contains(part), "{status}: {body}");
    }
    Ok(())
}

fn go_tool_pprof_finds_the_reports_function() -> Result<()> {
    let (seen, file) = (SEEN.get()?, NamedTempFile::new()?);
    fs::write(&file, &seen.pprof)?;
    let mut pprof = Command::new("go");
    pprof.args(["tool", "pprof", "-top", "-nodecount=1", "-sample_index=samples"]);
    pprof.arg(format!("-tagfocus=cgroup={}", seen.user)).arg(file.path());
    let output = Logged::spawn(&mut pprof, Confinement::None)?.finish()?;
    let top = &output.exits(0)?.stdout;
    ensure!(top.trim_end().ends_with("branchy::toss_coins"), "{top}");
    Ok(())
}
