//! The Compose stack, as far as it can be checked without a Docker engine.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::harness::{Test, case};
use crate::prometheus::installed;
use crate::support::agent::Stallscope;
use crate::support::machine;
use crate::support::process::{Logged, Output};
use crate::support::sys::Confinement;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/docker");
const COMPOSE: &str = "compose/docker-compose";
const PROMTOOL: &str = "prometheus-3/promtool";

pub fn tests() -> Vec<Test> {
    let tests = [
        case!(is_published_on_loopback_and_not_privileged).needs(|| installed(&[COMPOSE])),
        case!(the_agent_and_prometheus_accept_what_is_mounted)
            .needs(|| installed(&[COMPOSE, PROMTOOL])),
    ];
    tests.map(|test| test.without_root().host_only()).into()
}

fn run(tool: &str, args: &[&str]) -> Result<Output> {
    let mut command = Command::new(machine::tool(tool)?);
    command.args(args).current_dir(FOLDER).env_clear();
    let output = Logged::spawn(&mut command, Confinement::None)?.finish()?;
    output.exits(0)?;
    Ok(output)
}

fn services() -> Result<Value> {
    Ok(run(COMPOSE, &["config", "--format=json"])?.json()?["services"].take())
}

fn list<'a>(service: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    service[key].as_array().into_iter().flatten()
}

/// The source and the target of each of the project's own files that a service mounts.
fn own_files(service: &Value) -> impl Iterator<Item = (&str, &str)> {
    let mounts = list(service, "volumes");
    let mounts = mounts.filter_map(|m| Some((m["source"].as_str()?, m["target"].as_str()?)));
    mounts.filter(|(source, _)| source.contains("/deploy/"))
}

fn is_published_on_loopback_and_not_privileged() -> Result<()> {
    let services = services()?;
    for (name, service) in services.as_object().context("no services")? {
        ensure!(service["privileged"] != true && service["network_mode"].is_null(), "{name}");
        ensure!(list(service, "ports").all(|port| port["host_ip"] == "127.0.0.1"), "{name}");
        let mut binds = list(service, "volumes").filter(|mount| mount["type"] == "bind");
        ensure!(binds.all(|mount| mount["read_only"] == true), "{name} can write to the host");
        // Docker would make an empty folder in its place.
        for (source, _) in own_files(service) {
            ensure!(Path::new(source).exists(), "{name} mounts {source}, which doesn't exist");
        }
    }
    let agent = &services["agent"];
    ensure!(agent["cap_drop"] == json!(["ALL"]), "{agent}");
    ensure!(agent["cap_add"] == json!(["BPF", "PERFMON", "SYSLOG"]), "{agent}");
    Ok(())
}

fn the_agent_and_prometheus_accept_what_is_mounted() -> Result<()> {
    let services = services()?;
    // Each container's files, under one root.
    let root = tempfile::tempdir()?;
    let inside = |path: &str| format!("{}{path}", root.path().display());
    for (source, target) in own_files(&services["agent"]).chain(own_files(&services["prometheus"]))
    {
        fs::create_dir_all(Path::new(&inside(target)).parent().context("no parent")?)?;
        std::os::unix::fs::symlink(source, inside(target))?;
    }

    let config = services["agent"]["environment"]["STALLSCOPE_CONFIG"].as_str();
    let config = inside(config.context("the agent has no config")?);
    Stallscope::command(&["check-config", &config]).output()?.exits(0)?;

    let mut flags = list(&services["prometheus"], "command").filter_map(Value::as_str);
    let config = flags.find_map(|flag| flag.strip_prefix("--config.file="));
    let checked = run(PROMTOOL, &["check", "config", &inside(config.context("no config.file")?)])?;
    for rules in ["alerts.yaml", "recording.yaml"] {
        ensure!(checked.stdout.contains(rules), "{rules} isn't loaded:\n{}", checked.stdout);
    }
    Ok(())
}
