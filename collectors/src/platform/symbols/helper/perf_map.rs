//! The names that a runtime lists for its generated code, read as the list grows.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Read, Seek, SeekFrom},
    os::unix::fs::MetadataExt,
};

use super::handle::Handle;
use crate::platform::symbols::wire;

/// Of a longer file, only the end is read.
const TAIL_BYTES: u64 = 32 << 20;
const LINE_BYTES: u64 = 64 << 10;
const MEMORY_BYTES: usize = 64 << 20;
const ENTRY_BYTES: usize = 80;

#[derive(Default)]
pub struct PerfMap {
    /// End and name, by start. They don't overlap.
    functions: BTreeMap<u64, (u64, Box<str>)>,
    inode: u64,
    position: u64,
    /// A runtime that writes its map afresh changes the text before `position`.
    last_line: Vec<u8>,
    pub bytes: usize,
}

impl PerfMap {
    pub fn update(&mut self, handle: &Handle) -> Option<()> {
        let mut file = BufReader::new(handle.open()?);
        let metadata = file.get_ref().metadata().ok()?;
        let mut line = vec![0; self.last_line.len()];
        file.seek(SeekFrom::Start(self.position - line.len() as u64)).ok()?;
        let has_only_grown = file.read_exact(&mut line).is_ok() && line == self.last_line;
        if metadata.ino() != self.inode || !has_only_grown {
            *self = Self { inode: metadata.ino(), ..Self::default() };
        }

        let tail = metadata.len().saturating_sub(TAIL_BYTES);
        let mut is_mid_line = tail > self.position;
        let mut position = file.seek(SeekFrom::Start(self.position.max(tail))).ok()?;
        while position < metadata.len() {
            line.clear();
            let length = file.by_ref().take(LINE_BYTES).read_until(b'\n', &mut line).ok()? as u64;
            let is_whole = line.ends_with(b"\n");
            if !is_whole && length < LINE_BYTES {
                // The rest of it is yet to be written.
                break;
            }
            if !is_mid_line {
                self.add(&String::from_utf8_lossy(&line));
            }
            is_mid_line = !is_whole;
            position += length;
            self.position = position;
            self.last_line.clone_from(&line);
        }
        Some(())
    }

    pub fn function(&self, address: u64) -> Option<&str> {
        let (_, (end, name)) = self.functions.range(..=address).next_back()?;
        (address < *end).then_some(name)
    }

    /// A later line replaces those that it overlaps, as runtimes reuse their memory.
    fn add(&mut self, line: &str) -> Option<()> {
        let mut fields = line.trim_end().splitn(3, ' ');
        let mut number = || u64::from_str_radix(fields.next()?.trim_start_matches("0x"), 16).ok();
        let start = number()?;
        let end = start.checked_add(number()?).filter(|&end| end > start)?;
        let name = wire::tidy(fields.next()?);
        while let Some((&old, (old_end, old_name))) = self.functions.range(..end).next_back()
            && *old_end > start
        {
            self.bytes -= ENTRY_BYTES + old_name.len();
            self.functions.remove(&old);
        }
        if self.bytes < MEMORY_BYTES {
            self.bytes += ENTRY_BYTES + name.len();
            self.functions.insert(start, (end, name.into()));
        }
        Some(())
    }
}
