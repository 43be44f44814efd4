//! The collector, on calls that are hard to pair. Each test checks both mechanisms.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use opentelemetry_proto::tonic::trace::v1::Span;

use crate::harness::{Recording, Test, case};
use crate::otlp::receiver::{Mood, Receiver};
use crate::otlp::{HTTP, attribute, length};
use crate::support::agent::Stallscope;
use crate::support::cgroup::Tree;
use crate::support::clock::{Bounds, wait_until};
use crate::support::functions::EPOLL_DEPTH;
use crate::support::machine;
use crate::support::scrape::Scrape;
use crate::support::workload::Workload;

pub fn tests() -> Vec<Test> {
    vec![
        case!(nested_calls_that_migrate_have_their_true_length),
        case!(a_slow_call_is_a_span_with_its_stack_inside_its_caller_s),
        case!(without_hardware_the_snapshot_program_runs_and_only_the_branches_are_missing),
        case!(each_level_of_a_recursion_has_its_own_start),
        case!(an_interrupt_inside_a_probed_call_disturbs_neither),
        case!(threads_that_end_inside_a_call_are_counted_and_forgotten),
        case!(errors_are_counted_only_where_the_result_is_an_integer),
        case!(suffixes_duplicates_and_modules_resolve),
        case!(missing_and_unsafe_functions_get_a_reason_while_the_rest_go_on),
    ]
}

const FUNCTIONS: &str = "do_nanosleep,hrtimer_nanosleep,ep_loop_check_proc,read_zero,update_process_times,\
    do_exit,do_sys_openat2,finish_task_switch,m_start,fuse_dev_read,vfs_raed,rcu_core";
const COUNT: &str = "stallscope_function_duration_seconds_count";
const SUM: &str = "stallscope_function_duration_seconds_sum";
const ERRORS: &str = "stallscope_function_errors_total";
const UNMATCHED: &str = "stallscope_function_unmatched_total";
const SLEEP: f64 = 0.4;
/// The sleeper's helper, and these.
const ENDED_THREADS: f64 = 1.0 + 20.0;

struct Run {
    mechanism: &'static str,
    root: String,
    last: Scrape,
    spans: Vec<Span>,
    log: String,
    slept: Bounds,
    read: Bounds,
}

fn run(setting: &str, mechanism: &'static str) -> Result<Run> {
    let (tree, receiver) = (Tree::new()?, Receiver::start(HTTP, Mood::Accept)?);
    let workload = |name| Workload::asleep(&tree.child(name)?, 1);
    let mut sleeper = workload("sleeper")?;
    let mut reader = workload("reader")?;
    let mut other = workload("other")?;
    let agent = Stallscope::daemon(&tree)
        .set("collectors.offcpu.enabled", "false")
        .set("collectors.funclat.functions", FUNCTIONS)
        .set("collectors.funclat.mechanism", setting)
        .set("collectors.funclat.trace_threshold", "1us")
        .set("collectors.funclat.workload_traces_per_second", "1000")
        .set("collectors.funclat.node_traces_per_second", "1000")
        .set("collectors.funclat.lbr", "true")
        .set("metrics.min_age", "0s")
        .set("otlp.endpoint", &format!("http://{}", receiver.address))
        .start_in_any_state()?;
    agent.wait_for_symbols()?;
    let slept = sleeper.order(&format!("functions migrate {SLEEP}"))?;
    let read = reader.order("functions zeros 0.3")?;
    for order in [
        "functions nested-epolls",
        "calls open /no/such 3",
        "functions read /proc/self/maps",
        "functions read /proc/self/mounts",
        "functions read /dev/fuse",
        "functions sleepers 20 0",
    ] {
        other.order(order)?;
    }
    let last = agent.scrape_until("the threads to be freed", |scrape| {
        scrape.value(UNMATCHED, &[("function", "do_exit")]) >= Some(ENDED_THREADS)
    })?;
    let is_sleep = |(_, span): &(_, Span)| span.name == "do_nanosleep";
    wait_until("the sleep's span", || Ok(receiver.spans()?.iter().any(is_sleep)))?;
    let log = agent.process.terminate()?.exits(0)?.stderr.clone();
    let spans = receiver.spans()?.into_iter().map(|(_, span)| span).collect();
    Ok(Run { mechanism, root: tree.path(), last, spans, log, slept, read })
}

