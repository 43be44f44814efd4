//! Opens a recording, and narrows it to a target.

use std::{
    fs::File,
    io::{self, ErrorKind, IsTerminal},
    path::Path,
};

use anyhow::anyhow;
use stallscope_analysis::text::printable;
use stallscope_model::{CgroupPath, Level, Period, Selector, recording::Recording};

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
    // RFC 3339 has no later year than 9999.
    let is_printable = |time: &std::time::SystemTime| {
        time.duration_since(std::time::UNIX_EPOCH)
            .is_ok_and(|since| since.as_secs() < 253_402_300_800)
    };
    let end = period.end().and_then(|end| period.wall_time(end)).filter(is_printable);
    let end = end.map(|end| format!(" up to {}", humantime::format_rfc3339_seconds(end)));
    terminal::print_error!("Recorded{}{}.", node.unwrap_or_default(), end.unwrap_or_default());
}

/// What a path can mean. This machine's mounts say nothing of the recorded one's.
fn readings(path: &CgroupPath) -> Vec<CgroupPath> {
    let below_mount = path
        .as_str()
        .strip_prefix("/sys/fs/cgroup")
        .filter(|rest| rest.is_empty() || rest.starts_with('/'));
    // With cgroup v1, the first step names the hierarchy.
    let below_hierarchy =
        below_mount.and_then(|rest| rest.get(1..)?.split_once('/')).map(|(_, rest)| rest);
    let others = below_mount
        .into_iter()
        .chain(below_hierarchy)
        .filter_map(|rest| format!("/{rest}").parse().ok());
    [path.clone()].into_iter().chain(others).collect()
}

fn select(period: &mut Period, target: &Target) -> Result<(), UsageError> {
    let (wanted, selectors, known): (_, Vec<_>, Vec<&str>) = match (&target.cgroup, &target.pod) {
        (Some(path), _) => (
            format!("cgroup {path}"),
            readings(path).into_iter().map(Selector::Cgroup).collect(),
            period.workloads.keys().filter_map(|name| period.controls.cgroup_of(name)).collect(),
        ),
        (_, Some(pod)) => (
            format!("pod {pod}"),
            vec![Selector::Pod(pod.clone())],
            period
                .workloads
                .keys()
                .filter(|name| name.pod().is_some())
                .map(|name| &**name.at(Level::Pod))
                .collect(),
        ),
        (None, None) => return Ok(()),
    };
    let has_any = |selector: &&Selector| {
        period.workloads.keys().any(|name| period.controls.is_selected(name, selector))
    };
    let Some(selector) = selectors.iter().find(has_any) else {
        let nearest =
            known.into_iter().min_by_key(|&name| (strsim::levenshtein(name, &wanted), name));
        let hint =
            nearest.map(|name| format!("The nearest name in it is {name}. ")).unwrap_or_default();
        return Err(UsageError(format!(
            "the recording has no {wanted}\n  {hint}Without a target, all of it is shown."
        )));
    };
    period.select(selector);
    Ok(())
}
