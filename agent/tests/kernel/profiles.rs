//! The formats, filters and refusals of the debug address and of `explain`. No kernel version
//! bears on them.

use std::collections::BTreeSet;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::harness::{Test, case};
use crate::support::agent::{Agent, Stallscope};
use crate::support::cgroup::Tree;
use crate::support::client;
use crate::support::clock::{Bounds, sleep};
use crate::support::machine;
use crate::support::process::Logged;
use crate::support::profile::{Folded, every_output, has_no_kernel_address};
use crate::support::report::mentions;
use crate::support::sys::Confinement;
use crate::support::workload::Workload;

const ROUTE: &str = "/debug/pprof/offcpu";

pub fn tests() -> Vec<Test> {
    let tests = [
        case!(go_tool_pprof_reads_the_profile_and_its_labels).needs(machine::go),
        case!(http_gives_folded_stacks_and_a_flame_graph),
        case!(explain_gives_folded_stacks_and_a_flame_graph),
        case!(stacks_outlast_their_process),
        case!(filters_pick_cgroups_and_states_and_idle_is_left_out),
        case!(bad_parameters_are_refused_by_name),
        case!(a_foreign_host_header_is_refused),
        case!(no_output_holds_a_kernel_address),
    ];
    tests.map(Test::host_only).into()
}

/// In each workload, one thread waits and another sleeps.
struct Stage {
    workloads: Vec<Workload>,
    mutex: String,
    pipe: String,
    tree: Tree,
}

impl Stage {
    fn new() -> Result<Self> {
        let tree = Tree::new()?;
        let (mutex, pipe) = (tree.child("locks/mutex")?, tree.child("pipe")?);
        let workloads =
            vec![Workload::waiting(&mutex, "mutex")?, Workload::waiting(&pipe, "pipe")?];
        Ok(Self { workloads, mutex: mutex.path(), pipe: pipe.path(), tree })
    }

    /// With a daemon that has seen a few waits end.
    fn watched() -> Result<(Self, Agent)> {
        let stage = Self::new()?;
        let agent = Stallscope::daemon(&stage.tree).start()?;
        sleep(0.7);
        Ok((stage, agent))
    }

    fn time_at_mutex(&self, profile: &Folded) -> f64 {
        profile.seconds(|line| {
            let at = |name| line.frames.iter().position(|frame| frame.contains(name));
            let order = [at("sites::lock_mutex"), at("sites::enter_kernel"), at("futex_wait")];
            let is_whole =
                order[0].is_some() && order.is_sorted() && mentions(&line.frames, "_[k]");
            line.cgroup == self.mutex && line.state == "futex" && is_whole
        })
    }

    /// Checks a second's worth. A wait counts when it ends, so one can be missing or extra.
    fn check_folded(&self, text: &str) -> Result<()> {
        let time = self.time_at_mutex(&Folded::parse(text)?);
        Bounds::between(0.5, 1.6).check("time at the mutex", time).with_context(|| text.to_owned())
    }

    fn check_flame_graph(&self, svg: &str) -> Result<()> {
        ensure!(svg.starts_with("<?xml") && svg.trim_end().ends_with("</svg>"), "not SVG:\n{svg}");
        let titles: Vec<_> =
            svg.split("<title>").filter_map(|s| s.split_once("</title>")).collect();
        for name in [&self.mutex, &self.pipe, "futex_wait", "sites::lock_mutex"] {
            ensure!(titles.iter().any(|(title, _)| title.contains(name)), "no {name} in:\n{svg}");
        }
        Ok(())
    }
}

fn go_tool_pprof_reads_the_profile_and_its_labels() -> Result<()> {
    let (stage, agent) = Stage::watched()?;
    let url = format!("http://{}{ROUTE}?seconds=1", agent.debug_address()?);
    let saved = TempDir::new()?;
    let mut pprof = Command::new("go");
    pprof.args(["tool", "pprof", "-traces", "-unit=ms", &url]).env("PPROF_TMPDIR", saved.path());
    let output = Logged::spawn(&mut pprof, Confinement::None)?.finish()?;

    let traces = &output.exits(0)?.stdout;
    let mut time = 0.0;
    for trace in traces.split("-----------+").filter(|trace| trace.contains("sites::lock_mutex")) {
        let words: Vec<_> = trace.split_whitespace().collect();
        let has = |key, value| words.windows(2).any(|pair| pair == [key, value]);
        ensure!(has("cgroup:", &stage.mutex), "no cgroup label:\n{trace}");
        if has("state:", "futex") {
            let value = words.iter().find_map(|word| word.strip_suffix("ms")?.parse::<f64>().ok());
            time += value.with_context(|| format!("no value:\n{trace}"))? / 1e3;
        }
    }
    Bounds::between(0.5, 1.6).check("time at the mutex", time).with_context(|| traces.clone())
}

fn http_gives_folded_stacks_and_a_flame_graph() -> Result<()> {
    let (stage, agent) = Stage::watched()?;
    stage.check_folded(agent.debug(&format!("{ROUTE}?seconds=1&format=folded"))?.text()?)?;
    let svg = agent.debug(&format!("{ROUTE}?format=svg"))?;
    let kind = svg.header("content-type");
    ensure!(kind == Some("image/svg+xml"), "served as {kind:?}");
    stage.check_flame_graph(svg.text()?)
}

