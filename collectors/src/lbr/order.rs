//! Puts the records of several CPUs in order of time, so that a sample meets the program and the
//! mappings that its process had then.

/// Records wait here, each with the layout to decode it by.
#[derive(Default)]
pub struct Order<L> {
    bytes: Vec<u8>,
    waiting: Vec<Waiting<L>>,
    /// Swapped with `bytes`, so that neither is allocated again.
    spare: Vec<u8>,
}

struct Waiting<L> {
    time: u64,
    start: usize,
    length: usize,
    layout: L,
}

impl<L: Copy> Order<L> {
    const MAX_BYTES: usize = 16 << 20;

    pub fn push(&mut self, time: u64, record: &[u8], layout: L) {
        self.waiting.push(Waiting { time, start: self.bytes.len(), length: record.len(), layout });
        self.bytes.extend_from_slice(record);
    }

    /// When too much is waiting: the time up to which to release, which frees half the records.
    pub fn overdue(&mut self) -> Option<u64> {
        (self.bytes.len() + size_of_val(&self.waiting[..]) > Self::MAX_BYTES).then(|| {
            self.sort();
            self.waiting[self.waiting.len() / 2].time
        })
    }

    /// Records of equal time keep the order in which they came.
    fn sort(&mut self) {
        self.waiting.sort_by_key(|record| record.time);
    }

    /// Hands out the records that are no later than `until`.
    pub fn release<E>(
        &mut self,
        until: u64,
        mut each: impl FnMut(&[u8], L) -> Result<(), E>,
    ) -> Result<(), E> {
        self.sort();
        let due = self.waiting.partition_point(|record| record.time <= until);
        if due == 0 {
            return Ok(());
        }
        let bytes = |record: &Waiting<L>| &self.bytes[record.start..][..record.length];
        let outcome = self.waiting.drain(..due).try_for_each(|due| each(bytes(&due), due.layout));
        self.spare.clear();
        for record in &mut self.waiting {
            let start = self.spare.len();
            self.spare.extend_from_slice(bytes(record));
            record.start = start;
        }
        std::mem::swap(&mut self.bytes, &mut self.spare);
        outcome
    }
}
