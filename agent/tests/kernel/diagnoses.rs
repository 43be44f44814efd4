//! One node with a fault of every kind, after its healthy twin. Every output gives the same verdicts.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use serde_json::Value;

use crate::harness::{Recording, Test, case};
use crate::otlp::receiver::{Mood, Receiver};
use crate::otlp::{HTTP, attribute};
use crate::support::agent::Stallscope;
use crate::support::cgroup::{Cgroup, Tree};
use crate::support::clock::{Bounds, sleep, wait_for};
use crate::support::fuse::Fuse;
use crate::support::machine;
use crate::support::report::{Report, check_schema};
use crate::support::scrape::Scrape;
use crate::support::workload::Workload;

const DIAGNOSED: &str = "stallscope_diagnosed_seconds_total";

pub fn tests() -> Vec<Test> {
    let tests = [
        case!(the_healthy_twins_have_none),
        case!(explain_the_page_the_metric_and_the_log_agree),
        case!(the_counter_grows_by_one_each_second),
        case!(the_history_tells_since_when_and_what_is_usual),
        case!(a_target_is_listed_alone_and_its_chain_is_followed),
        case!(a_stalls_span_has_its_kind_and_culprit),
    ];
    let needs = [machine::two_cpus, machine::cpu_controller, || Fuse::mount(None).map(drop)];
    tests.map(|test| needs.into_iter().fold(test.host_only(), Test::needs)).into()
}

/// A workload, a kind and a culprit.
type Verdicts = BTreeSet<[String; 3]>;

struct Run {
    scope: String,
    healthy: Scrape,
    healthy_text: String,
    scrapes: [Scrape; 2],
    recalled: Value,
    page: Value,
    log: String,
    targeted: Report,
    /// The kind and the culprit.
    span: [String; 2],
}

fn spinner(cgroup: &Cgroup, cpu: usize) -> Result<Workload> {
    let spinner = Workload::spinning(cgroup)?;
    spinner.pin_to(machine::nth_cpu(cpu)?)?;
    Ok(spinner)
}

fn reader(cgroup: &Cgroup, file: &Path) -> Result<Workload> {
    let mut reader = Workload::asleep(cgroup, 1)?;
    reader.order(&format!("open {} plain", file.display()))?;
    reader.keep_on("file read")?;
    Ok(reader)
}

static RUN: Recording<Run> = Recording::of(|| {
    let tree = Tree::controlled_by("cpu")?;
    let [victim, hog, limited, media] =
        ["victim", "hog", "limited", "media"].map(|name| tree.child(name));
    let [victim, hog, limited, media] = [victim?, hog?, limited?, media?];
    // Against whatever else the machine does. The agent still gets enough of the other CPU.
    tree.favour()?;
    limited.set_quota(1.5)?;
    let mut workloads = vec![Workload::napping(&limited)?, spinner(&victim, 1)?];
    let fuse = Fuse::mount(Some(0.002))?;
    let reader = reader(&media, &fuse.path().join("a"))?;
    let receiver = Receiver::start(HTTP, Mood::Accept)?;
    let agent = Stallscope::daemon(&tree)
        .set("log.format", "json")
        .set("metrics.min_age", "0s")
        .set("otlp.endpoint", &format!("http://{}", receiver.address))
        .set("otlp.signals", "traces")
        .set("collectors.offcpu.trace_threshold", "5ms")
        .start()?;
    // A whole period of the history.
    sleep(14.5);
    let healthy = agent.scrape()?;
    let healthy_text = agent.debug("/debug/explain")?.text()?.to_owned();

    limited.set_quota(0.05)?;
    hog.set_weight(if hog.controls().is_v2() { 400 } else { 4096 })?;
    workloads.push(spinner(&limited, 0)?);
    for _ in 0..6 {
        workloads.push(spinner(&hog, 1)?);
    }
    let _hang = fuse.hang();
    let explain = Stallscope::command(&["explain", "--json", "--duration", "6s"]).cgroup(&victim);
    let targeted =
        Report::parse(&explain.set("scope.cgroups", &tree.path()).output()?.exits(0)?.stdout)?;
    let has_all = |scrape: &Scrape| scrape.select(DIAGNOSED, &[]).count() >= 4;
    let first = agent.scrape_until("four diagnoses", has_all)?;
    sleep(2.0);
    let scrapes = [first, agent.scrape()?];
    let json = |path| anyhow::Ok(serde_json::from_str::<Value>(agent.debug(path)?.text()?)?);
    let span = wait_for("a span with a diagnosis", || {
        let spans = receiver.spans()?.into_iter();
        let mut found = spans.map(|(_, span)| {
            ["kind", "culprit"]
                .map(|key| attribute(&span.attributes, &format!("stallscope.diagnosis.{key}")))
        });
        Ok(found.find(|[_, culprit]| !culprit.is_empty()))
    })?;
    let run = Run {
        scope: tree.path(),
        recalled: json("/debug/explain?format=json")?,
        page: json("/page/answer")?,
        log: agent.process.stderr()?,
        healthy,
        healthy_text,
        scrapes,
        targeted,
        span,
    };
    // Or it would complain of the error that ends the hang.
    kill(reader.pid(), Signal::SIGKILL)?;
    Ok(run)
});

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn verdicts<'a>(diagnoses: impl Iterator<Item = &'a Value>) -> Verdicts {
    let words = |one: &Value| {
        ["workload", "kind", "culprit"].map(|key| one[key].as_str().unwrap_or_default().into())
    };
    diagnoses.map(words).collect()
}

