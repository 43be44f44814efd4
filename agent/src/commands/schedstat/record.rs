//! `stallscope schedstat record`.

use std::{
    fs,
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::Context;
use stallscope_analysis::text;
use stallscope_collectors::{
    platform::duration,
    schedstat::{Snapshot, Source, Topology},
};

use super::{
    Record,
    input::Interval,
    recording::{self, Reading, Recording},
    report::{Report, require_online},
};
use crate::{
    commands::{Signals, child::run_command, output::Output},
    config::Config,
    terminal,
};

const DEFAULT_DURATION: Duration = Duration::from_secs(10);

pub async fn run(arguments: &Record, config: &Config) -> anyhow::Result<ExitCode> {
    // Caught first, so that they can't end the process with the sysctl changed.
    let mut signals = Signals::catch()?;
    let mut source = Source::new(&config.host);
    let mut topology = Topology::of(&config.host);
    let (first, _) = read(&mut source)?;
    topology.learn(&first.cpus);
    if let Some(cpus) = &arguments.cpus {
        require_online(cpus, |cpu| first.cpu(cpu).is_some())?;
    }
    let path = &arguments.output;
    let unwritable = || format!("can't write {path:?}");
    let output = Output::prepare(path).with_context(unwritable)?;
    if arguments.enable_sysctl || config.collectors.schedstat.enable_sysctl {
        source.switch_on()?;
    }
    if source.is_counting() == Some(false) {
        terminal::print_error!(
            "note: kernel.sched_schedstats is 0. To record wakeups and load balancing too, add --enable-sysctl as root."
        );
    }

    let (start, (_, before)) = (Instant::now(), read(&mut source)?);
    let status = if let Some((program, rest)) = arguments.command.split_first() {
        run_command(program, rest, false, &mut signals).await?
    } else {
        let length = arguments.duration.unwrap_or(DEFAULT_DURATION);
        terminal::print_error!(
            "Recording for {}. Press Ctrl-C to finish early.",
            duration::format(length)
        );
        tokio::select! {
            () = tokio::time::sleep(length) => {}
            _ = signals.next() => {}
        }
        ExitCode::SUCCESS
    };
    let (elapsed, (last, after)) = (start.elapsed(), read(&mut source)?);
    drop(source);

    topology.learn(&last.cpus);
    let kernel = fs::read_to_string(config.host.procfs.join("sys/kernel/osrelease"));
    let recording = Recording {
        format: recording::FORMAT.into(),
        format_version: recording::VERSION,
        kernel: kernel.ok().map(|release| release.trim().into()),
        elapsed_nanoseconds: elapsed.as_nanos() as u64,
        cpus: arguments.cpus.as_ref().map(ToString::to_string),
        levels: last.cpus.iter().map(|cpu| (cpu.id, topology.levels(cpu))).collect(),
        before,
        after,
    };
    let json = serde_json::to_string_pretty(&recording)? + "\n";
    for note in Report::of(&Interval::recorded(recording)?, None)?.notes {
        terminal::print_error!("note: {note}");
    }
    output.write(json.as_bytes()).with_context(unwritable)?;
    terminal::print_error!("Saved {path:?}, covering {}.", text::seconds(elapsed.as_secs_f64()));
    Ok(status)
}

fn read(source: &mut Source) -> anyhow::Result<(Snapshot, Reading)> {
    let snapshot = source.read().context("schedstat")?;
    Ok((snapshot, Reading { sched_schedstats: source.is_counting(), text: source.text().into() }))
}
