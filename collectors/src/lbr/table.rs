//! Counts by edge. With a general hash map, most of a report's time goes to cache misses: here
//! only a small index is touched at random, and new rows are appended.

use std::hash::{BuildHasher, RandomState};

use stallscope_model::{Counts, keep_heaviest};

pub const MAX_ROWS: usize = 100_000;
const SLOTS: usize = 1 << 18;
/// The part of a slot that holds its row's number plus one. The rest is part of the key's hash.
const ROW_MASK: u32 = (1 << 17) - 1;

pub type Key = [u64; 4];

pub struct Table {
    pub rows: Vec<(Key, Counts)>,
    /// Open addressing; 0 is free.
    slots: Vec<u32>,
    /// So that no file or workload can make its keys collide.
    seeds: Key,
}

impl Default for Table {
    fn default() -> Self {
        let random = RandomState::new();
        let seeds = [0, 1, 2, 3].map(|number| random.hash_one(number));
        Self { rows: Vec::new(), slots: vec![0; SLOTS], seeds }
    }
}

fn mix(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    product as u64 ^ (product >> 64) as u64
}

impl Table {
    /// The key's row, or else the free slot for it and the hash bits to put there.
    #[inline]
    fn find(&self, key: &Key) -> Result<usize, (usize, u32)> {
        let [a, b, c, d] = std::array::from_fn(|at| key[at] ^ self.seeds[at]);
        let hash = mix(mix(a, b) ^ c, mix(c, d) ^ b);
        let mut at = (hash >> 32) as usize % SLOTS;
        let tag = hash as u32 & !ROW_MASK;
        while let slot @ 1.. = self.slots[at] {
            let row = (slot & ROW_MASK) as usize - 1;
            if slot & !ROW_MASK == tag && self.rows[row].0 == *key {
                return Ok(row);
            }
            at = (at + 1) % SLOTS;
        }
        Err((at, tag))
    }

    /// When it is full, the lighter rows are let go.
    #[inline]
    pub fn add(&mut self, key: &Key, counts: Counts) {
        match self.find(key) {
            Ok(row) => self.rows[row].1 += counts,
            Err((at, tag)) => {
                self.rows.push((*key, counts));
                self.slots[at] = tag | self.rows.len() as u32;
                if self.rows.len() >= MAX_ROWS {
                    self.shrink();
                }
            }
        }
    }

    #[cold]
    fn shrink(&mut self) {
        keep_heaviest(&mut self.rows, MAX_ROWS / 5);
        self.slots.fill(0);
        for (number, (key, _)) in (1..).zip(&self.rows) {
            if let Err((at, tag)) = self.find(key) {
                self.slots[at] = tag | number;
            }
        }
    }
}