static RUNS: Recording<[Run; 2]> =
    Recording::of(|| Ok([run("auto", "fexit")?, run("kretprobe", "kretprobe")?]));

fn each_run(check: impl Fn(&Run) -> Result<()>) -> Result<()> {
    RUNS.get()?
        .iter()
        .try_for_each(|run| check(run).with_context(|| format!("with {}", run.mechanism)))
}

impl Run {
    fn value(&self, metric: &str, workload: &str, function: &str) -> f64 {
        let labels = [("cgroup", &*format!("{}/{workload}", self.root)), ("function", function)];
        self.last.value(metric, &labels).unwrap_or(0.0)
    }

    fn is_probed_by(&self, function: &str, mechanism: &str) -> Result<()> {
        let labels = [("function", function), ("mechanism", mechanism)];
        let found = self.last.value("stallscope_function_mechanism", &labels);
        ensure!(found == Some(1.0), "{function} isn't probed by {mechanism}\n{}", self.log);
        Ok(())
    }

    fn all_matched(&self, function: &str) -> Result<()> {
        Bounds::exactly(0.0).check(
            function,
            self.last.value(UNMATCHED, &[("function", function)]).context("absent")?,
        )
    }

    fn parent(&self, span: &Span) -> Option<&Span> {
        self.spans.iter().find(|other| other.span_id == span.parent_span_id)
    }
}

fn nested_calls_that_migrate_have_their_true_length() -> Result<()> {
    each_run(|run| {
        for function in ["do_nanosleep", "hrtimer_nanosleep"] {
            run.is_probed_by(function, run.mechanism)?;
            ensure!(run.value(COUNT, "sleeper", function) == 1.0, "{}", run.last.text);
        }
        let (inner, outer) = (
            run.value(SUM, "sleeper", "do_nanosleep"),
            run.value(SUM, "sleeper", "hrtimer_nanosleep"),
        );
        // The timer is set a moment before the inner call.
        Bounds::between(0.9 * SLEEP, outer).check("the inner call", inner)?;
        Bounds::between(SLEEP, run.slept.width()).check("the outer call", outer)
    })
}

fn a_slow_call_is_a_span_with_its_stack_inside_its_caller_s() -> Result<()> {
    each_run(|run| {
        let span =
            run.spans.iter().find(|span| span.name == "do_nanosleep" && length(span) > 0.9 * SLEEP);
        let span = span.context("no span")?;
        ensure!(
            run.parent(span).is_some_and(|parent| parent.name == "hrtimer_nanosleep"),
            "{span:?}"
        );
        let stack = attribute(&span.attributes, "code.stacktrace");
        // Old kernels can't unwind through a kretprobe.
        let is_whole = stack.contains("sys_clock_nanosleep")
            || run.mechanism == "kretprobe" && machine::is_oldest_guest();
        ensure!(is_whole && !stack.contains("bpf_"), "{stack}");
        ensure!(attribute(&span.attributes, "stallscope.function.result") == "0", "{span:?}");
        Ok(())
    })
}

fn each_level_of_a_recursion_has_its_own_start() -> Result<()> {
    const NAME: &str = "ep_loop_check_proc";
    each_run(|run| {
        ensure!(
            run.value(COUNT, "other", NAME) == (1..=EPOLL_DEPTH).sum::<usize>() as f64,
            "{}",
            run.last.text
        );
        let depth = |span| {
            let is_around = |inner: &Span, outer: &Span| {
                outer.name == NAME && outer.start_time_unix_nano < inner.start_time_unix_nano
            };
            std::iter::successors(Some(span), |&inner| {
                run.parent(inner).filter(|outer| is_around(inner, outer))
            })
            .count()
        };
        let deepest = run.spans.iter().filter(|span| span.name == NAME).map(depth).max();
        // The innermost call can be under the threshold.
        ensure!(deepest >= Some(EPOLL_DEPTH - 1), "{deepest:?}");
        run.all_matched(NAME)
    })
}

