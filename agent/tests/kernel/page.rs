//! The page on the debug address. What it shows is checked in a browser, by `tests/browser/`.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Test, case};
use crate::support::agent::{Agent, Stallscope};
use crate::support::cgroup::Tree;
use crate::support::clock::{wait_for, wait_until};
use crate::support::pods::Node;
use crate::support::process::{Logged, Process};
use crate::support::programs::launch_as;
use crate::support::sites::MARKUP;
use crate::support::sys::Confinement;
use crate::support::workload::Workload;
use crate::support::{client, fault, machine};

const ANSWER: &str = "/page/answer";
const RECORDINGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/recordings");
const SUITE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/browser/page.test.js");

pub fn tests() -> Vec<Test> {
    let tests = [
        case!(a_browser_shows_an_incident)
            .needs(browser)
            .needs(machine::two_cpus)
            .needs(machine::cpu_controller)
            .needs(|| fault::open().map(drop)),
        case!(slow_calls_show_without_an_exporter_and_without_their_arguments),
        case!(pods_go_by_their_names_and_an_excluded_one_is_nowhere)
            .needs(|| fault::open().map(drop)),
        case!(pages_and_profiles_do_not_take_each_others_turns),
        case!(a_bad_request_is_told_why),
        case!(a_recording_is_shown_to_its_user_alone),
    ];
    tests.map(Test::host_only).into()
}

/// sudo resets `PATH`, so `scripts/test` says where the programs are.
fn program(variable: &str, usual: &str) -> String {
    env::var(variable).ok().filter(|path| !path.is_empty()).unwrap_or(usual.into())
}

fn node() -> Command {
    let mut node = Command::new(program("STALLSCOPE_NODE", "node"));
    node.current_dir(env!("CARGO_MANIFEST_DIR"));
    node
}

fn chromium() -> Result<String> {
    let name = program("STALLSCOPE_CHROMIUM", "chromium");
    let folders = env::var_os("PATH").unwrap_or_default();
    let mut paths = env::split_paths(&folders).map(|folder| folder.join(&name));
    Ok(paths.find(|path| path.is_file()).context("needs chromium")?.display().to_string())
}

fn browser() -> Result<()> {
    chromium()?;
    let found = node().args(["-e", "require.resolve('playwright-core')"]).output();
    ensure!(found.context("needs node")?.status.success(), "needs `npm ci`");
    Ok(())
}

fn answer(agent: &Agent, query: &str) -> Result<Value> {
    Ok(serde_json::from_str(agent.debug(&format!("{ANSWER}?{query}"))?.text()?)?)
}

/// `explain --open`, with no browser to start.
fn show(incident: &str) -> Result<(Logged, u16)> {
    let file = format!("{RECORDINGS}/incidents/{incident}.stallscope");
    let explain = Stallscope::command(&["explain", "--open", "--from", &file]);
    let mut viewer = explain.variable("PATH", "/nowhere").variable("SUDO_UID", "0").spawn()?;
    let port = viewer.wait_for_address("the recording at ")?.port();
    Ok((viewer, port))
}

/// Its history begins with the files of an earlier release.
fn agent_with_a_past(tree: &Tree, directory: &Path) -> Result<Agent> {
    let start =
        || Stallscope::daemon(tree).set("history.directory", &directory.to_string_lossy()).start();
    // An agent shows only files whose names have the hash of its own scope.
    start()?.process.terminate()?.exits(0)?;
    let own = fs::read_dir(directory)?.next().context("nothing was stored")??.file_name();
    let own = own.to_string_lossy();
    let hash = own.split(['-', '.']).nth(4).context("no hash")?;
    fs::remove_file(directory.join(&*own))?;
    for file in fs::read_dir(format!("{RECORDINGS}/history-1"))? {
        let file = file?;
        fs::copy(
            file.path(),
            directory.join(file.file_name().to_string_lossy().replace("74de2aee", hash)),
        )?;
    }
    start()
}

