//! `stallscope lbr report`.

use std::{
    fs::File,
    io,
    os::{fd::AsFd, unix::fs::MetadataExt},
    path::Path,
    process::ExitCode,
};

use anyhow::{Context, anyhow};
use serde_json::json;
use stallscope_analysis::text;
use stallscope_collectors::lbr::file::{self, Error, Notes};

use super::{Display, Format, brstack::Brstack};
use crate::{commands::output, terminal, usage_error::UsageError};

const CANT_WRITE: &str = "can't write the report";

pub fn run(path: &Path, display: &Display) -> anyhow::Result<ExitCode> {
    let (name, input) = match path.to_str() {
        Some("-") => ("the input".into(), io::stdin().as_fd().try_clone_to_owned().map(File::from)),
        _ => (path.to_string_lossy(), File::open(path)),
    };
    let name = text::printable(&name);
    let input = input.with_context(|| format!("can't read {name}"))?;
    let identity =
        |file: io::Result<std::fs::Metadata>| file.ok().map(|file| (file.dev(), file.ino()));
    if display
        .output
        .as_ref()
        .is_some_and(|out| identity(out.metadata()) == identity(input.metadata()))
    {
        return Err(
            UsageError(format!("--output would overwrite {name}; give another file")).into()
        );
    }
    let explain = |error| match error {
        Error::Unreadable(problem) => anyhow!("{name} {problem}"),
        Error::Output(error) => anyhow!(error).context(CANT_WRITE),
    };
    let open = || output::stream(display.output.as_deref());

    let notes = if display.format == Format::Brstack {
        // Only for a sample, so that a wrong input empties no file.
        let mut out = None;
        let notes = file::samples(&input, |sample| match &mut out {
            Some(out) => Brstack::print(out, sample),
            None => out
                .insert(Brstack::new(
                    open().map_err(|error| io::Error::other(format!("{error:#}")))?,
                ))
                .print(sample),
        });
        let notes = notes.map_err(explain)?;
        out.map_or_else(|| open().map(Brstack::new), Ok)?.flush().context(CANT_WRITE)?;
        notes
    } else {
        let (profile, notes) = file::profile(&input).map_err(explain)?;
        let fields =
            json!({ "cut": notes.is_cut, "lost": notes.lost, "malformed": notes.malformed });
        display.show(&profile, fields, open()?).context(CANT_WRITE)?;
        notes
    };
    describe(notes).for_each(|note| terminal::print_error!("note: {name} {note}"));
    Ok(ExitCode::SUCCESS)
}

fn describe(notes: Notes) -> impl Iterator<Item = String> {
    let records = |count: u64| text::count(count as usize, "record");
    [
        notes.is_cut.then(|| "is cut off, or perf never finished it; all that is there was read".into()),
        (notes.lost > 0).then(|| format!("lacks {} that perf lost", records(notes.lost))),
        (notes.malformed > 0).then(|| format!("has {} too short to be read", records(notes.malformed))),
        notes.has_too_many_mappings.then(|| "has too many mappings to keep, so some code shows by its address".into()),
        notes.has_call_stacks.then(|| "was recorded with `--call-graph lbr`, so its entries are call stacks, not the last branches".into()),
    ]
    .into_iter()
    .flatten()
}
