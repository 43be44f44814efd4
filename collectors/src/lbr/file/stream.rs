//! The records of a `perf.data`, in order of time.

use std::{
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom, Take},
};

use super::{
    Error,
    header::{Events, Head, RECORD_AGAIN},
};
use crate::lbr::{
    Sample,
    order::Order,
    record::{Fields, HEADER_BYTES, Header, Record},
};

// The kinds of records that perf adds to the kernel's.
const ATTRIBUTES: u32 = 64;
const TRACING_DATA: u32 = 66;
const END_OF_ROUND: u32 = 68;
const AUX_TRACE: u32 = 71;
const COMPRESSED: [u32; 2] = [81, 83];

/// What a reader of the result should know about the file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Notes {
    /// It ends early, or perf never finished it. All that is there was read.
    pub is_cut: bool,
    /// Records that perf lost while it recorded.
    pub lost: u64,
    /// Records that were too short for their fields, and were passed over.
    pub malformed: u64,
    /// Its entries are the calls that led to a sample, not the last branches.
    pub has_call_stacks: bool,
    /// Its processes had more mappings at once than are kept.
    pub has_too_many_mappings: bool,
}

/// Shows `each` the samples that have a branch stack.
pub fn samples(
    file: &File,
    mut each: impl FnMut(&Sample) -> io::Result<()>,
) -> Result<Notes, Error> {
    let mut stream = Stream::open(file)?;
    stream
        .read(|record| if let Record::Sample(sample) = record { each(&sample) } else { Ok(()) })?;
    Ok(stream.notes)
}

pub struct Stream<'a> {
    pub head: Head,
    pub notes: Notes,
    input: Take<BufReader<&'a File>>,
    events: Events,
    /// What the kernel reported as it went, and what perf summed up at the end. They overlap.
    lost: [u64; 2],
}

impl<'a> Stream<'a> {
    pub fn open(mut file: &'a File) -> Result<Self, Error> {
        let mut events = Events::default();
        let head = Head::read(file, &mut events)?;
        let mut limit = u64::MAX;
        if let Head::File { offset, size, .. } = head {
            file.seek(SeekFrom::Start(offset)).map_err(Error::reading)?;
            limit = if size == 0 { limit } else { size };
        }
        let input = BufReader::with_capacity(256 << 10, file).take(limit);
        Ok(Self { head, notes: Notes::default(), input, events, lost: [0; 2] })
    }

    /// Samples without a branch stack are left out.
    pub fn read(&mut self, mut each: impl FnMut(Record) -> io::Result<()>) -> Result<(), Error> {
        let mut order = Order::default();
        let mut buffer = vec![0; 1 << 16];
        let mut latest = 0;
        let mut settled = 0;
        while let Some(Header { kind, size, .. }) = self.next(&mut buffer)? {
            let record = &buffer[..size];
            let mut fields = Fields(&record[HEADER_BYTES..]);
            let mut until = None;
            match kind {
                ..ATTRIBUTES => {
                    let event = self.events.of(record).ok_or_else(damaged)?;
                    match self.events.layouts[usize::from(event)].time(record) {
                        None | Some(0 | u64::MAX) => self.deliver(record, event, &mut each)?,
                        Some(time) => {
                            latest = time.max(latest);
                            order.push(time, record, event);
                            until = order.overdue();
                        }
                    }
                }
                // Each CPU's ring has been read once more, so nothing older than the round before is to come.
                END_OF_ROUND => until = Some(std::mem::replace(&mut settled, latest)),
                ATTRIBUTES => {
                    let size = fields.0.get(4..).and_then(|rest| Fields(rest).u32());
                    let attributes = size.and_then(|size| fields.bytes(size as usize));
                    attributes
                        .and_then(|known| self.events.add(known, fields.0))
                        .ok_or_else(damaged)?;
                }
                TRACING_DATA => self.skip(fields.u32().map(u64::from))?,
                AUX_TRACE => self.skip(fields.u64())?,
                _ if COMPRESSED.contains(&kind) => {
                    return Err(Error::new(
                        "is compressed, as by `perf record -z`",
                        "Record it without `-z`, or read it with `perf script -F brstack`.",
                    ));
                }
                _ => {}
            }
            if let Some(until) = until {
                order.release(until, |record, event| self.deliver(record, event, &mut each))?;
            }
        }
        order.release(u64::MAX, |record, event| self.deliver(record, event, &mut each))?;
        if let Head::File { size, .. } = self.head {
            self.notes.is_cut |= size == 0 || self.input.limit() > 0;
        }
        self.notes.lost = self.lost[0].max(self.lost[1]);
        self.notes.has_call_stacks = self.events.have_call_stacks();
        if self.events.layouts.is_empty() {
            return Err(Error::new("is cut off before its first record", RECORD_AGAIN));
        }
        self.events.require_branches()
    }

    /// Reads a record into `buffer`. `None` at the end.
    fn next(&mut self, buffer: &mut [u8]) -> Result<Option<Header>, Error> {
        let before = self.input.limit();
        let mut fill = |part: &mut [u8]| match self.input.read_exact(part) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
            outcome => outcome.map(|()| true).map_err(Error::reading),
        };
        if fill(&mut buffer[..HEADER_BYTES])? {
            let header = Header::of(buffer).ok_or_else(damaged)?;
            if fill(&mut buffer[HEADER_BYTES..header.size])? {
                return Ok(Some(header));
            }
        }
        self.notes.is_cut |= self.input.limit() != before;
        Ok(None)
    }

    /// Passes over data that follows its record.
    fn skip(&mut self, size: Option<u64>) -> Result<(), Error> {
        let size = size.ok_or_else(damaged)?;
        let skipped = io::copy(&mut (&mut self.input).take(size), &mut io::sink());
        self.notes.is_cut |= skipped.map_err(Error::reading)? < size;
        Ok(())
    }

    fn deliver(
        &mut self,
        record: &[u8],
        event: u16,
        each: &mut impl FnMut(Record) -> io::Result<()>,
    ) -> Result<(), Error> {
        match self.events.layouts[usize::from(event)].decode(record) {
            None => self.notes.malformed += 1,
            Some(Record::Lost(count)) => self.lost[0] = self.lost[0].saturating_add(count),
            Some(Record::LostSamples(count)) => self.lost[1] = self.lost[1].saturating_add(count),
            Some(Record::Sample(Sample { branches: None, .. })) => {}
            Some(record) => each(record).map_err(Error::Output)?,
        }
        Ok(())
    }
}

fn damaged() -> Error {
    Error::new("has a damaged record, after which no other can be found", RECORD_AGAIN)
}
