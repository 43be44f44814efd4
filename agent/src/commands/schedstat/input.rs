//! Turns the user's files into two snapshots that belong together.

use std::{collections::BTreeMap, fs::File, io::Read, path::Path, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use stallscope_collectors::{
    platform::CpuSet,
    schedstat::{CpuField, MAX_BYTES, Snapshot},
};

use super::{
    pasted,
    recording::{Reading, Recording},
};

/// A recording holds two snapshots.
const MAX_FILE_BYTES: u64 = 2 * MAX_BYTES;

pub struct Interval {
    pub before: Snapshot,
    pub after: Snapshot,
    /// Plain copies tell none of the rest.
    pub elapsed: Option<Duration>,
    pub kernel: Option<String>,
    pub cpus: Option<CpuSet>,
    pub levels: BTreeMap<u32, Vec<String>>,
    /// The sysctl at the start and at the end.
    pub sysctl: [Option<bool>; 2],
}

enum Contents {
    Recording(Box<Interval>),
    Copies(Vec<Snapshot>),
}

pub fn load(file: &Path, later: Option<&Path>) -> anyhow::Result<Interval> {
    let mut copies = Vec::new();
    for path in [file].into_iter().chain(later) {
        match read(path).with_context(|| path.display().to_string())? {
            Contents::Recording(interval) if later.is_none() => return Ok(*interval),
            Contents::Recording(_) => bail!(
                "{} is a recording, which has both its snapshots\n  Report it alone, or compare two with `stallscope schedstat diff`.",
                path.display()
            ),
            Contents::Copies(found) => copies.extend(found),
        }
    }
    let names = match later {
        Some(later) => format!("{} and {}", file.display(), later.display()),
        None => file.display().to_string(),
    };
    let [before, after] = copies.try_into().map_err(|copies: Vec<_>| {
        anyhow!(
            "{names}: it takes two copies of /proc/schedstat, not {}\n  Use `stallscope schedstat report EARLIER LATER`, or put both in one file.",
            copies.len()
        )
    })?;
    ensure!(
        before != after,
        "{names}: both copies are the same\n  Take the second some time after the first."
    );
    Interval::between(before, after).context(names)
}

fn read(path: &Path) -> anyhow::Result<Contents> {
    let file = File::open(path)?;
    let too_large =
        || format!("it is larger than {} MiB, so it is no copy or recording", MAX_FILE_BYTES >> 20);
    ensure!(file.metadata()?.len() <= MAX_FILE_BYTES, too_large());
    let mut bytes = Vec::new();
    ensure!(
        file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 <= MAX_FILE_BYTES,
        too_large()
    );
    let text = pasted::decode(&bytes);
    Ok(match pasted::json(&text) {
        Some(json) => Contents::Recording(Box::new(Interval::recorded(Recording::parse(&json)?)?)),
        None => Contents::Copies(pasted::snapshots(&text)?),
    })
}

impl Interval {
    pub fn recorded(recording: Recording) -> anyhow::Result<Self> {
        let parse = |reading: &Reading, key| {
            Snapshot::parse(&reading.text)
                .with_context(|| format!("the text of `{key}` is damaged"))
        };
        let cpus = recording.cpus.as_deref().map(CpuSet::from_list).transpose();
        Ok(Self {
            elapsed: Some(Duration::from_nanos(recording.elapsed_nanoseconds)),
            cpus: cpus.map_err(|why| anyhow!("`cpus` is damaged: {why}"))?,
            sysctl: [recording.before.sched_schedstats, recording.after.sched_schedstats],
            kernel: recording.kernel,
            levels: recording.levels,
            ..Self::between(parse(&recording.before, "before")?, parse(&recording.after, "after")?)?
        })
    }

    fn between(before: Snapshot, after: Snapshot) -> anyhow::Result<Self> {
        const ONE_BOOT: &str = "Both must come from the same boot of one machine.";
        ensure!(
            before.version == after.version,
            "the snapshots have versions {} and {}\n  {ONE_BOOT} To compare two kernels, use `stallscope schedstat diff`.",
            before.version,
            after.version
        );
        let wrong_order = "the snapshots are in the wrong order";
        ensure!(
            before.jiffies <= after.jiffies,
            "{wrong_order}: timestamp {} comes before {}\n  Give the earlier one first. {ONE_BOOT}",
            before.jiffies,
            after.jiffies
        );
        for (old, new) in before.cpus.iter().filter_map(|old| Some((old, after.cpu(old.id)?))) {
            let fell =
                |&field: &CpuField| new.counters[field as usize] < old.counters[field as usize];
            if let Some(field) =
                CpuField::ALL.into_iter().filter(|field| field.is_basic()).find(fell)
            {
                bail!(
                    "{wrong_order}, or don't belong together: {} of cpu{} falls\n  Give the earlier one first. {ONE_BOOT}",
                    field.name(),
                    old.id
                );
            }
        }
        let levels = BTreeMap::new();
        Ok(Self {
            before,
            after,
            elapsed: None,
            kernel: None,
            cpus: None,
            levels,
            sysctl: [None; 2],
        })
    }
}