fn a_recording_is_shown_to_its_user_alone() -> Result<()> {
    let (viewer, port) = show("java-behind-a-monitor")?;
    let address = format!("127.0.0.1:{port}");
    client::get(address.parse()?, ANSWER)?.text()?;
    let stranger = Stallscope::command(&["explain", "--since", "1m", "--agent", &address]);
    let stranger = stranger.confined(Confinement::UNPRIVILEGED);
    stranger.output()?.complains_of("may not read this")?;
    viewer.terminate()?.exits(0).map(drop)
}

fn a_browser_shows_an_incident() -> Result<()> {
    let (tree, folder) = (Tree::controlled_by("cpu")?, TempDir::new()?);
    let [victim, hog, markup] = ["victim", "hog", MARKUP].map(|name| tree.child(name));
    let victim = victim?;
    let hog = hog?;
    let markup = markup?;
    let idle = tree.child(format!("idle-{}", "x".repeat(200)))?;
    tree.favour()?;
    victim.set_weight(10)?;
    hog.set_weight(1000)?;
    // A thread is named after the file that it was started from.
    let executable = folder.path().join(MARKUP);
    symlink(env::current_exe()?, &executable)?;
    let (mut waiter, mut stuck) =
        (Workload::start_from(&executable)?, Workload::start_from(&executable)?);
    markup.admit(waiter.pid())?;
    markup.admit(stuck.pid())?;
    let _sleeper = Workload::asleep(&idle, 1)?;

    let agent = Stallscope::daemon(&tree).set("collectors.offcpu.trace_waiting", "true").start()?;
    let unprivileged = Stallscope::daemon(&tree).confined(Confinement::UNPRIVILEGED);
    let unprivileged = unprivileged.start_in_any_state()?;
    waiter.order("wait markup")?;
    stuck.tell("fault 600")?;
    // With two threads, the victim is stalled twice as long as any other.
    let mut spinners = Vec::new();
    for cgroup in [&victim, &victim, &hog] {
        let mut spinner = Workload::asleep(cgroup, 1)?;
        spinner.pin()?;
        spinner.tell("spin 600")?;
        spinners.push(spinner);
    }

    let lock = File::create(folder.path().join("lock"))?;
    lock.lock()?;
    let lock_path = folder.path().join("lock").display().to_string();
    let locked = launch_as(
        Confinement::None,
        &tree.child("locked")?,
        Path::new("flock"),
        &[&lock_path, "true"],
    )?;
    let storing = agent_with_a_past(&tree, &folder.path().join("history"))?;
    let (_chain, chain_port) = show("nginx-go-and-postgres-at-its-limit")?;
    let (_java, java_port) = show("java-behind-a-monitor")?;

    let stage = json!({
        "lockedTid": locked.pid().as_raw(),
        "storingPort": storing.debug_address()?.port(),
        "storingPid": storing.process.pid().as_raw(),
        "chainPort": chain_port,
        "javaPort": java_port,
        "stallscope": Stallscope::binary(),
        "chromium": chromium()?,
        "port": agent.debug_address()?.port(),
        "unprivilegedPort": unprivileged.debug_address()?.port(),
        "root": tree.path(),
        "markup": MARKUP,
        "stuckTid": stuck.pid().as_raw(),
    });
    let mut suite = node();
    suite.args(["--test-reporter=spec", SUITE]).env("STAGE", stage.to_string());
    let status = Process::spawn(&mut suite, Confinement::None)?.0.wait()?;
    ensure!(status.success(), "the browser's tests failed; {}", agent.process.log_for_report());
    Ok(())
}

fn slow_calls_show_without_an_exporter_and_without_their_arguments() -> Result<()> {
    let tree = Tree::new()?;
    let mut caller = Workload::asleep(&tree.child("caller")?, 1)?;
    let agent = Stallscope::daemon(&tree)
        .set("collectors.offcpu.enabled", "false")
        .set("collectors.syscalls.enabled", "true")
        .set("collectors.syscalls.trace_failed", "true")
        .start_in_any_state()?;
    caller.order("calls open /no/such/secret 1")?;
    let answer = wait_for("the failed call", || {
        let answer = answer(&agent, "")?;
        let is_ours = |event: &Value| {
            event["name"] == "openat"
                && event["failure"] == "ENOENT"
                && event["tid"] == caller.pid().as_raw()
        };
        Ok(answer["events"].as_array().context("no events")?.iter().any(is_ours).then_some(answer))
    })?;
    ensure!(!answer.to_string().contains("secret"), "{answer}");
    Ok(())
}

