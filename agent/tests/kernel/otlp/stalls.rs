//! Which waits become traces, and what they say. This is the kernel's part, so every guest runs it.

use anyhow::{Context, Result, ensure};
use opentelemetry_proto::tonic::trace::v1::Span;

use super::receiver::{Mood, Receiver};
use super::{HTTP, STALL, attribute, length};
use crate::harness::{Recording, Test, case};
use crate::support::agent::Stallscope;
use crate::support::cgroup::Tree;
use crate::support::clock::{Bounds, now, timed, wait_until};
use crate::support::scrape::Scrape;
use crate::support::workload::Workload;

pub fn tests() -> Vec<Test> {
    [
        case!(a_stall_has_its_true_length_and_a_part_for_its_state),
        case!(a_wait_for_a_cpu_names_a_culprit),
        case!(a_wait_on_request_names_its_call_and_its_waker),
        case!(idle_time_is_never_traced),
        case!(a_flood_is_limited_and_counted),
    ]
    .map(Test::thorough)
    .into()
}

struct Run {
    root: String,
    /// With the cgroup of each.
    spans: Vec<(String, Span)>,
    stall: Bounds,
    /// How long the agent ran.
    seconds: f64,
    last: Scrape,
}

fn received(receiver: &Receiver) -> Result<Vec<(String, Span)>> {
    let name = |(resource, span): (Vec<_>, _)| (attribute(&resource, "process.linux.cgroup"), span);
    Ok(receiver.spans()?.into_iter().map(name).collect())
}

/// Three spinners share a CPU, so each waits over the threshold many times a second.
static RUN: Recording<Run> = Recording::of(|| {
    let (tree, receiver) = (Tree::new()?, Receiver::start(HTTP, Mood::Accept)?);
    let mut staller = Workload::asleep(&tree.child("fault")?, 1)?;
    let _waiters = [
        Workload::waiting(&tree.child("flock")?, "flock")?,
        Workload::waiting(&tree.child("sleep")?, "sleep")?,
    ];
    let started = now();
    let agent = Stallscope::daemon(&tree)
        .set("otlp.endpoint", &format!("http://{}", receiver.address))
        .set("collectors.offcpu.trace_threshold", "1ms")
        .set("collectors.offcpu.trace_waiting", "true")
        .set("collectors.offcpu.wakers", "true")
        .set("collectors.offcpu.workload_traces_per_second", "2")
        .start()?;
    let ((), stall) = timed(|| staller.order(&format!("fault {STALL}")).map(drop))?;
    let (victim, hog) = (tree.child("victim")?, tree.child("hog")?);
    let spinners =
        [Workload::spinning(&victim)?, Workload::spinning(&hog)?, Workload::spinning(&hog)?];
    let (wanted, blamed) = (victim.path(), hog.path());
    wait_until("a trace that blames the hog", || {
        let blames = |span: &Span| attribute(&span.attributes, "stallscope.culprit.name") == blamed;
        Ok(received(&receiver)?.iter().any(|(cgroup, span)| *cgroup == wanted && blames(span)))
    })?;
    let last = agent.scrape_until("a limited trace", |scrape| limited(scrape) > 0.0)?;
    drop(spinners);
    agent.process.terminate()?.exits(0)?;
    Ok(Run {
        root: tree.path(),
        spans: received(&receiver)?,
        stall,
        seconds: now() - started,
        last,
    })
});

fn limited(scrape: &Scrape) -> f64 {
    scrape.value("stallscope_traces_limited_total", &[("limit", "workload")]).unwrap_or(0.0)
}

impl Run {
    fn of(&self, workload: &str) -> impl Iterator<Item = &Span> {
        let cgroup = format!("{}/{workload}", self.root);
        self.spans.iter().filter(move |(own, _)| *own == cgroup).map(|(_, span)| span)
    }

    /// The longest span of this name, and its parent.
    fn part(&self, workload: &str, name: &str) -> Result<(&Span, &Span)> {
        let part = self
            .of(workload)
            .filter(|span| span.name == name)
            .max_by(|a, b| length(a).total_cmp(&length(b)));
        let part = part.with_context(|| {
            format!("no {name} span: {:#?}", self.of(workload).collect::<Vec<_>>())
        })?;
        Ok((
            part,
            self.of(workload)
                .find(|span| span.span_id == part.parent_span_id)
                .context("it has no parent")?,
        ))
    }
}

fn a_stall_has_its_true_length_and_a_part_for_its_state() -> Result<()> {
    let run = RUN.get()?;
    let (part, whole) = run.part("fault", "memory")?;
    ensure!(
        whole.name == "page fault" && whole.start_time_unix_nano == part.start_time_unix_nano,
        "{whole:#?}"
    );
    Bounds::between(STALL, run.stall.width()).check_within(0.1, "the span", length(whole))
}

fn a_wait_for_a_cpu_names_a_culprit() -> Result<()> {
    let run = RUN.get()?;
    let blames_hog = |span: &&Span| {
        attribute(&span.attributes, "stallscope.culprit.name") == format!("{}/hog", run.root)
    };
    let names: Vec<_> =
        run.of("victim").filter(blames_hog).map(|span| span.name.as_str()).collect();
    ensure!(
        names.contains(&"runqueue") && names.iter().any(|name| *name != "runqueue"),
        "{names:?}"
    );
    Ok(())
}

fn a_wait_on_request_names_its_call_and_its_waker() -> Result<()> {
    let run = RUN.get()?;
    let (_, whole) = run.part("flock", "file_lock")?;
    ensure!(whole.name == "flock", "{whole:#?}");
    let is_woken_by_its_own = |span: &Span| {
        attribute(&span.attributes, "stallscope.waker.cgroup") == format!("{}/flock", run.root)
    };
    ensure!(run.of("flock").any(is_woken_by_its_own), "no waker: {whole:#?}");
    Ok(())
}

fn idle_time_is_never_traced() -> Result<()> {
    let idle = RUN
        .get()?
        .spans
        .iter()
        .find(|(_, span)| attribute(&span.attributes, "stallscope.class") == "idle");
    ensure!(idle.is_none(), "{idle:#?}");
    Ok(())
}

fn a_flood_is_limited_and_counted() -> Result<()> {
    let run = RUN.get()?;
    let traces = run.of("hog").filter(|span| span.parent_span_id.is_empty()).count() as f64;
    // The rate, what the longest stalls may borrow, and each thread's first wait after its move.
    ensure!(traces <= 2.0 * (run.seconds + 8.0) + 3.0, "{traces} traces in {} s", run.seconds);
    ensure!(limited(&run.last) > 0.0);
    Ok(())
}
