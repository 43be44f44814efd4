//! `stallscope lbr sample`.

use std::{
    io,
    process::ExitCode,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, anyhow};
use clap::{Args, value_parser};
use serde_json::{Map, Value, json};
use stallscope_collectors::{
    lbr,
    lbr::{Event, Sampler},
    platform::{branches::Filter, duration::parse_positive},
};

use super::{Display, Format, brstack::Brstack};
use crate::{
    commands::{Signals, names, output, target, target::Target},
    config::Config,
    terminal,
    usage_error::UsageError,
};

const CANT_WRITE: &str = "can't write the samples";

#[derive(Args)]
pub struct Arguments {
    /// Samples a second on each CPU
    #[arg(short = 'F', long, value_name = "N", default_value_t = 999, value_parser = value_parser!(u32).range(1..=i64::from(lbr::Config::MAX_FREQUENCY)))]
    frequency: u32,
    /// Which branches to record, such as `any_call,u` [default: collectors.lbr.filter]
    #[arg(short = 'j', long, value_name = "LIST")]
    filter: Option<Filter>,
    /// `hardware`; or `cpu-clock`, whose samples hold no branches [default: collectors.lbr.event]
    #[arg(long)]
    event: Option<Event>,
    /// How long to sample [default: 10s, or until the command ends]
    #[arg(long, value_parser = parse_positive)]
    duration: Option<Duration>,
    #[command(flatten)]
    display: Display,
    #[command(flatten)]
    target: Target,
}

pub async fn run(arguments: Arguments, config: Config) -> anyhow::Result<ExitCode> {
    let Arguments { frequency, filter, event, duration, display, target } = arguments;
    let usual = config.collectors.lbr.clone();
    let filter = filter.unwrap_or(usual.filter);
    let event = event.unwrap_or(usual.event);
    let is_brstack = display.format == Format::Brstack;
    if is_brstack && event == Event::CpuClock {
        let mistake = "samples of cpu-clock hold no branches to print; leave out --format brstack";
        return Err(UsageError(mistake.into()).into());
    }
    let services = Arc::new(target::services(&target, &config).await?);
    let mut sampler = Sampler::start(&lbr::Config { frequency, filter, event, ..usual }, &services)
        .map_err(|state| anyhow!("{} is {state}", lbr::NAME))?;
    // Only now, so that a run that can't start empties no file.
    let out = output::stream(display.output.as_deref())?;
    let mut lines = is_brstack.then(|| out.try_clone().map(Brstack::new)).transpose()?;
    let signals = Signals::catch()?;
    let length = target::announce(&target, duration);

    let read = move |must_stop: &AtomicBool| -> io::Result<Sampler> {
        loop {
            let is_last = must_stop.load(Relaxed);
            let mut written = Ok(());
            sampler.read(|sample| {
                if let (Some(lines), Ok(())) = (&mut lines, &written) {
                    written = lines.print(sample);
                }
            });
            written.and(lines.as_mut().map_or(Ok(()), Brstack::flush))?;
            if is_last {
                return Ok(sampler);
            }
            sampler.wait();
        }
    };
    let (outcome, status) =
        target::watch_beside(&target, signals, length, &services, read, || ()).await?;
    let mut sampler = match outcome {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(status),
        outcome => outcome.context(CANT_WRITE)?,
    };
    let mut gained = sampler.take();
    let limitation = sampler.limitation();
    drop(sampler);

    let lost = gained.lost.by_reason();
    if !is_brstack {
        names::wait(&services).await?;
        gained.profile.absorb();
        let lost: Map<_, _> =
            lost.iter().map(|&(reason, n)| (reason.into(), Value::from(n))).collect();
        display.show(&gained.profile, json!({ "dropped": lost }), out).context(CANT_WRITE)?;
    }
    for (reason, count) in lost.into_iter().filter(|&(_, count)| count > 0) {
        terminal::print_error!("note: {count} dropped ({reason})");
    }
    if gained.lost.ring_full > 0 {
        terminal::print_error!("  Lower --frequency, or raise collectors.lbr.ring_kib.");
    }
    limitation.inspect(|problem| terminal::print_error!("note: {problem}"));
    Ok(status)
}
