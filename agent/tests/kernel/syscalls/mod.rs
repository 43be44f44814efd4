//! System calls: `stallscope trace`, and the collector.

mod collector;
mod command;
mod losses;
mod oddities;
mod strace;

use anyhow::{Context, Result};

use crate::harness::Test;
use crate::support::agent::Stallscope;
use crate::support::clock::wait_for_start;
use crate::support::process::{Logged, Output};

pub fn tests() -> Vec<Test> {
    let topics = [command::tests(), losses::tests(), oddities::tests(), strace::tests()];
    collector::tests().into_iter().map(Test::thorough).chain(topics.into_iter().flatten()).collect()
}

/// `trace` around a workload that carries out these orders.
fn trace_of(flags: &[&str], orders: &[&str]) -> Result<Stallscope> {
    Stallscope::command(&["trace"]).args(flags).around(orders)
}

/// Starts `trace` on a process or a cgroup, and waits until it is attached.
fn attach(trace: Stallscope) -> Result<Logged> {
    let trace = trace.spawn()?;
    wait_for_start("the tracer", || Ok(trace.stderr()?.contains("Tracing.")))
        .with_context(|| trace.log_for_report())?;
    Ok(trace)
}

/// A line of a trace, without the thread's name and the duration.
#[derive(Clone, Debug)]
struct Line {
    tid: u32,
    text: String,
    seconds: Option<f64>,
}

impl Line {
    fn parse(line: &str) -> Option<Self> {
        let digits = line.find(|c: char| !c.is_ascii_digit())?;
        let (tid, rest) = line.split_at(digits);
        let rest = if rest.starts_with('<') { rest.split_once("> ")?.1 } else { rest.trim_start() };
        let timed = rest
            .rsplit_once(" <")
            .and_then(|(text, time)| Some((text, Some(time.strip_suffix('>')?.parse().ok()?))));
        let (text, seconds) = timed.unwrap_or((rest, None));
        Some(Self { tid: tid.parse().ok()?, text: text.into(), seconds })
    }

    fn all(trace: &str) -> Result<Vec<Self>> {
        let parse = |line| Self::parse(line).with_context(|| format!("a garbled line: {line:?}"));
        trace.lines().map(parse).collect()
    }

    fn of(output: &Output) -> Result<Vec<Self>> {
        Self::all(&output.exits(0)?.stdout)
    }
}
