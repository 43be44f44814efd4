//! What is checked on each cluster. The chart is installed once for each stage.

mod commands;
mod names;
mod privileges;
mod release;

use std::fs;

use anyhow::{Result, ensure};

use self::release::Release;
use super::Driver;
use super::client::{Client, eventually, report};

type Check = (&'static str, fn(&Release) -> Result<()>);

macro_rules! checks {
    ($($check:path),* $(,)?) => { &[$((stringify!($check), $check)),*] };
}

struct Stage {
    /// For `helm --set`.
    values: &'static [&'static str],
    checks: &'static [Check],
}

const STAGES: &[Stage] = &[
    Stage {
        // The API server validates the optional objects too.
        values: &[
            "networkPolicy.enabled=true",
            "dashboards.enabled=true",
            "prometheusRule.enabled=true",
        ],
        checks: checks![
            names::the_victim_waits_behind_the_hog,
            names::series_have_the_node_and_not_the_agents_pod,
            privileges::the_default_collectors_run,
            privileges::the_pod_is_confined,
            privileges::the_token_can_only_list_and_watch_pods,
            privileges::stacks_are_served_only_through_port_forward,
            commands::explain_recalls_a_pod,
            commands::explain_measures_a_pod,
            commands::trace_follows_a_pod,
            commands::the_manuals_debug_command_names_the_hog,
            names::a_restarted_container_keeps_its_series,
            names::no_pod_was_ever_named_by_its_cgroup,
            names::pods_have_names_while_the_api_is_away,
        ],
    },
    Stage {
        values: &[
            "kubernetesApi.enabled=false",
            "config.collectors.syscalls.enabled=true",
            "config.collectors.funclat.functions={do_nanosleep}",
            "config.collectors.funclat.mechanism=fexit",
            "config.collectors.lbr.enabled=true",
        ],
        checks: checks![
            names::pods_have_names_without_the_api,
            names::a_hog_in_another_namespace_is_named,
            privileges::system_calls_and_functions_are_timed,
            privileges::a_collector_that_cannot_run_leaves_the_pod_ready,
            names::no_pod_was_ever_named_by_its_cgroup,
        ],
    },
    Stage {
        values: &[
            "config.kubernetes.exclude_namespaces={priv*}",
            "config.collectors.funclat.functions={do_nanosleep}",
            "config.collectors.funclat.mechanism=kretprobe",
            "userSymbols=true",
            // Debian's kernels have perf_event_paranoid at 3.
            "extraCapabilities={SYS_ADMIN}",
        ],
        checks: checks![
            names::an_excluded_namespace_is_neither_measured_nor_named,
            privileges::kretprobes_get_their_pool,
            privileges::user_frames_have_names,
        ],
    },
];

pub fn run(client: &Client, driver: Driver) -> Result<()> {
    client.apply(include_str!("setup.yaml"))?;
    eventually("the first pods", || client.kubectl("wait --for=condition=Ready pods --all"))?;
    let mut failures = 0;
    for (index, stage) in STAGES.iter().enumerate() {
        eprintln!("helm upgrade --install, with {}", stage.values.join(" "));
        let release = Release::install(client, driver, stage.values).inspect_err(|_| {
            keep_evidence(client, index);
        })?;
        for (name, check) in stage.checks {
            failures += usize::from(!report(name, || check(&release)));
        }
        keep_evidence(client, index);
    }
    ensure!(failures == 0, "{failures} checks failed; see {}", client.logs.display());
    Ok(())
}

fn keep_evidence(client: &Client, stage: usize) {
    let asked =
        ["logs --namespace=stallscope daemonset/stallscope", "describe pods --all-namespaces"];
    let answers =
        asked.map(|words| client.kubectl(words).unwrap_or_else(|error| format!("{error:#}")));
    let _ = fs::write(client.logs.join(format!("stage-{}.log", stage + 1)), answers.join("\n"));
}