fn explain_gives_folded_stacks_and_a_flame_graph() -> Result<()> {
    let stage = Stage::new()?;
    let explain = |format| {
        Stallscope::command(&["explain", "--duration", "1s", "--format", format])
            .cgroup(&stage.tree)
    };
    stage.check_folded(&explain("folded").output()?.exits(0)?.stdout)?;
    let file = tempfile::NamedTempFile::new()?;
    explain("svg").args(&["--output".as_ref(), file.path()]).output()?.exits(0)?;
    stage.check_flame_graph(&std::fs::read_to_string(file)?)
}

fn stacks_outlast_their_process() -> Result<()> {
    let (mut stage, agent) = Stage::watched()?;
    sleep(1.0);
    stage.workloads.clear();
    let folded = agent.recall(&["--format", "folded"])?.stdout;
    ensure!(stage.time_at_mutex(&Folded::parse(&folded)?) > 1.0, "too little in:\n{folded}");
    stage.check_flame_graph(&agent.recall(&["--format", "svg"])?.stdout)
}

fn filters_pick_cgroups_and_states_and_idle_is_left_out() -> Result<()> {
    let (stage, agent) = Stage::watched()?;
    // Idle waits are sampled more thinly.
    sleep(2.0);
    let mutex = &*stage.mutex;
    let pipe = &*stage.pipe;
    let locks = format!("{}/locks", stage.tree.path());
    let cases: [(_, &[_], &[_]); 6] = [
        (None, &[mutex, pipe], &["futex", "pipe"]),
        (Some(("cgroup", &*locks)), &[mutex], &["futex"]),
        (Some(("state", "pipe")), &[pipe], &["pipe"]),
        (Some(("state", "futex,pipe")), &[mutex, pipe], &["futex", "pipe"]),
        (Some(("state", "idle")), &[mutex, pipe], &["sleep"]),
        (Some(("state", "all")), &[mutex, pipe], &["futex", "pipe", "sleep"]),
    ];
    for (filter, cgroups, states) in cases {
        let query = filter.map_or(String::new(), |(key, value)| format!("&{key}={value}"));
        let flag = filter.map(|(key, value)| format!("--{key}={value}"));
        let args: Vec<_> = ["--format=folded"].into_iter().chain(flag.as_deref()).collect();
        let recalled = Folded::parse(&agent.recall(&args)?.stdout)?;
        for profile in [Folded::recalled(&agent, &query)?, recalled] {
            let mut found = profile.states();
            // Any thread may have had to wait for a CPU.
            if filter.is_none_or(|(key, value)| key != "state" || value == "all") {
                found.remove("runqueue");
            }
            let set = |names| BTreeSet::from_iter(Vec::from(names));
            ensure!(found == set(states), "{filter:?} gives {found:?}");
            ensure!(profile.cgroups() == set(cgroups), "{filter:?} gives {:?}", profile.cgroups());
        }
    }
    Ok(())
}

fn bad_parameters_are_refused_by_name() -> Result<()> {
    let tree = Tree::new()?;
    let agent = Stallscope::daemon(&tree).start()?;
    for (query, named) in [
        ("seconds=0", "seconds"),
        ("seconds=-1", "seconds"),
        ("seconds=86400", "seconds"),
        ("seconds=soon", "soon"),
        ("seconds=1&since=1m", "since"),
        ("since=16m", "15m"),
        ("since=", "since"),
        ("state=asleep", "asleep"),
        ("format=png", "png"),
        ("cgroup=/a/../..", "cgroup"),
        ("second=1", "second"),
    ] {
        for route in [ROUTE, "/debug/explain"] {
            let response = agent.debug(&format!("{route}?{query}"))?;
            let (status, body) = (response.status, String::from_utf8_lossy(&response.body));
            ensure!(
                status == 400 && body.contains(named),
                "{route}?{query} gives {status}: {body}"
            );
        }
    }
    Ok(())
}

fn a_foreign_host_header_is_refused() -> Result<()> {
    let tree = Tree::new()?;
    let agent = Stallscope::daemon(&tree).start()?;
    for (host, expected) in [
        ("localhost:9748", 200),
        ("[::1]:9748", 200),
        ("rebound.example:9748", 403),
        ("localhost.example", 403),
        ("127.0.0.1.example", 403),
    ] {
        for route in ["/", ROUTE, "/debug/explain"] {
            let request = format!("GET {route} HTTP/1.0\r\nHost: {host}\r\n\r\n");
            let status = client::exchange(agent.debug_address()?, request.as_bytes())?.status;
            ensure!(status == expected, "{route} as {host} gives {status}");
        }
    }
    Ok(())
}

fn no_output_holds_a_kernel_address() -> Result<()> {
    let (stage, agent) = Stage::watched()?;
    ensure!(stage.time_at_mutex(&Folded::recalled(&agent, "")?) > 0.0, "there are no stacks");
    every_output(&agent)?.iter().try_for_each(|(what, output)| has_no_kernel_address(what, output))
}
