//! `explain`: the verdict for some pods, with its chain followed across nodes.

use std::{
    fs::{self, File},
    io::{self, IsTerminal, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, anyhow, bail, ensure};
use clap::Args;
use jiff::tz::TimeZone;
use stallscope_analysis::{
    render::{Format, States, cluster, render},
    times::{Past, Time},
};
use stallscope_model::recording::Recording;
use tempfile::NamedTempFile;

use crate::{
    addresses::follow_chains,
    options::Options,
    survey::Survey,
    target::{Target, Wanted},
    terminal,
};

const USUAL: Time = Time::ago(Duration::from_mins(5));

#[derive(Args)]
#[command(mut_group("target", |group| group.arg("from")))]
pub struct Arguments {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    past: Past,
    /// What to print
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    /// Show the stacks of these states or classes, separated by commas, or `all` [default: stalled,waiting]
    #[arg(long, value_name = "STATES")]
    state: Option<States>,
    /// Also write all that the nodes said to this file, for --from
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Ask no cluster; read a file that --save wrote
    #[arg(long, value_name = "FILE", conflicts_with_all = ["past", "save"])]
    from: Option<PathBuf>,
}

/// Only its owner can read it. It takes the file's place once it is whole.
fn draft_for(path: &Path) -> anyhow::Result<NamedTempFile> {
    let is_other = fs::symlink_metadata(path).is_ok_and(|there| !there.is_file());
    ensure!(
        path != "-" && !is_other,
        "--save takes a plain file, and {} isn't one",
        path.display()
    );
    let folder = path.parent().unwrap_or(Path::new("."));
    // The draft's own name would only confuse.
    NamedTempFile::new_in(folder)
        .map_err(|error| anyhow!("can't write {}: {}", path.display(), error.kind()))
}

fn save(mut draft: NamedTempFile, path: &Path, bytes: &[u8]) -> io::Result<()> {
    draft.write_all(bytes)?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    Ok(())
}

async fn ask(wanted: &Wanted, past: Past, options: &Options) -> anyhow::Result<Recording> {
    let mut survey = Survey::begin(options, past, USUAL).await?;
    let missing = wanted.ask(&mut survey).await?;
    follow_chains(&mut survey, true).await;
    let mut cluster = survey.finish()?;
    if let Some(missing) = missing {
        bail!([missing].into_iter().chain(cluster.problems).collect::<Vec<_>>().join("\n  "));
    }
    // A node that wasn't measuring then can have had the pod too.
    cluster.parts.retain(|part| {
        let has_gap = part
            .period
            .stretch
            .as_ref()
            .is_some_and(|one| !one.unmeasured.is_empty() || !one.problems.is_empty());
        has_gap || !part.period.workloads.is_empty()
    });
    Ok(Recording::of_cluster(cluster))
}

pub async fn run(arguments: Arguments, options: &Options) -> anyhow::Result<()> {
    let Arguments { target, past, output, state, save: file, from } = arguments;
    ensure!(
        output != Format::Pprof || !io::stdout().is_terminal(),
        "a pprof profile is binary; redirect it to a file"
    );
    let draft = file.as_deref().map(draft_for).transpose()?;
    let mut recording = match from {
        Some(path) => {
            let name = path.display();
            let input = File::open(&path).with_context(|| format!("can't read {name}"))?;
            Recording::read(input).map_err(|error| anyhow!("{name} {error}"))?
        }
        None => ask(&target.parse()?, past, options).await?,
    };
    let mut saved = Ok(());
    if let Some((draft, path)) = draft.zip(file) {
        let bytes = recording.into_bytes()?;
        saved =
            save(draft, &path, &bytes).with_context(|| format!("can't write {}", path.display()));
        // The report is made from the file, so that `--from` is sure to give the same.
        recording = Recording::read(&bytes[..])?;
    }
    terminal::print(match &recording.cluster {
        Some(nodes) => {
            terminal::tell(&cluster::describe(nodes, &TimeZone::system()));
            cluster::explain(nodes, output, state.as_ref())?
        }
        None => render(&recording.period, output, state.as_ref())?,
    })?;
    saved
}