fn pods_go_by_their_names_and_an_excluded_one_is_nowhere() -> Result<()> {
    let tree = Tree::new()?;
    let node = Node::new(&tree)?;
    let (open, closed) = (node.pod("shop", "api-0")?, node.pod("bank", "vault-0")?);
    let mut shown = Workload::asleep(&open.container("app")?, 1)?;
    let mut hidden = Workload::asleep(&closed.container("app")?, 1)?;
    let agent = node.shown_to(Stallscope::daemon(&tree));
    let agent = agent.set("kubernetes.exclude_namespaces", "bank").start()?;
    // By the time that the second stall shows, the first would have.
    hidden.order("fault 0.2")?;
    shown.order("fault 0.2")?;
    wait_until("the stall", || {
        Ok(answer(&agent, "workload=shop/api-0/app")?["events"][0]["tid"] == shown.pid().as_raw())
    })?;
    let all = answer(&agent, "")?;
    let names = |list: &str| {
        let rows = all[list].as_array().into_iter().flatten();
        let names = rows.map(|row| row.get("workload").unwrap_or(&row["name"]));
        names.filter_map(Value::as_str).collect::<BTreeSet<_>>()
    };
    let expected = BTreeSet::from(["shop/api-0/app"]);
    ensure!(names("workloads") == expected && names("events") == expected, "{all}");
    ensure!(!all.to_string().contains("vault"), "{all}");
    Ok(())
}

fn pages_and_profiles_do_not_take_each_others_turns() -> Result<()> {
    let tree = Tree::new()?;
    let agent = Stallscope::daemon(&tree).start()?;
    let address = agent.debug_address()?;
    thread::scope(|scope| {
        let page = || (0..50).try_for_each(|_| client::get(address, ANSWER)?.text().map(drop));
        let pages: Vec<_> = (0..16).map(|_| scope.spawn(page)).collect();
        agent.debug("/debug/explain?since=5m")?.text()?;
        pages.into_iter().try_for_each(|page| page.join().expect("it doesn't panic"))
    })?;

    // These end with the agent.
    for _ in 0..4 {
        let profile = move || client::get(address, "/debug/explain?seconds=300");
        thread::spawn(move || while profile().is_ok_and(|response| response.status == 429) {});
    }
    wait_until("all four turns to be taken", || Ok(agent.debug("/debug/explain")?.status == 429))?;
    answer(&agent, "").map(drop)
}

fn a_bad_request_is_told_why() -> Result<()> {
    let tree = Tree::new()?;
    let agent = Stallscope::daemon(&tree).set("collectors.offcpu.enabled", "false");
    let agent = agent.start_in_any_state()?;
    for (path, expected, named) in [
        ("/page/answer?since=long", 400, "since:"),
        ("/page/answer?from=NaN", 400, "from:"),
        ("/page/answer?from=-1", 400, "from:"),
        ("/page/answer?from=1&since=1m", 400, "either"),
        ("/page/answer?from=1e18&to=1", 400, "before the start"),
        ("/page/answer?order=size", 400, "ratio"),
        ("/page/answer?seconds=5", 400, "unknown field"),
        ("/page/offcpu.svg", 400, "workload:"),
        ("/page/offcpu.svg?workload=/a", 503, "offcpu is disabled"),
    ] {
        let response = agent.debug(path)?;
        let (status, body) = (response.status, String::from_utf8_lossy(&response.body));
        ensure!(status == expected && body.contains(named), "{path} gives {status}: {body}");
    }
    for path in ["/", "/page/main.js", ANSWER, "/page/offcpu.svg"] {
        let request = format!("GET {path} HTTP/1.0\r\nHost: rebound.example\r\n\r\n");
        let status = client::exchange(agent.debug_address()?, request.as_bytes())?.status;
        ensure!(status == 403, "{path} under a foreign name gives {status}");
    }
    Ok(())
}
