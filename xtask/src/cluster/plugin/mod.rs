//! The kubectl plugin, on a cluster of two nodes: during an incident, and after all that had a part
//! in it has been replaced.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde_json::Value;

use super::client::{Client, eventually, report};
use crate::cargo::{Executables, Workspace};
use crate::process::{CommandExt as _, Owned};

const NAME: &str = "kubectl-stallscope";
/// Has only the rights that the chart gives.
const USER: &str = "on-call";

pub fn build(workspace: &Workspace) -> Result<PathBuf> {
    // With a test, features resolve as for `cargo test`, whose artifacts are reused.
    let targets = ["--locked", "--workspace", "--bin", NAME, "--test=plugin"];
    Ok(Executables::build(workspace.cargo("build").args(targets))?.get(NAME)?.to_owned())
}

/// Where kubectl finds it, with its completion.
pub fn install(client: &Client, binary: &Path) -> Result<()> {
    let folder = client.scratch.join("bin");
    fs::create_dir(&folder)?;
    symlink(binary, folder.join(NAME))?;
    let script = Command::new(binary).arg("completion").read()?;
    let script = client.write("bin/kubectl_complete-stallscope", script)?;
    Ok(fs::set_permissions(script, fs::Permissions::from_mode(0o755))?)
}

/// What it printed is kept in `plugin.log`.
fn ask(client: &Client, words: &str) -> Result<String> {
    let mut kubectl = client.bounded("kubectl");
    let output = kubectl.arg("stallscope").args(words.split(' ')).args(["--as", USER]).output()?;
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    let log = client.logs.join("plugin.log");
    let earlier = fs::read_to_string(&log).unwrap_or_default();
    fs::write(log, format!("{earlier}$ kubectl stallscope {words}\n{stderr}{stdout}\n"))?;
    ensure!(output.status.success(), "`{words}` failed:\n{stderr}{stdout}");
    Ok(stdout.into_owned())
}

