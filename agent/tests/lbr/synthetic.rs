//! Writes synthetic `perf.data` files: their branches are made up. The benchmark uses this too.

pub const CALLCHAIN: u64 = 1 << 5;
pub const PERIOD: u64 = 1 << 8;
pub const BRANCH_STACK: u64 = 1 << 11;
/// IP, TID, TIME and IDENTIFIER, which every event here has.
const ALWAYS: u64 = 0b111 | 1 << 16;
pub const ANY: u64 = 1 << 3;
pub const HW_INDEX: u64 = 1 << 17;
const ATTRIBUTES_BYTES: u64 = 128;
const USER_MODE: u16 = 2;

/// The same numbers in every run.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 24) % limit
    }
}

pub struct Recording {
    /// The `sample_type` and `branch_sample_type` of each. Its id is its index plus one.
    events: Vec<(u64, u64)>,
    pub records: Vec<u8>,
}

fn bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_ne_bytes()).collect()
}

fn pair(first: u32, second: u32) -> u64 {
    u64::from(first) | u64::from(second) << 32
}

fn framed(kind: u32, misc: u16, body: &[u8]) -> Vec<u8> {
    let size = u16::try_from(8 + body.len()).expect("a record is under 64 KiB");
    [&kind.to_ne_bytes()[..], &misc.to_ne_bytes(), &size.to_ne_bytes(), body].concat()
}

impl Recording {
    pub fn new(events: &[(u64, u64)]) -> Self {
        Self { events: events.into(), records: Vec::new() }
    }

    pub fn record(&mut self, kind: u32, words: &[u64]) {
        self.records.extend(framed(kind, 0, &bytes(words)));
    }

    /// A record that isn't a sample: its words, a text if it has one, and the trailer.
    fn note(&mut self, (kind, misc): (u32, u16), time: u64, pid: u32, words: &[u64], text: &str) {
        let mut body = [&bytes(words), text.as_bytes()].concat();
        body.resize((body.len() + usize::from(!text.is_empty())).next_multiple_of(8), 0);
        body.extend(bytes(&[pair(pid, pid), time, 1]));
        self.records.extend(framed(kind, misc, &body));
    }

    /// `place` is the start, the length and the offset in the file.
    pub fn map(&mut self, time: u64, pid: u32, place: [u64; 3], path: &str) {
        let words = [&[pair(pid, pid)], &place[..], &[0, 0, 0, pair(5, 2)]].concat();
        self.note((10, USER_MODE), time, pid, &words, path);
    }

    pub fn fork(&mut self, time: u64, pid: u32, parent: u32) {
        self.note((7, 0), time, parent, &[pair(pid, parent), pair(pid, parent), time], "");
    }

    pub fn exec(&mut self, time: u64, pid: u32) {
        self.note((3, 1 << 13), time, pid, &[pair(pid, pid)], "synthetic");
    }

    pub fn lose(&mut self, time: u64, count: u64) {
        self.note((2, 0), time, 0, &[1, count], "");
    }

    pub fn end_round(&mut self) {
        self.record(68, &[]);
    }

    /// Each entry is from, to and flags.
    pub fn sample(&mut self, event: usize, time: u64, pid: u32, entries: &[[u64; 3]]) {
        let (fields, branches) = self.events[event];
        let ip = entries.first().map_or(0x1000, |entry| entry[1]);
        let mut words = vec![event as u64 + 1, ip, pair(pid, pid), time];
        if fields & PERIOD != 0 {
            words.push(1000);
        }
        if fields & CALLCHAIN != 0 {
            words.extend([2, ip, ip]);
        }
        if fields & BRANCH_STACK != 0 {
            words.push(entries.len() as u64);
            words.extend((branches & HW_INDEX != 0).then_some(3));
            words.extend(entries.as_flattened());
        }
        self.records.extend(framed(9, USER_MODE, &bytes(&words)));
    }

    fn attributes(&self) -> impl Iterator<Item = (u64, Vec<u8>)> {
        (1..).zip(&self.events).map(|(id, &(fields, branches))| {
            let mut words = [0; ATTRIBUTES_BYTES as usize / 8];
            // Cycles, every 1000, with `sample_id_all`.
            words[0] = ATTRIBUTES_BYTES << 32;
            words[2] = 1000;
            words[3] = fields | ALWAYS;
            (words[5], words[9]) = (1 << 18, branches);
            (id, bytes(&words))
        })
    }

    /// As `perf record -o FILE` lays it out: the header, ids, attributes and records.
    pub fn file(&self) -> Vec<u8> {
        let (count, entry) = (self.events.len() as u64, ATTRIBUTES_BYTES + 16);
        let (ids, table) = (104, 104 + 8 * count);
        let (data, size) = (table + count * entry, self.records.len() as u64);
        let mut file = b"PERFILE2".to_vec();
        file.extend(bytes(&[104, entry, table, count * entry, data, size, 0, 0, 0, 0, 0, 0]));
        file.extend(self.attributes().flat_map(|(id, _)| id.to_ne_bytes()));
        for (id, attributes) in self.attributes() {
            file.extend([attributes, bytes(&[ids + 8 * (id - 1), 8])].concat());
        }
        file.extend(&self.records);
        file
    }

    /// As `perf record -o -` does.
    pub fn pipe(&self) -> Vec<u8> {
        let mut stream = [&b"PERFILE2"[..], &bytes(&[16])].concat();
        for (id, attributes) in self.attributes() {
            stream.extend(framed(64, 0, &[attributes, bytes(&[id])].concat()));
        }
        stream.extend(&self.records);
        stream
    }
}
