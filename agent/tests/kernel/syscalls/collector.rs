//! The daemon's histograms, error counts and spans.

use anyhow::{Context, Result, ensure};
use opentelemetry_proto::tonic::trace::v1::Span;

use crate::harness::{Recording, Test, case};
use crate::otlp::receiver::{Mood, Receiver};
use crate::otlp::{HTTP, attribute, length};
use crate::support::agent::Stallscope;
use crate::support::calls::{FAILING_CALLS, SECRET};
use crate::support::cgroup::{Cgroup, Tree};
use crate::support::clock::{Bounds, wait_for, wait_until};
use crate::support::scrape::Scrape;
use crate::support::workload::Workload;

pub fn tests() -> Vec<Test> {
    vec![
        case!(calls_and_errors_are_counted_exactly_in_the_cgroup_that_made_them),
        case!(the_histogram_has_a_call_s_true_length),
        case!(only_selected_calls_of_threads_in_scope_count_and_never_the_agent_s),
        case!(a_slow_call_is_one_trace_with_the_stalls_inside_it),
        case!(a_failed_call_is_a_span_on_request_under_the_rate_limit),
        case!(an_idle_call_is_never_slow),
        case!(data_and_command_lines_stay_in_the_kernel),
        case!(data_and_command_lines_can_be_asked_for).host_only(),
        case!(past_the_bounds_series_are_shared_and_totals_hold).host_only(),
    ]
}

const COUNT: &str = "stallscope_syscall_duration_seconds_count";
const ERRORS: &str = "stallscope_syscall_errors_total";
/// The second is longer than the time for which the agent holds a finished stall back.
const WAITS: [f64; 2] = [0.3, 2.0];

struct Run {
    root: String,
    last: Scrape,
    spans: Vec<Span>,
    write: Bounds,
}

fn daemon(scope: &Cgroup, calls: &str) -> Stallscope {
    Stallscope::daemon(scope)
        .stackless_in_guests()
        .set("collectors.syscalls.enabled", "true")
        .set("collectors.syscalls.calls", calls)
        .set("metrics.min_age", "0s")
}

fn tracing(daemon: Stallscope, receiver: &Receiver) -> Stallscope {
    let endpoint = format!("http://{}", receiver.address);
    daemon.set("otlp.endpoint", &endpoint).set("collectors.syscalls.trace_failed", "true")
}

static RUN: Recording<Run> = Recording::of(|| {
    let (tree, receiver) = (Tree::new()?, Receiver::start(HTTP, Mood::Accept)?);
    let scope = tree.child("in")?;
    let mut seeker = Workload::asleep(&scope.child("first")?, 1)?;
    let mut writer = Workload::asleep(&scope.child("writer")?, 1)?;
    let agent = tracing(daemon(&scope, "lseek,write,execve,clock_nanosleep"), &receiver)
        .set("collectors.offcpu.trace_waiting", "true")
        .start()?;
    scope.child("agent")?.admit(agent.process.pid())?;
    writer.order("calls bad-exec")?;
    let write = writer.order(&format!("calls slow-write {} {}", WAITS[0], WAITS[1]))?;
    seeker.order("calls flood 4 250")?;
    for (cgroup, count) in [(scope.child("second")?, 7), (tree.child("out")?, 3)] {
        cgroup.admit(seeker.pid())?;
        seeker.order(&format!("calls seek {count}"))?;
    }
    let last = agent.scrape()?;
    agent.process.terminate()?.exits(0)?;
    let spans = receiver.spans()?.into_iter().map(|(_, span)| span).collect();
    Ok(Run { root: scope.path(), last, spans, write })
});

impl Run {
    fn value(&self, metric: &str, workload: &str, call: &str) -> Option<f64> {
        self.last
            .value(metric, &[("cgroup", &format!("{}/{workload}", self.root)), ("syscall", call)])
    }

    /// Exactly this many, unless the kernel has admitted to skipping the programs.
    fn made(&self, calls: f64) -> Bounds {
        let skipped = self.last.value("stallscope_dropped_total", &[("reason", "skipped_run")]);
        Bounds::between(calls - skipped.unwrap_or(0.0), calls)
    }

    fn calls(&self, name: &str) -> impl Iterator<Item = &Span> {
        self.spans
            .iter()
            .filter(move |span| attribute(&span.attributes, "stallscope.syscall.name") == name)
    }

    fn slow_write(&self) -> Result<&Span> {
        let longest = self.calls("write").max_by(|a, b| length(a).total_cmp(&length(b)));
        longest.with_context(|| format!("no write among {} spans", self.spans.len()))
    }
}

fn argument(span: &Span, name: &str) -> String {
    attribute(&span.attributes, &format!("stallscope.syscall.arg.{name}"))
}

fn calls_and_errors_are_counted_exactly_in_the_cgroup_that_made_them() -> Result<()> {
    let run = RUN.get()?;
    for (metric, workload, made) in
        [(COUNT, "first", 1000.0), (ERRORS, "first", 1000.0), (COUNT, "second", 7.0)]
    {
        run.made(made).check(metric, run.value(metric, workload, "lseek").unwrap_or(0.0))?;
    }
    run.made(1007.0)
        .check("EBADF", run.last.value(ERRORS, &[("errno", "EBADF")]).unwrap_or(0.0))?;
    Ok(())
}

fn the_histogram_has_a_call_s_true_length() -> Result<()> {
    let run = RUN.get()?;
    let sum = run.value("stallscope_syscall_duration_seconds_sum", "writer", "write");
    // The rest is the time of its answers.
    let expected = Bounds::between(WAITS.iter().sum(), run.write.width() + 0.5);
    expected.check("the time in write", sum.context("no histogram")?)
}

