//! `stallscope trace`: system calls with decoded arguments.

mod json;
mod lines;
mod summary;

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    path::PathBuf,
    process::ExitCode,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use anyhow::Context;
use clap::{Args, value_parser};
use stallscope_analysis::text;
use stallscope_collectors::{
    platform::{Problem, clock, duration::parse_positive},
    syscalls::{Lost, NAME, Request, Seen, Tracer, catalog::Selection, decode::Capture},
};
use stallscope_model::Clocks;

use self::{json::Json, lines::Lines, summary::Summary};
use super::{Signals, output, target};
use crate::{commands::target::Target, config::Config, terminal, usage_error::UsageError};

#[derive(Args)]
#[command(mut_group("target", |group| group.required(true)))]
pub struct Arguments {
    /// Show only these calls and classes, such as `openat,%network` or `!futex`
    #[arg(short = 'e', long, value_name = "LIST", value_delimiter = ',', default_value = "all")]
    calls: Vec<String>,
    /// Show only calls that took at least this long
    #[arg(long, value_name = "DURATION", value_parser = parse_positive)]
    min_duration: Option<Duration>,
    /// Show only calls that failed
    #[arg(long)]
    failed: bool,
    /// Print a table of counts and times in place of the calls
    #[arg(short = 'c', long)]
    summary: bool,
    /// Print JSON, one object a line
    #[arg(long)]
    json: bool,
    /// Begin each line with the time, in UTC
    #[arg(short, long, conflicts_with_all = ["json", "summary"])]
    timestamps: bool,
    /// Write to this file instead of stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// How much of each data buffer to show; 0 reads none
    #[arg(short = 's', long, value_name = "N", default_value_t = 32, value_parser = value_parser!(u16).range(..=4096))]
    buffer_bytes: u16,
    /// The size of the kernel's queue of calls, in MiB
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = value_parser!(u32).range(1..=1024))]
    ring_mib: u32,
    /// How long to trace [default: until the target ends, or Ctrl-C]
    #[arg(long, value_parser = parse_positive)]
    duration: Option<Duration>,
    #[command(flatten)]
    target: Target,
}

/// A way to show calls.
trait Printer: Send {
    /// Appends to `out`, which can't fail.
    fn add(&mut self, seen: &Seen, clocks: Clocks, out: &mut Vec<u8>) -> io::Result<()>;

    fn finish(&mut self, _lost: &Lost, _out: &mut Vec<u8>) -> io::Result<()> {
        Ok(())
    }
}

pub async fn run(arguments: Arguments, config: Config) -> anyhow::Result<ExitCode> {
    let selection = Selection::parse(&arguments.calls)
        .map_err(|mistake| UsageError(format!("--calls: {mistake}")))?;
    let services = target::services(&arguments.target, &config).await?;
    let request = Request {
        selection,
        capture: (!arguments.summary)
            .then_some(Capture { buffer_bytes: arguments.buffer_bytes, command_lines: true }),
        min_duration: arguments.min_duration.unwrap_or_default(),
        only_failed: arguments.failed,
        max_threads: config.collectors.syscalls.max_threads,
        ring_bytes: arguments.ring_mib << 20,
    };
    let printer: Box<dyn Printer> = match (arguments.summary, arguments.json) {
        (true, json) => Box::new(Summary::new(json)),
        (false, true) => Box::new(Json { has_cgroups: arguments.target.selector().is_some() }),
        (false, false) => Box::new(Lines { has_times: arguments.timestamps }),
    };
    let tracer =
        Tracer::start(request, &services).map_err(|state| anyhow::anyhow!("{NAME} is {state}"))?;
    // Only now, so that a trace that can't start empties no file.
    let out = output::stream(arguments.output.as_deref())?;
    let signals = Signals::catch()?;
    if arguments.target.command.is_empty() {
        terminal::print_error!("Tracing. Press Ctrl-C to finish.");
    }

    let detach = tracer.detacher();
    let read = move |must_stop: &AtomicBool| copy(tracer, printer, out, must_stop);
    let (outcome, status) = target::watch_beside(
        &arguments.target,
        signals,
        arguments.duration,
        &services,
        read,
        detach,
    )
    .await?;
    match outcome {
        Ok((lost, problem)) => terminal::print_error!("{}", describe(&lost, problem).trim_end()),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
        Err(error) => return Err(error).context("can't write the trace"),
    }
    Ok(status)
}

fn copy(
    mut tracer: Tracer,
    mut printer: Box<dyn Printer>,
    out: File,
    must_stop: &AtomicBool,
) -> io::Result<(Lost, Option<Problem>)> {
    let mut out = BufWriter::with_capacity(64 << 10, out);
    let mut line = Vec::new();
    let mut written = Ok(());
    let mut print =
        |seen: Seen, clocks, out: &mut BufWriter<File>, written: &mut io::Result<()>| {
            line.clear();
            if written.is_ok() {
                *written =
                    printer.add(&seen, clocks, &mut line).and_then(|()| out.write_all(&line));
            }
        };
    while !must_stop.load(Relaxed) {
        let clocks = clock::both();
        tracer.read(|seen| print(seen, clocks, &mut out, &mut written));
        std::mem::replace(&mut written, Ok(()))?;
        out.flush()?;
    }
    let clocks = clock::both();
    let (lost, problem) = tracer.finish(|seen| print(seen, clocks, &mut out, &mut written));
    written?;
    line.clear();
    printer.finish(&lost, &mut line)?;
    out.write_all(&line)?;
    out.flush()?;
    Ok((lost, problem))
}

fn describe(lost: &Lost, problem: Option<Problem>) -> String {
    let count = |number: u64, noun| text::count(number as usize, noun);
    let mut lines = format!("{} lost.\n", count(lost.calls, "call"));
    if lost.results > 0 {
        lines +=
            &format!("{} shown without a result, which was lost.\n", count(lost.results, "call"));
    }
    if lost.calls + lost.results > 0 {
        lines += "  Select fewer calls, write to a faster place, or raise --ring-mib.\n";
    }
    if lost.threads > 0 {
        lines += &format!(
            "A thread found no room {}, and its calls are missing.\n  Raise collectors.syscalls.max_threads.\n",
            count(lost.threads, "time")
        );
    }
    if lost.skipped_runs > 0 {
        lines += &format!(
            "The kernel skipped the tracer {} on this node, and each may hide a call.\n",
            count(lost.skipped_runs, "time")
        );
    }
    lines + &problem.map(|problem| format!("  {}\n", problem.remedy)).unwrap_or_default()
}