impl Run {
    fn expected(&self) -> Verdicts {
        let path = |name| format!("{}/{name}", self.scope);
        BTreeSet::from([
            [path("victim"), "cpu_neighbour".into(), path("hog")],
            [path("hog"), "cpu_own_threads".into(), String::new()],
            [path("limited"), "cpu_quota".into(), String::new()],
            [path("media"), "mount_hung".into(), String::new()],
        ])
    }

    fn leading(&self) -> impl Iterator<Item = &Value> {
        items(&self.recalled["workloads"]).filter_map(|row| row["diagnoses"].get(0))
    }
}

fn the_healthy_twins_have_none() -> Result<()> {
    let Run { healthy, healthy_text, .. } = RUN.get()?;
    ensure!(healthy.select(DIAGNOSED, &[]).count() == 0, "{}", healthy.text);
    ensure!(!healthy_text.contains("slow because"), "{healthy_text}");
    Ok(())
}

fn explain_the_page_the_metric_and_the_log_agree() -> Result<()> {
    let run = RUN.get()?;
    check_schema(&run.recalled)?;
    let lines: Vec<Value> = run.log.lines().flat_map(serde_json::from_str).collect();
    let logged: Vec<_> = lines.iter().filter(|line| line["kind"].is_string()).collect();
    ensure!(
        logged.len() == 4 && logged.iter().all(|line| line["message"] == "diagnosis began"),
        "{logged:#?}"
    );
    let series = run.scrapes[1].select(DIAGNOSED, &[]);
    let counted = series
        .map(|(series, _)| ["cgroup", "kind", "culprit"].map(|label| series.label(label).into()));
    for (output, found) in [
        ("explain", verdicts(run.leading())),
        ("the metric", counted.collect()),
        ("the log", verdicts(logged.into_iter())),
    ] {
        ensure!(found == run.expected(), "{output} has {found:#?}");
    }
    // The hog and its victim are one item.
    let mut grouped = run.expected();
    grouped.retain(|[_, kind, _]| kind != "cpu_own_threads");
    ensure!(verdicts(items(&run.page["verdicts"])) == grouped, "{:#}", run.page["verdicts"]);
    Ok(())
}

fn the_counter_grows_by_one_each_second() -> Result<()> {
    let [first, last] = &RUN.get()?.scrapes;
    for (series, _) in last.select(DIAGNOSED, &[]) {
        let labels = [("kind", series.label("kind"))];
        let gain = last.since(first).value(DIAGNOSED, &labels);
        (last.at - first.at + Bounds::between(-0.25, 0.25)).check(labels[0].1, gain)?;
    }
    Ok(())
}

fn the_history_tells_since_when_and_what_is_usual() -> Result<()> {
    let diagnosis =
        RUN.get()?.leading().find(|one| one["kind"] == "cpu_neighbour").context("none")?;
    let [usual, now] = ["usual_share", "share"].map(|key| diagnosis["evidence"][key].as_f64());
    ensure!(usual.is_some_and(|usual| usual < 0.3) && now > Some(0.6), "{diagnosis:#}");
    ensure!(diagnosis["began"].is_string() && diagnosis["ongoing"] == true, "{diagnosis:#}");
    Ok(())
}

fn a_target_is_listed_alone_and_its_chain_is_followed() -> Result<()> {
    let Run { scope, targeted, .. } = RUN.get()?;
    ensure!(targeted.workloads.len() == 1, "{targeted:#?}");
    let victim = targeted.row(&format!("{scope}/victim"))?;
    victim.has_diagnosis("cpu_neighbour", Some(&format!("{scope}/hog")))?;
    let next = victim.diagnoses[0].next.as_ref();
    ensure!(next.is_some_and(|next| next.kind == "cpu_own_threads"), "{victim:#?}");
    Ok(())
}

fn a_stalls_span_has_its_kind_and_culprit() -> Result<()> {
    let Run { scope, span, .. } = RUN.get()?;
    ensure!(*span == ["cpu_neighbour".into(), format!("{scope}/hog")], "{span:?}");
    Ok(())
}
