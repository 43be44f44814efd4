//! `doctor`'s findings, against what each kernel is known to have.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::harness::{Recording, Test, case};
use crate::support::agent::Stallscope;
use crate::support::cgroup;
use crate::support::machine::{self, CAP_BPF, CAP_PERFMON};
use crate::support::sys::Confinement;

pub fn tests() -> Vec<Test> {
    let oldest = machine::is_oldest_guest();
    vec![
        case!(describes_the_host),
        case!(finds_offcpu_able_to_run),
        case!(opens_with_its_verdict_and_has_details_on_request).host_only(),
        case!(finds_newer_features_absent_on_5_10).only_if(oldest),
        case!(finds_newer_features_present_on_later_kernels).guest_only().only_if(!oldest),
        case!(without_privileges_reports_what_it_can_and_the_remedy).without_root().needs(btf),
        case!(require_fails_when_the_collector_cannot_run).without_root().needs(btf),
    ]
}

fn btf() -> Result<()> {
    ensure!(machine::has_btf(), "needs a kernel with BTF");
    Ok(())
}

static AS_ROOT: Recording<Value> = Recording::of(|| {
    let doctor = Stallscope::command(&["doctor", "--json", "--require", "offcpu"]);
    doctor.output()?.exits(0)?.json()
});

fn expect(report: &Value, pointer: &str, expected: &Value) -> Result<()> {
    let found = report.pointer(pointer);
    ensure!(found == Some(expected), "{pointer} is {found:?}, not {expected}");
    Ok(())
}

fn offcpu(report: &Value) -> Result<&Value> {
    let mut collectors = report["collectors"].as_array().into_iter().flatten();
    let found = collectors.find(|collector| collector["name"] == "offcpu");
    found.with_context(|| format!("no offcpu collector in {report:#}"))
}

fn describes_the_host() -> Result<()> {
    let report = AS_ROOT.get()?;
    let release = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    expect(report, "/kernel/release", &json!(release.trim()))?;
    expect(report, "/kernel/btf", &json!(true))?;
    expect(report, "/host/cgroups", &json!(cgroup::mode()))?;
    for (name, number) in [("CAP_BPF", CAP_BPF), ("CAP_PERFMON", CAP_PERFMON)] {
        let held = machine::has_capability(number)?;
        expect(report, &format!("/host/capabilities/{name}"), &json!(held))?;
    }
    for key in ["lockdown", "tracefs", "pmu"] {
        ensure!(report["host"].get(key).is_some(), "nothing on {key} in {report:#}");
    }
    Ok(())
}

fn finds_offcpu_able_to_run() -> Result<()> {
    let collector = offcpu(AS_ROOT.get()?)?;
    ensure!(matches!(collector["state"].as_str(), Some("running" | "degraded")), "{collector:#}");
    Ok(())
}

fn opens_with_its_verdict_and_has_details_on_request() -> Result<()> {
    for (words, has_details) in [(&["doctor"][..], false), (&["doctor", "--verbose"], true)] {
        let report = Stallscope::command(words).output()?.exits(0)?.stdout.clone();
        ensure!(report.starts_with("stallscope will work here"), "{report}");
        ensure!(report.contains("Tracepoints") == has_details, "{report}");
    }
    Ok(())
}

fn finds_newer_features_absent_on_5_10() -> Result<()> {
    let report = AS_ROOT.get()?;
    expect(report, "/kernel/sched_switch", &json!("preempt, prev, next"))?;
    // It follows a `thread_info` of 16 bytes.
    expect(report, "/kernel/fields/task_struct.state", &json!(16))?;
    expect(report, "/kernel/fields/cfs_rq.throttled_clock_self", &Value::Null)?;
    expect(report, "/kernel/helpers/bpf_task_pt_regs", &json!(false))?;
    expect(report, "/kernel/maps/ringbuf", &json!(true))
}

fn finds_newer_features_present_on_later_kernels() -> Result<()> {
    let report = AS_ROOT.get()?;
    expect(report, "/kernel/sched_switch", &json!("preempt, prev, next, prev_state"))?;
    // It follows `thread_info`, which is 24 bytes in all of them.
    expect(report, "/kernel/fields/task_struct.__state", &json!(24))?;
    expect(report, "/kernel/helpers/bpf_task_pt_regs", &json!(true))?;
    expect(report, "/kernel/maps/ringbuf", &json!(true))
}

fn without_privileges_reports_what_it_can_and_the_remedy() -> Result<()> {
    let doctor = Stallscope::command(&["doctor", "--json"]).confined(Confinement::UNPRIVILEGED);
    let report = &doctor.output()?.exits(0)?.json()?;
    expect(report, "/kernel/btf", &json!(true))?;
    ensure!(report["kernel"]["sched_switch"].is_string(), "BTF went unread: {report:#}");
    expect(report, "/host/capabilities/CAP_BPF", &json!(false))?;
    // Unknown, which is not the same as absent.
    expect(report, "/kernel/helpers/bpf_task_pt_regs", &Value::Null)?;
    expect(report, "/kernel/maps/ringbuf", &Value::Null)?;

    let collector = offcpu(report)?;
    expect(collector, "/state", &json!("unsupported"))?;
    let text = |key: &str| collector[key].as_str().unwrap_or_default();
    ensure!(text("cause").contains("CAP_BPF") && !text("remedy").is_empty(), "{collector:#}");
    Ok(())
}

fn require_fails_when_the_collector_cannot_run() -> Result<()> {
    let doctor = Stallscope::command(&["doctor", "--require", "offcpu"]);
    let output = doctor.confined(Confinement::UNPRIVILEGED).output()?;
    let report = &output.exits(1)?.stdout;
    ensure!(report.starts_with("stallscope will not work here"), "{report}");
    for word in ["offcpu", "unsupported", "CAP_BPF"] {
        ensure!(report.contains(word), "no {word:?} in the report:\n{report}");
    }
    Ok(())
}
