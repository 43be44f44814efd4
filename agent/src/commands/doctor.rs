//! `stallscope doctor`: the capability layer's findings, and a trial start of each collector.

use std::process::{self, ExitCode};

use clap::{Args, builder::PossibleValuesParser};
use serde_json::{Map, Value, json};
use stallscope_analysis::text;
use stallscope_collectors::{
    Registry, offcpu,
    platform::{
        Services, State,
        capability::{Capabilities, Privilege, btf::Type, describe_switch_order},
        workload::{Scope, hidden_threads},
    },
};

use crate::{config::Config, terminal};

struct Verdict {
    name: &'static str,
    is_enabled: bool,
    state: State,
}

impl Verdict {
    fn line(&self) -> String {
        let state = match &self.state {
            State::Running => "works".into(),
            other => other.to_string().replace('\n', "\n  "),
        };
        format!(
            "  {}{}: {state}\n",
            self.name,
            if self.is_enabled { "" } else { " (switched off)" }
        )
    }
}

/// Diagnoses need only `offcpu`.
fn headline(verdicts: &[Verdict]) -> String {
    let enabled = || verdicts.iter().filter(|verdict| verdict.is_enabled);
    let limited = enabled().filter(|verdict| verdict.state != State::Running);
    let limited: Vec<_> =
        limited.map(|verdict| format!("{} is {}", verdict.name, verdict.state.name())).collect();
    let main = enabled().find(|verdict| verdict.name == offcpu::NAME);
    match main.map(|main| main.state.is_measuring()) {
        Some(false) => {
            "stallscope will not work here: offcpu, which measures workloads, can't run.".into()
        }
        None if !enabled().any(|verdict| verdict.state.is_measuring()) => {
            "stallscope will not work here: no collector that is switched on can run.".into()
        }
        _ if limited.is_empty() => "stallscope will work here.".into(),
        _ => format!("stallscope will work here, though {}.", text::list(&limited, limited.len())),
    }
}

#[derive(Args)]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Also show the collectors that are switched off, and all that was found out about the kernel and the host
    #[arg(short, long, visible_alias = "details")]
    verbose: bool,
    /// Exit with 1 unless this collector can run; can be repeated
    #[arg(long, value_name = "COLLECTOR", value_parser = PossibleValuesParser::new(Registry::NAMES))]
    require: Vec<String>,
}

pub fn run(arguments: &Arguments, config: &Config) -> anyhow::Result<ExitCode> {
    // A trial looks at nobody but the doctor itself.
    let services = Services::new(
        config.host.clone(),
        Scope::Process { pid: process::id(), name: "doctor".into() },
    );
    let hidden_threads = hidden_threads(&config.host, &Scope::of(config.scope.cgroups.clone()));
    let verdicts: Vec<Verdict> = config
        .collectors
        .all()
        .iter()
        .map(|collector| Verdict {
            name: collector.name(),
            is_enabled: collector.is_enabled(),
            state: collector.start_if_supported(&services).map_or_else(
                |state| state,
                |session| {
                    let hidden_threads = hidden_threads.clone().filter(|_| collector.needs().bpf);
                    State::with(hidden_threads.into_iter().chain(session.limitation()))
                },
            ),
        })
        .collect();
    let findings = findings(&services.capabilities, &verdicts);
    if arguments.json {
        terminal::print_json(&findings)?;
    } else {
        let is_shown = |verdict: &&Verdict| {
            arguments.verbose
                || verdict.is_enabled
                || arguments.require.iter().any(|name| name == verdict.name)
        };
        let collectors: String = verdicts.iter().filter(is_shown).map(Verdict::line).collect();
        let details = match arguments.verbose {
            true => details(&findings),
            false => "\n--verbose shows the other collectors, and what was found out about this kernel.\n".into(),
        };
        terminal::print(format!("{}\n\nCollectors\n{collectors}{details}", headline(&verdicts)))?;
    }
    let unmet = verdicts.iter().find(|verdict| {
        arguments.require.iter().any(|name| name == verdict.name) && !verdict.state.is_measuring()
    });
    match unmet {
        Some(Verdict { name, state, .. }) => anyhow::bail!("{name} is required, but is {state}"),
        None => Ok(ExitCode::SUCCESS),
    }
}

fn object<K: ToString, V: Into<Value>>(
    entries: impl IntoIterator<Item = (K, V)>,
) -> Map<String, Value> {
    entries.into_iter().map(|(key, value)| (key.to_string(), value.into())).collect()
}

fn prototype(arguments: &[Type]) -> String {
    let name = |argument: &Type| match argument {
        Type::Integer { bytes } => format!("int{}", u64::from(*bytes) * 8),
        Type::Pointer { to } if !to.is_empty() => format!("{to} *"),
        Type::Pointer { .. } => "pointer".into(),
        Type::Aggregate | Type::Other => "other".into(),
    };
    arguments.iter().map(name).collect::<Vec<_>>().join(", ")
}

