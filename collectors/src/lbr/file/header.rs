//! What comes before and after the records of a `perf.data`.

use std::{fs::File, io::Read, os::unix::fs::FileExt};

use perf_event_open_sys::bindings::PERF_SAMPLE_BRANCH_CALL_STACK;
use rustc_hash::FxHashMap;

use super::Error;
use crate::lbr::record::{Fields, HEADER_BYTES, Header, Layout};

const MAGIC: u64 = u64::from_le_bytes(*b"PERFILE2");
const PIPE_HEADER_BYTES: u64 = 16;
const FILE_HEADER_BYTES: usize = 104;
const MAX_EVENTS: usize = 4096;
const MAX_IDS: usize = 1 << 20;
const MAX_SECTION_BYTES: u64 = 16 << 20;

const FEATURE_TRACING_DATA: u64 = 1 << 1;
const FEATURE_BUILD_IDS: u64 = 1 << 2;
const FEATURE_FOLDER: u64 = 1 << 24;

pub const RECORD_AGAIN: &str = "Copy or record it again.";

/// A file's events, and which of them each id stands for.
#[derive(Default)]
pub struct Events {
    pub layouts: Vec<Layout>,
    ids: FxHashMap<u64, u16>,
}

impl Events {
    /// `None` if the attributes are malformed, or there are too many.
    pub fn add(&mut self, attributes: &[u8], ids: &[u8]) -> Option<()> {
        const SAMPLE_ID_ALL: u64 = 1 << 18;
        let word = |offset| Fields(attributes.get(offset..)?).u64();
        if self.layouts.len() >= MAX_EVENTS || self.ids.len() + ids.len() / 8 > MAX_IDS {
            return None;
        }
        let index = self.layouts.len() as u16;
        self.layouts.push(Layout {
            sample_type: word(24)?,
            read_format: word(32)?,
            has_trailer: word(40)? & SAMPLE_ID_ALL != 0,
            // The oldest attributes end before it.
            branch_sample_type: word(72).unwrap_or(0),
        });
        self.ids.extend(ids.as_chunks().0.iter().map(|id| (u64::from_ne_bytes(*id), index)));
        Some(())
    }

    /// The index of a record's event. Those that perf made up itself go with the first.
    pub fn of(&self, record: &[u8]) -> Option<u16> {
        let id = self.layouts.first()?.id(record).filter(|_| self.layouts.len() > 1);
        Some(id.and_then(|id| self.ids.get(&id).copied()).unwrap_or(0))
    }

    pub fn have_call_stacks(&self) -> bool {
        let bit = u64::from(PERF_SAMPLE_BRANCH_CALL_STACK);
        self.layouts.iter().any(|layout| layout.branch_sample_type & bit != 0)
    }

    pub fn require_branches(&self) -> Result<(), Error> {
        if self.layouts.iter().any(Layout::has_branches) {
            return Ok(());
        }
        Err(Error::new(
            "has no branch stacks",
            "Record with `perf record -b`, on a machine that has branch records.",
        ))
    }
}

/// Where the records are.
#[derive(Clone, Copy)]
pub enum Head {
    /// They follow at once, and describe the events themselves.
    Pipe,
    /// The size is 0 if perf never finished the file.
    File { offset: u64, size: u64, features: u64 },
}

fn cut() -> Error {
    Error::new("is cut off before its first record", RECORD_AGAIN)
}

fn damaged() -> Error {
    Error::new("has a damaged header", RECORD_AGAIN)
}

fn section(file: &File, offset: u64, size: u64) -> Result<Vec<u8>, Error> {
    if size > MAX_SECTION_BYTES || offset > i64::MAX as u64 - size {
        return Err(damaged());
    }
    let mut bytes = vec![0; size as usize];
    file.read_exact_at(&mut bytes, offset).map_err(|error| match error.kind() {
        std::io::ErrorKind::UnexpectedEof => cut(),
        std::io::ErrorKind::NotSeekable => Error::new(
            "is a pipe, but wasn't recorded for one",
            "Give the file's own name, or record with `perf record -o -`.",
        ),
        _ => Error::reading(error),
    })?;
    Ok(bytes)
}