fn an_interrupt_inside_a_probed_call_disturbs_neither() -> Result<()> {
    const TICK: &str = "update_process_times";
    each_run(|run| {
        let is_in_read = |span: &Span| {
            span.name == TICK && run.parent(span).is_some_and(|outer| outer.name == "read_zero")
        };
        ensure!(run.spans.iter().any(is_in_read), "no tick fell inside a read");
        let reading = run.value(SUM, "reader", "read_zero");
        Bounds::between(0.2, run.read.width()).check("the reads", reading)?;
        Bounds::between(1e-6, reading / 2.0).check("the ticks", run.value(SUM, "reader", TICK))?;
        run.all_matched("read_zero")
    })
}

fn threads_that_end_inside_a_call_are_counted_and_forgotten() -> Result<()> {
    each_run(|run| {
        let ended = run.last.value(UNMATCHED, &[("function", "do_exit"), ("missing", "return")]);
        ensure!(
            ended == Some(ENDED_THREADS)
                && run.last.value(COUNT, &[("function", "do_exit")]).is_none(),
            "{ended:?}"
        );
        Ok(())
    })
}

fn errors_are_counted_only_where_the_result_is_an_integer() -> Result<()> {
    each_run(|run| {
        let missing =
            run.last.value(ERRORS, &[("function", "do_sys_openat2"), ("errno", "ENOENT")]);
        ensure!(
            missing == Some(3.0) && run.value(COUNT, "other", "do_sys_openat2") >= 6.0,
            "{}",
            run.last.text
        );
        let ticks: Vec<_> =
            run.spans.iter().filter(|span| span.name == "update_process_times").collect();
        ensure!(
            ticks
                .iter()
                .all(|span| attribute(&span.attributes, "stallscope.function.result").is_empty())
        );
        Ok(())
    })
}

fn suffixes_duplicates_and_modules_resolve() -> Result<()> {
    let is_module = fs::read_to_string("/proc/modules")?.contains("fuse ");
    let has_types = !is_module || Path::new("/sys/kernel/btf/fuse").exists();
    each_run(|run| {
        // The first has a suffix on most kernels. Each of the two files has an `m_start` of its own.
        ensure!(run.value(COUNT, "sleeper", "finish_task_switch") >= 2.0, "{}", run.log);
        ensure!(run.value(COUNT, "other", "m_start") == 2.0, "{}", run.last.text);
        run.is_probed_by("fuse_dev_read", if is_module { "kretprobe" } else { run.mechanism })?;
        let [calls, errors] =
            [COUNT, ERRORS].map(|metric| run.value(metric, "other", "fuse_dev_read"));
        ensure!(
            calls == 1.0 && errors == f64::from(has_types),
            "{calls} calls and {errors} errors"
        );
        Ok(())
    })
}

fn missing_and_unsafe_functions_get_a_reason_while_the_rest_go_on() -> Result<()> {
    each_run(|run| {
        ensure!(run.last.collector_state("funclat")? == "degraded");
        for words in ["nearest names are vfs_read", "inlined", "rcu_core: it is part of RCU"] {
            ensure!(run.log.contains(words), "no {words:?} in\n{}", run.log);
        }
        ["vfs_raed", "rcu_core"].iter().try_for_each(|function| run.is_probed_by(function, "none"))
    })
}

fn without_hardware_the_snapshot_program_runs_and_only_the_branches_are_missing() -> Result<()> {
    each_run(|run| {
        let refused = run.last.value("stallscope_dropped_total", &[("reason", "snapshot_refused")]);
        // Only that kernel lacks the helper.
        ensure!((refused > Some(0.0)) != machine::is_oldest_guest(), "{refused:?} were refused");
        ensure!(run.log.contains("calls come without their last branches"), "{}", run.log);
        ensure!(
            run.spans
                .iter()
                .all(|span| attribute(&span.attributes, "stallscope.branches").is_empty())
        );
        Ok(())
    })
}
