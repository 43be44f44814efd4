//! `stallscope schedstat record`.

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::Context;
use stallscope_collectors::{
    duration,
    schedstat::{Snapshot, Source, Topology},
};
use tempfile::NamedTempFile;

use super::{
    Record,
    input::Interval,
    recording::{self, Reading, Recording},
    report::{Report, require_online},
};
use crate::{
    commands::{Signals, child::run_command},
    config::Config,
    text,
};

const USUAL_DURATION: Duration = Duration::from_secs(10);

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
        eprintln!(
            "note: kernel.sched_schedstats is 0. To record wakeups and load balancing too, add --enable-sysctl as root."
        );
    }

    let (start, (_, before)) = (Instant::now(), read(&mut source)?);
    let status = if let Some((program, rest)) = arguments.command.split_first() {
        run_command(program, rest, &mut signals).await?
    } else {
        let length = arguments.duration.unwrap_or(USUAL_DURATION);
        eprintln!("Recording for {}. Press Ctrl-C to finish early.", duration::format(length));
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
        eprintln!("note: {note}");
    }
    output.write(json.as_bytes()).with_context(unwritable)?;
    eprintln!("Saved {path:?}, covering {}.", text::seconds(elapsed.as_secs_f64()));
    Ok(status)
}

fn read(source: &mut Source) -> anyhow::Result<(Snapshot, Reading)> {
    let snapshot = source.read().context("schedstat")?;
    Ok((snapshot, Reading { sched_schedstats: source.is_counting(), text: source.text().into() }))
}

/// Checked before recording, so that a bad path costs no measurement.
enum Output {
    /// A file, which is replaced only by a whole recording.
    File { path: PathBuf, permissions: Option<Permissions> },
    /// A pipe or a device.
    Stream(File),
}

impl Output {
    fn prepare(path: &Path) -> io::Result<Self> {
        let (path, permissions) = match File::options().write(true).open(path) {
            Ok(file) if !file.metadata()?.is_file() => return Ok(Self::Stream(file)),
            Ok(file) => (path.canonicalize()?, Some(file.metadata()?.permissions())),
            Err(error) if error.kind() == io::ErrorKind::NotFound => (path.into(), None),
            Err(error) => return Err(error),
        };
        draft_beside(&path)?;
        Ok(Self::File { path, permissions })
    }

    fn write(self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Stream(mut stream) => stream.write_all(bytes),
            Self::File { path, permissions } => {
                let mut draft = draft_beside(&path)?;
                draft.write_all(bytes)?;
                if let Some(permissions) = permissions {
                    draft.as_file().set_permissions(permissions)?;
                }
                draft.as_file().sync_all()?;
                draft.persist(path)?;
                Ok(())
            }
        }
    }
}

fn draft_beside(path: &Path) -> io::Result<NamedTempFile> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let draft =
        tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder);
    // The draft's own name would only confuse.
    draft.map_err(|error| error.kind().into())
}