fn check_magic(start: &[u8]) -> Result<(), Error> {
    let packers: [(&[u8], _); 4] = [
        (b"\x1f\x8b", "gzip"),
        (b"\x28\xb5\x2f\xfd", "zstd"),
        (b"\xfd7zXZ", "xz"),
        (b"BZh", "bzip2"),
    ];
    if let Some((_, tool)) = packers.iter().find(|(magic, _)| start.starts_with(magic)) {
        let remedy = format!("Unpack it with `{tool} -d`.");
        return Err(Error::new(format!("is compressed with {tool}"), &remedy));
    }
    match Fields(start).u64() {
        Some(MAGIC) => Ok(()),
        Some(magic) if magic == MAGIC.swap_bytes() => Err(Error::new(
            "was recorded on a machine of the other byte order",
            "Read it with `perf script -F brstack`.",
        )),
        None if start.is_empty() => Err(Error::new("is empty", RECORD_AGAIN)),
        None if MAGIC.to_ne_bytes().starts_with(start) => Err(cut()),
        _ => Err(Error::new("is not a perf.data", "Give a file that `perf record -b` wrote.")),
    }
}

impl Head {
    pub fn read(mut file: &File, events: &mut Events) -> Result<Self, Error> {
        let folder = || {
            Error::new("is a folder, or part of one", "Give a file recorded without `--threads`.")
        };
        let mut start = Vec::new();
        (&mut file).take(PIPE_HEADER_BYTES).read_to_end(&mut start).map_err(|error| match error
            .kind()
        {
            std::io::ErrorKind::IsADirectory => folder(),
            _ => Error::reading(error),
        })?;
        check_magic(&start)?;
        if Fields(&start[8..]).u64().ok_or_else(cut)? == PIPE_HEADER_BYTES {
            return Ok(Self::Pipe);
        }
        let header = section(file, 0, FILE_HEADER_BYTES as u64)?;
        let [_, _, entry_size, events_at, events_size, offset, size, _, _, features, ..]: [u64;
            13] = bytemuck::pod_read_unaligned(&header);
        if features & FEATURE_FOLDER != 0 {
            return Err(folder());
        }
        if entry_size == 0 || offset > i64::MAX as u64 {
            return Err(damaged());
        }
        for entry in section(file, events_at, events_size)?.chunks(entry_size as usize) {
            let (attributes, ids) = entry.split_last_chunk::<16>().ok_or_else(damaged)?;
            let [ids_at, ids_size]: [u64; 2] = bytemuck::cast(*ids);
            events.add(attributes, &section(file, ids_at, ids_size)?).ok_or_else(damaged)?;
        }
        events.require_branches()?;
        Ok(Self::File { offset, size, features })
    }

    /// Shows `each` the path and build ID of the binaries that perf lists after the records.
    pub fn build_ids(self, file: &File, mut each: impl FnMut(&[u8], &[u8])) -> Option<()> {
        let Self::File { offset, size, features } = self else { return None };
        if features & FEATURE_BUILD_IDS == 0 || size == 0 {
            return None;
        }
        // A table gives the place of each feature that is present.
        let skipped = 16 * u64::from((features & (FEATURE_TRACING_DATA | 1)).count_ones());
        let place = section(file, offset.checked_add(size)?.checked_add(skipped)?, 16).ok()?;
        let [offset, size]: [u64; 2] = bytemuck::pod_read_unaligned(&place);
        let list = section(file, offset, size).ok()?;
        let mut rest = Fields(&list);
        loop {
            let mut fields = Fields(rest.bytes(Header::of(rest.0)?.size)?);
            fields.bytes(HEADER_BYTES + 4)?;
            let id = &fields.bytes(24)?[..20];
            each(fields.text(), id);
        }
    }
}
