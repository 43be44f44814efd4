//! Opens a recording or a stored history, and narrows it to a target.

use std::{
    fs::File,
    io::{self, ErrorKind, IsTerminal},
    path::Path,
};

use anyhow::{anyhow, bail};
use jiff::{Zoned, tz::TimeZone};
use stallscope_analysis::{
    render::cluster,
    target::{Miss, resolve},
    text::{printable, timestamp},
    times::{self, Past, Time},
};
use stallscope_model::{CgroupPath, Identity, Moment, Period, Selector, recording::Recording};

use super::target::Target;
use crate::{stored::Reader, terminal, usage_error::UsageError};

pub fn is_dash(path: &Path) -> bool {
    path == Path::new("-")
}

/// Only a history has a `past` to choose from.
pub fn open(path: &Path, past: Past, target: &Target) -> anyhow::Result<Recording> {
    let mut recording = if !is_dash(path) && path.is_dir() {
        open_history(path, past)?
    } else if past.is_given() && (is_dash(path) || path.exists()) {
        let reason = "a recording is one stretch, so --since, --until and --at can't be used with it; give the directory of a history";
        return Err(UsageError(reason.into()).into());
    } else {
        read(path)?
    };
    if let Some(mut cluster) = recording.cluster {
        terminal::print_error!("{}", cluster::describe(&cluster, &TimeZone::system()));
        if let Some(found) = find(cluster.parts.iter().map(|part| &part.period), target)? {
            cluster.select(&found);
        }
        return Ok(Recording::of_cluster(cluster));
    }
    describe(&recording);
    describe_stretch(&recording.period);
    if let Some(found) = find([&recording.period], target)? {
        recording.period.select(&found);
    }
    // Again, to forget the workloads that were left out.
    Ok(Recording::new(recording.period, recording.node))
}

pub fn open_history(path: &Path, mut past: Past) -> anyhow::Result<Recording> {
    let name = path.display();
    let reader = Reader::open(path).map_err(|error| match error.kind() {
        ErrorKind::PermissionDenied => anyhow!(
            "can't read {name}: {error}\n  A history is readable by its owner only. Use sudo."
        ),
        _ => anyhow!("can't read {name}: {error}"),
    })?;
    let Some(stored) = reader.span() else {
        bail!(
            "{name} is a directory with no history in it\n  Give the agent's history.directory, such as /var/lib/stallscope/history, or one recording."
        );
    };
    past.since = past.since.or((!past.is_given()).then_some(Time::OLDEST));
    let now = Zoned::now();
    let range = past.resolve(&now).map_err(|reason| UsageError(format!("--{reason}")))?;
    let (sum, node) = reader.sum(range, Moment::MAX);
    // Without an end, a dead node's history would close with a gap up to today.
    let period = sum.answer(range, stored.end.max(range.start.unwrap_or_default()));
    if let Some(stretch) = period.stretch.as_ref().filter(|_| period.end().is_none()) {
        let zone = now.time_zone();
        bail!(
            "{}\n  Its files are from {}.",
            times::nothing_measured(stretch, zone),
            times::span(stored, zone)
        );
    }
    Ok(Recording::new(period, node))
}

/// On stderr, so that the report is the same in every zone.
pub fn describe_stretch(period: &Period) {
    if let Some(stretch) = &period.stretch {
        terminal::print_error!("{}", times::describe(stretch, &TimeZone::system()));
    }
}

fn read(path: &Path) -> anyhow::Result<Recording> {
    if is_dash(path) {
        if io::stdin().is_terminal() {
            return Err(UsageError(
                "--from - reads stdin, which is a terminal; pipe a recording in, or name its file"
                    .into(),
            )
            .into());
        }
        return Recording::read(io::stdin().lock()).map_err(|error| anyhow!("the input {error}"));
    }
    let name = path.display();
    let file = File::open(path).map_err(|error| match error.kind() {
        ErrorKind::PermissionDenied => anyhow!(
            "can't read {name}: {error}\n  A recording is readable by its owner only. If sudo made it, take it over with `sudo chown $USER`."
        ),
        _ => anyhow!("can't read {name}: {error}"),
    })?;
    Recording::read(file).map_err(|error| anyhow!("{name} {error}"))
}

/// On stderr, so that the report is the same as when it was saved.
fn describe(Recording { node, period, .. }: &Recording) {
    let node = node.as_deref().map(|name| format!(" on {}", printable(name)));
    let end = period.end().and_then(|end| timestamp(period.wall_time(end)?));
    let end = end.map(|end| format!(" up to {end}"));
    terminal::print_error!("Recorded{}{}.", node.unwrap_or_default(), end.unwrap_or_default());
}

/// What else a path can mean. This machine's mounts say nothing of the recorded one's.
fn readings(path: &CgroupPath) -> Vec<CgroupPath> {
    let below_mount = path
        .as_str()
        .strip_prefix("/sys/fs/cgroup")
        .filter(|rest| rest.is_empty() || rest.starts_with('/'));
    // With cgroup v1, the first step names the hierarchy.
    let below_hierarchy =
        below_mount.and_then(|rest| rest.get(1..)?.split_once('/')).map(|(_, rest)| rest);
    below_mount
        .into_iter()
        .chain(below_hierarchy)
        .filter_map(|rest| format!("/{rest}").parse().ok())
        .collect()
}

fn find<'a>(
    periods: impl IntoIterator<Item = &'a Period>,
    target: &Target,
) -> Result<Option<Selector>, UsageError> {
    let Some(wanted) = target.selector() else { return Ok(None) };
    // A process is known by its cgroup.
    let mut known = Vec::new();
    for period in periods {
        known.extend(period.workloads.keys().filter_map(|name| {
            match period.controls.is_process(name) {
                true => period.controls.cgroup_of(name).map(Identity::from),
                false => Some(name.clone()),
            }
        }));
    }
    let mut others = target.cgroup.iter().flat_map(readings).map(Selector::Cgroup);
    let found = resolve(&wanted, &known)
        .or_else(|miss| others.find_map(|other| resolve(&other, &known).ok()).ok_or(miss));
    found.map(Some).map_err(|miss| match miss {
        Miss::Ambiguous(message) => UsageError(message),
        Miss::Unknown(nearest) => UsageError(format!(
            "the recording has no {} {wanted}\n  {}Without a target, all of it is shown.",
            wanted.noun(),
            nearest.map_or(String::new(), |sentence| sentence + " ")
        )),
    })
}
