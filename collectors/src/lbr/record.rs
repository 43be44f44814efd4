//! The decoder of perf records, whether they come from a ring or a file.

use perf_event_open_sys::bindings::*;

use crate::platform::branches::Entry;

pub const HEADER_BYTES: usize = 8;

/// What is left of a record. Each reading is `None` past the end.
#[derive(Clone, Copy)]
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes(N)?.try_into().ok()
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_ne_bytes)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_ne_bytes)
    }

    pub fn words(&mut self, count: u64) -> Option<&'a [u8]> {
        self.bytes(count.checked_mul(8)?.try_into().ok()?)
    }

    pub fn text(self) -> &'a [u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

#[derive(Clone, Copy)]
pub struct Header {
    pub kind: u32,
    pub misc: u32,
    /// Of the whole record.
    pub size: usize,
}

impl Header {
    /// `None` if it is cut, or gives a size that no record can have.
    pub fn of(record: &[u8]) -> Option<Self> {
        let mut fields = Fields(record);
        let kind = fields.u32()?;
        let [misc, size] = [fields.array()?, fields.array()?].map(u16::from_ne_bytes);
        (usize::from(size) >= HEADER_BYTES).then_some(Self {
            kind,
            misc: misc.into(),
            size: size.into(),
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sample<'a> {
    /// A field that the event doesn't have is 0.
    pub ip: u64,
    pub pid: u32,
    pub tid: u32,
    /// The id of the thread's cgroup under the `perf_event` controller.
    pub cgroup: u64,
    /// The bytes of the entries. `None` if the event has no branch stack.
    pub branches: Option<&'a [u8]>,
}

impl Sample<'_> {
    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        Entry::all(self.branches.unwrap_or_default())
    }
}

/// Code that a process, or the kernel, has mapped.
#[derive(Debug, PartialEq, Eq)]
pub struct Mapping<'a> {
    pub pid: u32,
    pub is_kernel: bool,
    pub start: u64,
    pub length: u64,
    pub offset: u64,
    pub path: &'a [u8],
    pub build_id: Option<&'a [u8]>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Record<'a> {
    Sample(Sample<'a>),
    Mapping(Mapping<'a>),
    /// A new process, not a new thread.
    Fork {
        pid: u32,
        parent: u32,
    },
    Exec {
        pid: u32,
    },
    /// Of a process's first thread.
    Exit {
        pid: u32,
    },
    /// Records that found the ring full.
    Lost(u64),
    /// Samples that were lost before they reached it.
    LostSamples(u64),
    Throttle,
    Other,
}

/// The attributes of an event that decide what is in its records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    pub sample_type: u64,
    pub read_format: u64,
    pub branch_sample_type: u64,
    /// Records other than samples end with some of a sample's fields.
    pub has_trailer: bool,
}

/// How many of these bits are set.
fn count(set: u64, bits: u32) -> u64 {
    (set & u64::from(bits)).count_ones().into()
}

impl Layout {
    pub fn of(event: &perf_event_attr) -> Self {
        Self {
            sample_type: event.sample_type,
            read_format: event.read_format,
            branch_sample_type: event.branch_sample_type,
            has_trailer: event.sample_id_all() == 1,
        }
    }

    fn words(&self, fields: u32) -> u64 {
        count(self.sample_type, fields)
    }

    fn has(&self, field: u32) -> bool {
        self.words(field) > 0
    }

    pub fn has_branches(&self) -> bool {
        self.has(PERF_SAMPLE_BRANCH_STACK)
    }

    /// A field that follows those in `before` in a sample, and precedes those in `after` in a trailer.
    fn shared_field(&self, record: &[u8], before: u32, after: u32) -> Option<u64> {
        let at = match Header::of(record)?.kind {
            PERF_RECORD_SAMPLE => HEADER_BYTES + 8 * self.words(before) as usize,
            _ if self.has_trailer => {
                record.len().checked_sub(8 + 8 * self.words(after) as usize)?
            }
            _ => return None,
        };
        Fields(record.get(at..)?).u64()
    }

    pub fn time(&self, record: &[u8]) -> Option<u64> {
        let before = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID;
        let after =
            PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER;
        self.shared_field(record, before, after).filter(|_| self.has(PERF_SAMPLE_TIME))
    }

    /// Which event a record is from. All events of a file have it in the same place.
    pub fn id(&self, record: &[u8]) -> Option<u64> {
        if self.has(PERF_SAMPLE_IDENTIFIER) {
            return self.shared_field(record, 0, 0);
        }
        let before = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR;
        let id = self.shared_field(record, before, PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU);
        id.filter(|_| self.has(PERF_SAMPLE_ID))
    }

    /// `None` if the record is too short for what it should hold.
    pub fn decode<'a>(&self, record: &'a [u8]) -> Option<Record<'a>> {
        let Header { kind, misc, .. } = Header::of(record)?;
        let mut fields = Fields(&record[HEADER_BYTES..]);
        Some(match kind {
            PERF_RECORD_SAMPLE => Record::Sample(self.sample(fields)?),
            PERF_RECORD_MMAP | PERF_RECORD_MMAP2 if misc & PERF_RECORD_MISC_MMAP_DATA == 0 => {
                Record::Mapping(mapping(fields, kind, misc)?)
            }
            PERF_RECORD_COMM if misc & PERF_RECORD_MISC_COMM_EXEC != 0 => {
                Record::Exec { pid: fields.u32()? }
            }
            PERF_RECORD_FORK | PERF_RECORD_EXIT => {
                match [fields.u32()?, fields.u32()?, fields.u32()?] {
                    [pid, _, tid] if pid != tid => Record::Other,
                    [pid, ..] if kind == PERF_RECORD_EXIT => Record::Exit { pid },
                    [pid, parent, _] => Record::Fork { pid, parent },
                }
            }
            PERF_RECORD_LOST => Record::Lost(fields.u64().and(fields.u64())?),
            PERF_RECORD_LOST_SAMPLES => Record::LostSamples(fields.u64()?),
            PERF_RECORD_THROTTLE => Record::Throttle,
            _ => Record::Other,
        })
    }

