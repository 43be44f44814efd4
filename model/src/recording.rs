//! A period in a file: a line with the format's name and version, then CBOR in gzip.

use std::io::{self, BufRead, BufReader, Read, Write};

use flate2::{Compression, bufread::GzDecoder, write::GzEncoder};
use serde::{Deserialize, Serialize};

use crate::{Cluster, Period};

const MAGIC: &str = "stallscope recording ";
/// It rises only if an older reader would misread the file. Readers pass over fields that they don't know.
const VERSION: u32 = 1;
/// Both in the file and unpacked.
pub const MAX_BYTES: u64 = 64 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub struct Recording {
    /// The release that wrote it.
    pub written_by: String,
    pub node: Option<String>,
    pub period: Period,
    /// What the kubectl plugin saved. The period is then empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<Cluster>,
}

/// Each completes a sentence that begins with the file's name.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("is empty\n  Make a recording with `stallscope explain --save FILE`.")]
    Empty,
    #[error(
        "is not a recording of stallscope explain\n  Make one with --save FILE. What --output writes can't be read back, and `stallscope schedstat` and `stallscope lbr` read their own files."
    )]
    Foreign,
    #[error(
        "has format version {0}, and this release reads up to version {VERSION}\n  Open it with a newer stallscope."
    )]
    Newer(u32),
    #[error(
        "was changed on its way, as if it were text\n  Copy it again as binary. With ssh or kubectl exec, leave out -t."
    )]
    TreatedAsText,
    #[error("is cut short\n  Copy or save it again, and check that the disk has room.")]
    CutShort,
    #[error("is damaged: {0}\n  Copy or save it again.")]
    Damaged(String),
    #[error("holds more than the limit of {} MiB, so stallscope didn't write it\n  Copy or save it again.", MAX_BYTES >> 20)]
    TooLarge,
    #[error("can't be read: {0}")]
    Unreadable(#[from] io::Error),
}

impl Recording {
    pub fn new(mut period: Period, node: Option<String>) -> Self {
        // A recording gets passed on, so it names no workload that it needn't.
        period.forget_bystanders();
        Self { written_by: env!("CARGO_PKG_VERSION").into(), node, period, cluster: None }
    }

    pub fn of_cluster(mut cluster: Cluster) -> Self {
        cluster.parts.iter_mut().for_each(|part| part.period.forget_bystanders());
        Self { cluster: Some(cluster), ..Self::new(Period::default(), None) }
    }

    /// If it would be too large to open, its smallest stacks and workloads are folded into remainders.
    pub fn into_bytes(self) -> io::Result<Vec<u8>> {
        self.into_bytes_within(MAX_BYTES)
    }

    fn into_bytes_within(mut self, limit: u64) -> io::Result<Vec<u8>> {
        let mut content = Vec::new();
        loop {
            content.clear();
            ciborium::into_writer(&self, &mut content).map_err(io::Error::other)?;
            if content.len() as u64 <= limit {
                break;
            }
            let parts = self.cluster.iter_mut().flat_map(|cluster| &mut cluster.parts);
            let periods = parts.map(|part| &mut part.period).chain([&mut self.period]);
            if periods.map(halve).filter(|&was_halved| was_halved).count() == 0 {
                return Err(io::Error::other("the recording can't be made to fit its size limit"));
            }
        }
        let mut gzip =
            GzEncoder::new(format!("{MAGIC}{VERSION}\n").into_bytes(), Compression::default());
        gzip.write_all(&content)?;
        gzip.finish()
    }

    pub fn read(input: impl Read) -> Result<Self, Error> {
        let mut input = BufReader::new(input);
        check_header(&mut input)?;
        // Apart from unpacking, so that a failing disk doesn't pass for a damaged file.
        let packed = read_to_limit(input)?.ok_or(Error::TooLarge)?;
        let content =
            read_to_limit(GzDecoder::new(&packed[..])).map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => Error::CutShort,
                _ => Error::Damaged(error.to_string()),
            })?;
        let content = content.ok_or(Error::TooLarge)?;
        ciborium::from_reader(&content[..]).map_err(|error| match error {
            ciborium::de::Error::Semantic(_, reason) => {
                Error::Damaged(reason.chars().take(200).collect())
            }
            _ => Error::Damaged("its content is not CBOR".into()),
        })
    }
}

/// Halves whichever list is longest. Returns whether there was one to halve.
fn halve(period: &mut Period) -> bool {
    let workloads = period.workloads.len();
    let stacks = period.stacks.iter().filter(|waits| waits.stack.is_some()).count();
    let open_waits = period.open_waits.len();
    match workloads.max(stacks).max(open_waits) {
        ..=2 => return false,
        longest if longest == stacks => period.shrink(workloads, stacks / 2),
        longest if longest == workloads => period.shrink(workloads / 2, stacks),
        _ => {
            period.open_waits.sort_by_key(|wait| (!wait.is_stuck(), std::cmp::Reverse(wait.age)));
            crate::keep_fairly(&mut period.open_waits, open_waits / 2, |wait| {
                wait.thread.workload.clone()
            });
            period.dropped += (open_waits - period.open_waits.len()) as u64;
        }
    }
    true
}

/// `None` if there is more than [`MAX_BYTES`].
fn read_to_limit(input: impl Read) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    let length = input.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    Ok((length as u64 <= MAX_BYTES).then_some(bytes))
}

fn check_header(input: &mut impl BufRead) -> Result<(), Error> {
    let mut line = Vec::new();
    input.take(64).read_until(b'\n', &mut line)?;
    let line = String::from_utf8_lossy(&line);
    let Some(rest) = line.strip_prefix(MAGIC) else {
        return Err(match &*line {
            "" => Error::Empty,
            start if MAGIC.starts_with(start) => Error::CutShort,
            // With a byte-order mark, or in UTF-16, as PowerShell's `>` makes it.
            start if start.replace('\0', "").contains(MAGIC) => Error::TreatedAsText,
            _ => Error::Foreign,
        });
    };
    match rest.strip_suffix('\n').ok_or(Error::CutShort)? {
        version if version.ends_with('\r') => Err(Error::TreatedAsText),
        version => match version.parse() {
            Ok(1..=VERSION) => Ok(()),
            Ok(newer @ 1..) => Err(Error::Newer(newer)),
            _ => Err(Error::Foreign),
        },
    }
}

#[cfg(test)]
mod tests;
