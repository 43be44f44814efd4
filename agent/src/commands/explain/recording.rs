//! Opens a recording, and narrows it to a target.

use std::{
    fs::File,
    io::{self, ErrorKind, IsTerminal},
    path::Path,
};

use anyhow::anyhow;
use stallscope_analysis::{
    target::{Miss, resolve},
    text::{printable, timestamp},
};
use stallscope_model::{CgroupPath, Identity, Period, Selector, recording::Recording};

use super::is_dash;
use crate::{commands::target::Target, terminal, usage_error::UsageError};

pub fn open(path: &Path, target: &Target) -> anyhow::Result<Recording> {
    let mut recording = read(path)?;
    describe(&recording);
    select(&mut recording.period, target)?;
    // Again, to forget the workloads that were left out.
    Ok(Recording::new(recording.period, recording.node))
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

fn select(period: &mut Period, target: &Target) -> Result<(), UsageError> {
    let Some(wanted) = target.selector() else { return Ok(()) };
    // A process is known by its cgroup.
    let known = period.workloads.keys().filter_map(|name| match period.controls.is_process(name) {
        true => period.controls.cgroup_of(name).map(Identity::from),
        false => Some(name.clone()),
    });
    let known: Vec<_> = known.collect();
    let mut others = target.cgroup.iter().flat_map(readings).map(Selector::Cgroup);
    let found = resolve(&wanted, &known)
        .or_else(|miss| others.find_map(|other| resolve(&other, &known).ok()).ok_or(miss));
    period.select(&found.map_err(|miss| match miss {
        Miss::Ambiguous(message) => UsageError(message),
        Miss::Unknown(nearest) => UsageError(format!(
            "the recording has no {} {wanted}\n  {}Without a target, all of it is shown.",
            wanted.noun(),
            nearest.map_or(String::new(), |sentence| sentence + " ")
        )),
    })?);
    Ok(())
}