    fn sample<'a>(&self, mut fields: Fields<'a>) -> Option<Sample<'a>> {
        let mut sample = Sample::default();
        fields.words(self.words(PERF_SAMPLE_IDENTIFIER))?;
        if self.has(PERF_SAMPLE_IP) {
            sample.ip = fields.u64()?;
        }
        if self.has(PERF_SAMPLE_TID) {
            sample.pid = fields.u32()?;
            sample.tid = fields.u32()?;
        }
        let ids = PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU;
        fields.words(self.words(PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR | ids | PERF_SAMPLE_PERIOD))?;
        if self.has(PERF_SAMPLE_READ) {
            let words = |bits| count(self.read_format, bits);
            let members = if words(PERF_FORMAT_GROUP) == 1 { fields.u64()? } else { 1 };
            fields.words(words(PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING))?;
            fields.words(members.checked_mul(1 + words(PERF_FORMAT_ID | PERF_FORMAT_LOST))?)?;
        }
        if self.has(PERF_SAMPLE_CALLCHAIN) {
            let depth = fields.u64()?;
            fields.words(depth)?;
        }
        if self.has(PERF_SAMPLE_RAW) {
            let size = fields.u32()?;
            fields.bytes(size as usize)?;
        }
        if self.has_branches() {
            let entries = fields.u64()?;
            fields.words(count(self.branch_sample_type, PERF_SAMPLE_BRANCH_HW_INDEX))?;
            sample.branches = Some(fields.words(entries.checked_mul(3)?)?);
        }
        // Counted from the end, past the registers and stacks that may lie between.
        if self.has(PERF_SAMPLE_CGROUP) && !self.has(PERF_SAMPLE_AUX) {
            let after = self.words(PERF_SAMPLE_DATA_PAGE_SIZE | PERF_SAMPLE_CODE_PAGE_SIZE);
            fields.bytes(fields.0.len().checked_sub(8 + 8 * after as usize)?)?;
            sample.cgroup = fields.u64()?;
        }
        Some(sample)
    }
}

fn mapping(mut fields: Fields<'_>, kind: u32, misc: u32) -> Option<Mapping<'_>> {
    let pid = fields.u32()?;
    let _ = fields.u32()?;
    let start = fields.u64()?;
    let length = fields.u64()?;
    let offset = fields.u64()?;
    let mut build_id = None;
    if kind == PERF_RECORD_MMAP2 {
        let identity = fields.bytes(32)?;
        let has_build_id = misc & PERF_RECORD_MISC_MMAP_BUILD_ID != 0;
        build_id = identity[4..24].get(..identity[0].into()).filter(|_| has_build_id);
    }
    let is_kernel = misc & PERF_RECORD_MISC_CPUMODE_MASK == PERF_RECORD_MISC_KERNEL;
    Some(Mapping { pid, is_kernel, start, length, offset, path: fields.text(), build_id })
}