fn findings(found: &Capabilities, verdicts: &[Verdict]) -> Value {
    let host = &found.environment;
    let types = found.types().ok();
    let trials = found.trials();
    let collectors = verdicts.iter().map(|Verdict { name, is_enabled, state }| {
        let (cause, remedy) = state.problem().map(|problem| (&problem.cause, &problem.remedy)).unzip();
        json!({ "name": name, "enabled": is_enabled, "state": state.name(), "cause": cause, "remedy": remedy })
    });
    let tracepoints = types.iter().flat_map(|types| &types.tracepoints);
    let snapshots = found.branch_snapshots().err();
    json!({
        "kernel": {
            "release": host.release,
            "btf": types.is_some(),
            "sched_switch": types.and_then(|types| types.structure.switch_order).map(describe_switch_order),
            "tracepoints": object(tracepoints.map(|(name, arguments)| (name, arguments.as_deref().map(prototype)))),
            "functions": object(types.iter().flat_map(|types| types.functions.clone())),
            "helpers": object(trials.helpers.clone()),
            "maps": object(trials.maps.clone()),
            "fields": object(types.iter().flat_map(|types| &types.structure.fields).map(|field| (&field.name, field.offset))),
        },
        "host": {
            "cgroups": host.cgroups,
            "lockdown": host.lockdown,
            "tracefs": host.tracefs.as_ref().map(|path| path.to_string_lossy()),
            "kprobes": host.has_kprobes,
            "pmu": host.pmus,
            "branch_snapshots": { "available": snapshots.is_none(), "problem": snapshots },
            "perf_event_paranoid": host.perf_event_paranoid,
            "first_pid_namespace": host.pid_namespace.is_none(),
            "capabilities": object(Privilege::ALL.map(|privilege| (privilege, found.privileges.holds(privilege)))),
        },
        "collectors": collectors.collect::<Vec<_>>(),
    })
}

/// A finding in words. `absent` stands for one that has no value.
fn show(value: &Value, absent: &str) -> String {
    match value {
        Value::Null => absent.into(),
        Value::Bool(holds) => if *holds { "yes" } else { "no" }.into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn details(findings: &Value) -> String {
    let kernel = &findings["kernel"];
    let host = &findings["host"];
    let row = |name: &str, value: String| vec![name.to_owned(), value];
    let rows = |key: &str, absent: &str| -> Vec<_> {
        kernel[key]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, value)| row(name, show(value, absent)))
            .collect()
    };
    let pmus = host["pmu"].as_array().into_iter().flatten();
    let pmus: Vec<_> = pmus
        .map(|pmu| {
            let hardware = pmu["branch_hardware"].as_str();
            let records = hardware.map(|name| format!("{name}, {} deep", pmu["branch_depth"]));
            format!(
                "{} (branch records: {})",
                show(&pmu["name"], ""),
                records.as_deref().unwrap_or("none")
            )
        })
        .collect();
    let privileges = Privilege::ALL.map(Privilege::describe).map(|(name, purpose)| {
        vec![name.into(), show(&host["capabilities"][name], ""), format!("for {purpose}")]
    });
    let snapshots = host["branch_snapshots"]["problem"]["cause"].as_str();
    let untried = "not tried, for lack of privileges";
    let sections = [
        (
            "Field offsets (bit fields in bits)",
            rows("fields", "absent").chunks(2).map(<[_]>::concat).collect(),
        ),
        ("Tracepoints", rows("tracepoints", "absent")),
        ("Functions in BTF", rows("functions", "")),
        ("Helpers", rows("helpers", untried)),
        ("Map types", rows("maps", untried)),
        ("Capabilities", privileges.into()),
        (
            "Host",
            vec![
                row("kernel", show(&kernel["release"], "unknown")),
                row("BTF", show(&kernel["btf"], "")),
                row("sched_switch", show(&kernel["sched_switch"], "unknown")),
                row("cgroups", show(&host["cgroups"], "unknown")),
                row("lockdown", show(&host["lockdown"], "")),
                row("tracefs", show(&host["tracefs"], "not mounted")),
                row("kprobes", show(&host["kprobes"], "")),
                row("CPU PMU", if pmus.is_empty() { "none".into() } else { pmus.join(", ") }),
                row(
                    "branch snapshots",
                    snapshots.map_or("yes".into(), |cause| format!("no: {cause}")),
                ),
                row("perf_event_paranoid", show(&host["perf_event_paranoid"], "unknown")),
                row("sees all processes", show(&host["first_pid_namespace"], "")),
            ],
        ),
    ];
    let sections = sections.iter().rev().filter(|(_, rows): &&(_, Vec<_>)| !rows.is_empty());
    sections.map(|(title, rows)| format!("\n{title}\n{}", text::table(2, "llll", rows))).collect()
}