fn only_selected_calls_of_threads_in_scope_count_and_never_the_agent_s() -> Result<()> {
    let run = RUN.get()?;
    ensure!(run.last.value(COUNT, &[]).is_some());
    for (series, _) in run.last.select(COUNT, &[]) {
        let workload = series.label("cgroup").strip_prefix(&run.root).unwrap_or_default();
        ensure!(["/first", "/second", "/writer"].contains(&workload), "{series:?}");
        ensure!(["lseek", "write", "execve", "clock_nanosleep"].contains(&series.label("syscall")));
    }
    Ok(())
}

fn a_slow_call_is_one_trace_with_the_stalls_inside_it() -> Result<()> {
    let run = RUN.get()?;
    let write = run.slow_write()?;
    Bounds::between(WAITS.iter().sum(), run.write.width()).check("the span", length(write))?;
    ensure!(
        argument(write, "fd").contains("<pipe:[") && argument(write, "count") == "196608",
        "{write:#?}"
    );
    let inside: Vec<_> =
        run.spans.iter().filter(|span| span.parent_span_id == write.span_id).collect();
    let waits = inside.iter().filter(|span| span.name == "pipe" && span.trace_id == write.trace_id);
    ensure!(write.parent_span_id.is_empty() && waits.count() >= 2, "{inside:#?}");
    Ok(())
}

fn a_failed_call_is_a_span_on_request_under_the_rate_limit() -> Result<()> {
    let run = RUN.get()?;
    let seek = run.calls("lseek").next().context("no span")?;
    ensure!(attribute(&seek.attributes, "error.type") == "EBADF" && argument(seek, "fd") == "987");
    ensure!(seek.status.as_ref().is_some_and(|status| status.code == 2), "{seek:#?}");
    let limited = run.last.value("stallscope_traces_limited_total", &[("collector", "syscalls")]);
    let traced = run.calls("lseek").count() as f64;
    ensure!(traced < 100.0, "{traced} spans");
    run.made(1007.0).check("traced and limited calls", traced + limited.unwrap_or(0.0))
}

fn an_idle_call_is_never_slow() -> Result<()> {
    let run = RUN.get()?;
    let slept = run.value("stallscope_syscall_duration_seconds_sum", "writer", "clock_nanosleep");
    ensure!(slept >= Some(WAITS[1]) && run.calls("clock_nanosleep").count() == 0, "{slept:?}");
    Ok(())
}

fn data_and_command_lines_stay_in_the_kernel() -> Result<()> {
    let run = RUN.get()?;
    let exec = run.calls("execve").next().context("no span")?;
    ensure!(argument(exec, "pathname") == "\"/no/such/program\"", "{exec:#?}");
    ensure!(
        argument(exec, "argv").starts_with("0x")
            && argument(run.slow_write()?, "buf").starts_with("0x")
    );
    ensure!(!format!("{:?}", run.spans).contains(&SECRET[..6]));
    Ok(())
}

fn data_and_command_lines_can_be_asked_for() -> Result<()> {
    let (tree, receiver) = (Tree::new()?, Receiver::start(HTTP, Mood::Accept)?);
    let mut workload = Workload::asleep(&tree, 1)?;
    let _agent = tracing(daemon(&tree, "write,execve"), &receiver)
        .set("collectors.syscalls.buffer_bytes", "6")
        .set("collectors.syscalls.command_lines", "true")
        .start()?;
    workload.order("calls bad-exec")?;
    workload.order("calls slow-write 0.1 0.1")?;
    for (name, expected) in [("argv", format!("\"{SECRET}\"]")), ("buf", "\"sesame\"...".into())] {
        wait_until(&expected, || {
            Ok(receiver.spans()?.iter().any(|(_, span)| argument(span, name).ends_with(&expected)))
        })?;
    }
    Ok(())
}

fn past_the_bounds_series_are_shared_and_totals_hold() -> Result<()> {
    const CGROUPS: usize = 30;
    let tree = Tree::new()?;
    let mut workload = Workload::asleep(&tree.child("0")?, 1)?;
    let roomy = daemon(&tree, "all").start()?;
    let tight = daemon(&tree, "all").set("collectors.syscalls.max_series", "1").start()?;
    for name in 1..=CGROUPS {
        tree.child(name.to_string())?.admit(workload.pid())?;
        workload.order("calls many-errors")?;
    }
    workload.settle()?;
    let degraded = wait_for("degraded", || {
        let scrape = tight.scrape()?;
        Ok((scrape.collector_state("syscalls")? == "degraded").then_some(scrape))
    })?;
    let whole = roomy.scrape()?;
    for scrape in [&whole, &degraded] {
        ensure!(
            scrape.value(ERRORS, &[]) == Some((CGROUPS * FAILING_CALLS) as f64),
            "{}",
            scrape.text
        );
    }
    ensure!(degraded.value(COUNT, &[]) == whole.value(COUNT, &[]), "{}", degraded.text);
    ensure!(degraded.value(COUNT, &[("cgroup", "(overflow)"), ("syscall", "other")]) > Some(0.0));
    let first = format!("{}/1", tree.path());
    let errors = |errno| whole.value(ERRORS, &[("cgroup", &first), ("errno", errno)]);
    ensure!((errors("EBADF"), errors("other")) == (Some(16.0), Some(4.0)), "{}", whole.text);
    Ok(())
}
