//! Sets of CPUs.

use std::fmt;

/// A set of CPUs, 32 to a word, lowest first.
#[derive(Clone, Debug, Default)]
pub struct CpuSet(Vec<u32>);

impl CpuSet {
    /// Eight times what any kernel can be built for.
    pub const LIMIT: u32 = 65_536;

    /// Reads the kernel's form, such as `00000001,000000ff`.
    pub fn from_mask(mask: &str) -> Option<Self> {
        let words = mask.rsplit(',').map(|word| u32::from_str_radix(word, 16).ok());
        words.collect::<Option<_>>().map(Self)
    }

    /// Reads a list such as `0-3,8`.
    pub fn from_list(list: &str) -> Result<Self, String> {
        let mut set = Self::default();
        for part in list.split(',') {
            let number = |text: &str| text.trim().parse().ok().filter(|&cpu| cpu < Self::LIMIT);
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            match (number(first), number(last)) {
                (Some(first), Some(last)) if first <= last => set.extend(first..=last),
                _ => {
                    return Err(format!(
                        "{part:?} is no CPU or range of CPUs; write them as 0-3,8"
                    ));
                }
            }
        }
        Ok(set)
    }

    fn word(&self, index: usize) -> u32 {
        self.0.get(index).copied().unwrap_or(0)
    }

    pub fn contains(&self, cpu: u32) -> bool {
        self.word(cpu as usize / 32) >> (cpu % 32) & 1 == 1
    }

    pub fn count(&self) -> u32 {
        self.0.iter().map(|word| word.count_ones()).sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        (0..self.0.len() as u32 * 32).filter(|&cpu| self.contains(cpu))
    }

    pub fn is_within(&self, other: &Self) -> bool {
        self.0.iter().enumerate().all(|(index, word)| word & !other.word(index) == 0)
    }

    pub(crate) fn meets(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).any(|(a, b)| a & b != 0)
    }

    pub(crate) fn add_all(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(word, more)| *word |= more);
    }
}

impl Extend<u32> for CpuSet {
    fn extend<I: IntoIterator<Item = u32>>(&mut self, cpus: I) {
        for cpu in cpus {
            let index = cpu as usize / 32;
            self.0.resize(self.0.len().max(index + 1), 0);
            self.0[index] |= 1 << (cpu % 32);
        }
    }
}

impl FromIterator<u32> for CpuSet {
    fn from_iter<I: IntoIterator<Item = u32>>(cpus: I) -> Self {
        let mut set = Self::default();
        set.extend(cpus);
        set
    }
}

/// As a list, such as `0-3,8`.
impl fmt::Display for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpus: Vec<u32> = self.iter().collect();
        let runs = cpus.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        f.write_str(&runs.collect::<Vec<_>>().join(","))
    }
}