fn ask_json(client: &Client, words: &str) -> Result<Value> {
    Ok(serde_json::from_str(&ask(client, &format!("{words} -o json"))?)?)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The diagnosis of a server on the first node, if it leads to the limit of the pod `db` on the second.
fn leads_to(answer: &Value, db: &str) -> Result<()> {
    let workloads = items(&answer["nodes"]).flat_map(|node| items(&node["report"]["workloads"]));
    let mut servers = workloads.filter(|one| one["container"] == "server");
    let first = &servers.next().context("there is no server")?["diagnoses"][0];
    let hops = [first, &first["next"]]
        .map(|hop| format!("{} {}", hop["node"], hop["kind"]).replace('"', ""));
    let is_right = hops == ["node-1 slow_peer", "node-2 cpu_quota"]
        && first["culprit"] == *format!("shop/{db}/server");
    ensure!(is_right, "the chain should end at the limit of {db}: {first:#}");
    Ok(())
}

/// Whether one of these lists of diagnoses has both api and db.
fn groups_both(groups: &Value) -> Result<()> {
    let has = |group: &Value, start| {
        items(&group["diagnoses"])
            .any(|one| one["workload"].as_str().is_some_and(|name| name.starts_with(start)))
    };
    ensure!(
        items(groups).any(|group| has(group, "shop/api-") && has(group, "shop/db-")),
        "{groups:#}"
    );
    Ok(())
}

fn wait_for(client: &Client, what: &str) -> Result<()> {
    eventually(what, || client.kubectl(&format!("rollout status --timeout=10s {what}"))).map(drop)
}

fn open_serves_the_page(client: &Client) -> Result<()> {
    let mut kubectl = client.command("kubectl");
    kubectl.args(["stallscope", "open", "shop/db", "--no-browser", "--as", USER]);
    let mut open = Owned::spawn(kubectl.stdout(Stdio::piped()))?;
    let mut url = String::new();
    BufReader::new(open.stdout.take().context("no pipe")?).read_line(&mut url)?;
    let (start, place) =
        url.split_once('#').with_context(|| format!("{url:?} names no workload"))?;
    ensure!(place.starts_with("workload=shop%2Fdb-"), "{url}");
    ensure!(client.fetch(start)?.contains("<title>"), "that isn't the page");
    ensure!(
        client.fetch(&format!("{start}debug/explain?owner=db"))?.contains("shop/db-"),
        "that isn't db's node"
    );
    Ok(())
}

fn the_role_is_needed_and_gives_no_more(client: &Client) -> Result<()> {
    let refusal =
        client.kubectl("stallscope top --as=stranger").err().context("a stranger was answered")?;
    ensure!(refusal.to_string().contains("you may not list"), "{refusal}");
    for right in [
        "create pods --subresource=exec -n stallscope",
        "create pods --subresource=portforward -n shop",
    ] {
        ensure!(
            client.kubectl(&format!("auth can-i {right} --as={USER}")).is_err(),
            "it may {right}"
        );
    }
    Ok(())
}

/// `agent` is the static binary.
pub fn check(client: &Client, agent: &Path) -> Result<()> {
    let mut helm = client.command("helm");
    helm.args([
        "install",
        "stallscope",
        "deploy/helm/stallscope",
        "--namespace=stallscope",
        "--create-namespace",
    ])
    .arg(format!("--set=plugin.subjects[0].kind=User,plugin.subjects[0].name={USER}"))
    // An emulated CPU is always over it.
    .arg("--set=config.overhead.budget_percent=0")
    .read()?;
    let agents = "--namespace=stallscope daemonset/stallscope";
    client.apply(include_str!("shop.yaml"))?;
    for what in [agents, "--namespace=shop deploy/db", "--namespace=shop deploy/api"] {
        wait_for(client, what)?;
    }
    let pod = client.get("pods --namespace=shop --selector=app=db")?["items"][0].take();
    let db = pod["metadata"]["name"].as_str().context("db has no pod")?;
    let ip = pod["status"]["podIP"].as_str().context("db has no address")?;
    client.apply(&include_str!("direct.yaml").replace("@ADDRESS@", ip))?;

    let mut failures = 0;
    let mut check =
        |name: &str, check: &dyn Fn() -> Result<()>| failures += usize::from(!report(name, check));
    check("doctor_finds_both_nodes_measured", &|| {
        let text = ask(client, "doctor")?;
        ensure!(text.starts_with("Measured: 2 of 2 nodes."), "{text}");
        Ok(())
    });
    check("a_chain_crosses_nodes_through_a_service", &|| {
        eventually("the chain", || {
            leads_to(&ask_json(client, "explain -n shop deploy/api --since 30s")?, db)
        })
    });
    let then = Timestamp::now();
    check("a_pods_own_address_is_resolved", &|| {
        eventually("the peer's name", || {
            let text = ask(client, "explain shop/direct --since 30s")?.replace('\n', " ");
            ensure!(
                text.contains(&format!("because shop/{db}/server is at the limit of")),
                "{text}"
            );
            Ok(())
        })
    });
    check("top_groups_both_nodes", &|| {
        eventually("one cause", || groups_both(&ask_json(client, "top")?["causes"]))
    });
    check("open_serves_the_page", &|| open_serves_the_page(client));
    check("the_role_is_needed_and_gives_no_more", &|| the_role_is_needed_and_gives_no_more(client));
    check("kubectl_completes_a_target", &|| {
        let offered = client.kubectl("__complete stallscope explain -n shop deploy/a")?;
        ensure!(offered.starts_with("deploy/api\n"), "{offered}");
        Ok(())
    });

    sleep(
        Duration::from_secs(60)
            .saturating_sub(Timestamp::now().duration_since(then).unsigned_abs()),
    );
    client.kubectl("delete pod direct --namespace=shop")?;
    client
        .kubectl("set resources --namespace=shop deploy/db --limits=cpu=2 --requests=cpu=200m")?;
    wait_for(client, "--namespace=shop deploy/db")?;
    for what in ["--namespace=shop deploy/api", agents] {
        client.kubectl(&format!("rollout restart {what}"))?;
        wait_for(client, what)?;
    }
    let at = format!("explain shop/api --at {}UTC", then.strftime("%T"));
    let saved = client.logs.join("incident.stallscope");
    check("the_chain_outlasts_its_pods_and_the_agents", &|| {
        ask(client, &at)?;
        leads_to(&ask_json(client, &format!("{at} --save {}", saved.display()))?, db)
    });
    check("the_agents_binary_opens_what_the_plugin_saved", &|| {
        let text = Command::new(agent).args(["explain", "--json", "--from"]).arg(&saved).read()?;
        leads_to(&serde_json::from_str(&text)?, db)
    });
    check("incidents_groups_both_nodes", &|| {
        ask(client, "incidents")?;
        groups_both(&ask_json(client, "incidents")?["incidents"])
    });
    check("the_raised_limit_is_no_longer_blamed", &|| {
        eventually("the new limit", || {
            let answer = ask_json(client, "explain shop/api --since 30s")?.to_string();
            ensure!(answer.contains("shop/api-") && !answer.contains("cpu_quota"), "{answer}");
            Ok(())
        })
    });
    ensure!(failures == 0, "{failures} checks failed; see {}", client.logs.display());
    Ok(())
}
