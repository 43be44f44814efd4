//! `stallscope funclat`: latency histograms of kernel functions.

mod calls;
mod report;

use std::{
    future::pending,
    path::PathBuf,
    process::ExitCode,
    sync::{Arc, Mutex},
    time::Duration,
};

use clap::Args;
use stallscope_analysis::text;
use stallscope_collectors::{
    funclat,
    funclat::{Listed, Mechanism, Pattern, Pool},
    platform::{Batch, Event, Problem, State, duration::parse_positive, lock},
};

use self::{calls::Calls, report::Report};
use super::{Signals, names, output::Destination, target};
use crate::{
    commands::target::Target,
    config::Config,
    runtime::{Runtime, Sink},
    terminal,
};

#[derive(Args)]
pub struct Arguments {
    /// Names, globs such as 'vfs_*', MODULE:NAME, or the presets %fs, %net and %reclaim
    #[arg(value_name = "FUNCTION", required = true, value_delimiter = ',')]
    functions: Vec<Pattern>,
    /// Probe nothing; show which of these functions can be probed, and how
    #[arg(long, conflicts_with_all = ["target", "duration", "maxactive"])]
    list: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Write to this file instead of stdout, which a command shares
    #[arg(short, long, value_name = "FILE", conflicts_with = "list")]
    output: Option<PathBuf>,
    /// `auto`, `fexit` or `kretprobe` [default: auto]
    #[arg(long)]
    mechanism: Option<Mechanism>,
    /// How many threads a kretprobe can follow at once; can be repeated [default: 2048]
    #[arg(long, value_name = "[FUNCTION=]N")]
    maxactive: Vec<Pool>,
    /// Also show the slowest calls and the slowest that failed, with the last branches before their return
    #[arg(long, conflicts_with = "list")]
    lbr: bool,
    /// With --lbr, how long a call must take to be slow [default: 100ms]
    #[arg(long, value_name = "DURATION", value_parser = parse_positive, requires = "lbr")]
    min_duration: Option<Duration>,
    /// How long to measure [default: 10s, or until the command ends]
    #[arg(long, value_parser = parse_positive)]
    duration: Option<Duration>,
    #[command(flatten)]
    target: Target,
}

#[derive(Default)]
struct Recorder {
    report: Mutex<Report>,
    calls: Mutex<Calls>,
    /// Some pass after a period, but still bear on the whole report.
    problems: Mutex<Vec<Problem>>,
}

impl Sink for Recorder {
    fn write(&self, _: &'static str, batch: Batch) {
        lock(&self.report).add(batch);
    }

    fn events(&self, events: Vec<Event>) {
        lock(&self.calls).add(events);
    }

    fn note(&self, _: &'static str, state: &State) {
        let mut problems = lock(&self.problems);
        if let Some(problem) = state.problem().filter(|problem| !problems.contains(problem)) {
            problems.push(problem.clone());
        }
    }
}

pub async fn run(arguments: Arguments, config: Config) -> anyhow::Result<ExitCode> {
    let mut services = target::services(&arguments.target, &config).await?;
    services.wants_events = arguments.lbr;
    let usual = config.collectors.funclat;
    let mechanism = arguments.mechanism.unwrap_or(usual.mechanism);
    if arguments.list {
        return list(&funclat::list(&arguments.functions, mechanism, &services)?, arguments.json);
    }
    let collector = funclat::Config {
        enabled: true,
        functions: arguments.functions,
        mechanism,
        maxactive_for: [usual.maxactive_for, arguments.maxactive].concat(),
        lbr: arguments.lbr,
        trace_failed: true,
        trace_threshold: arguments.min_duration.unwrap_or(usual.trace_threshold),
        ..usual
    };
    let output = Destination::prepare(arguments.output.as_deref())?;
    let mut signals = Signals::catch()?;
    let recorder = Arc::<Recorder>::default();
    let runtime = Runtime::start(vec![Arc::new(collector)], services, recorder.clone())?;
    let measured = async {
        tokio::select! {
            () = runtime.started() => {}
            signal = signals.next() => anyhow::bail!("stopped by {signal} while attaching"),
        }
        runtime.require_measuring(funclat::NAME).map_err(anyhow::Error::msg)?;
        let length = target::announce(&arguments.target, arguments.duration);
        let finish = async || {
            runtime.refresh().await;
            std::mem::take(&mut *lock(&recorder.report))
        };
        let outcome = target::watch(&arguments.target, signals, length, pending(), finish).await?;
        runtime.require_measuring(funclat::NAME).map_err(anyhow::Error::msg)?;
        anyhow::Ok(outcome)
    };
    let measured = measured.await;
    // Whatever happened, since some probes would outlive the process.
    runtime.stop().await;
    let (report, status) = measured?;
    names::wait(&runtime.services).await?;
    let calls = lock(&recorder.calls);
    let problems = lock(&recorder.problems);
    let page = if arguments.json {
        let mut page = report.json(&problems);
        if arguments.lbr {
            page["calls"] = calls.json();
        }
        format!("{page:#}\n")
    } else {
        report.render() + &calls.render()
    };
    output.write(page)?;
    problems.iter().for_each(|problem| terminal::print_error!("note: {problem}"));
    Ok(status)
}

fn list(functions: &[Listed], json: bool) -> anyhow::Result<ExitCode> {
    let row = |Listed { function, symbols, mechanism, problem }: &Listed| {
        let remark = match problem {
            Some(problem) if symbols.is_empty() => format!("{}. {}", problem.cause, problem.remedy),
            Some(problem) => problem.cause.clone(),
            None if symbols == std::slice::from_ref(function) => String::new(),
            None => symbols.join(", "),
        };
        vec![function.clone(), mechanism.map_or("-", Mechanism::name).into(), remark]
    };
    if json {
        terminal::print_json(&functions)?;
    } else {
        terminal::print(text::table(0, "lll", &functions.iter().map(row).collect::<Vec<_>>()))?;
    }
    let has_any = functions.iter().any(|function| function.mechanism.is_some());
    Ok(if has_any { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
