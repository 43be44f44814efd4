//! Samples as `perf script -F brstack` prints them, one a line.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
};

use stallscope_collectors::lbr::Sample;

pub struct Brstack {
    out: BufWriter<File>,
    line: Vec<u8>,
}

impl Brstack {
    pub fn new(out: File) -> Self {
        Self { out: BufWriter::with_capacity(64 << 10, out), line: Vec::new() }
    }

    pub fn print(&mut self, sample: &Sample) -> io::Result<()> {
        let line = &mut self.line;
        line.clear();
        for entry in sample.entries() {
            let verdict = match entry.is_mispredicted() {
                Some(true) => b'M',
                Some(false) => b'P',
                None => b'-',
            };
            let transaction = if entry.is_in_transaction() { b'X' } else { b'-' };
            let abort = if entry.is_abort() { b'A' } else { b'-' };
            write!(line, " {:#x}/{:#x}", entry.from, entry.to)?;
            line.extend([b'/', verdict, b'/', transaction, b'/', abort, b'/']);
            write!(line, "{}/{} ", entry.cycles().unwrap_or(0), entry.kind().unwrap_or(""))?;
        }
        line.push(b'\n');
        self.out.write_all(line)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
