//! Reads the text of `/proc/schedstat`.

use super::format::{CpuField, FORMATS, Format, SLOTS};
use crate::platform::CpuSet;

/// Real machines have up to about eight levels.
const MAX_DOMAINS: usize = 32;
const MAX_MASK_LENGTH: usize = CpuSet::LIMIT as usize / 32 * 9;

/// The file at one instant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    pub version: u32,
    pub jiffies: u64,
    /// The online CPUs, in rising order.
    pub cpus: Vec<Cpu>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cpu {
    pub id: u32,
    /// By [`CpuField`].
    pub counters: [u64; CpuField::ALL.len()],
    /// Narrowest first.
    pub domains: Vec<Domain>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Domain {
    /// Empty in versions without names.
    pub name: String,
    /// Left as text, since a poll only compares it, and it grows with the machine.
    pub mask: String,
    /// By slot. Those that the version lacks are 0.
    pub counters: [u32; SLOTS],
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct ParseError {
    pub line: usize,
    pub cause: String,
}

impl Domain {
    /// The CPUs among which it balances.
    pub fn span(&self) -> CpuSet {
        CpuSet::from_mask(&self.mask).unwrap_or_default()
    }
}

impl Snapshot {
    /// Blank lines are skipped. Of an unknown version, only the basic counters of CPUs are kept.
    pub fn parse(text: &str) -> Result<Self, ParseError> {
        let mut lines =
            (1..).zip(text.lines().map(str::trim_ascii)).filter(|(_, text)| !text.is_empty());
        let mut last = 0;
        let mut header = |key: &str| {
            let (line, text) = lines.next().unwrap_or((last + 1, ""));
            last = line;
            let (found, value) = word(text);
            let value = value.parse::<u64>().ok().filter(|_| found == key);
            value.ok_or_else(|| ParseError { line, cause: expected(&format!("`{key} N`"), text) })
        };
        let version = u32::try_from(header("version")?).unwrap_or(u32::MAX);
        let mut snapshot = Self { version, jiffies: header("timestamp")?, cpus: Vec::new() };
        let Some(format) = snapshot.format() else {
            lines.for_each(|(_, text)| snapshot.salvage(text));
            return Ok(snapshot);
        };
        let slots = format.slots();
        for (line, text) in lines {
            snapshot.add(format, &slots, text).map_err(|cause| ParseError { line, cause })?;
        }
        if snapshot.cpus.is_empty() {
            return Err(ParseError { line: last + 1, cause: expected("a CPU", "") });
        }
        Ok(snapshot)
    }

    /// `None` for an unknown version.
    pub fn format(&self) -> Option<&'static Format> {
        Format::of(self.version)
    }

    pub fn cpu(&self, id: u32) -> Option<&Cpu> {
        self.cpus.binary_search_by_key(&id, |cpu| cpu.id).ok().map(|at| &self.cpus[at])
    }

    fn add(&mut self, format: &Format, slots: &[usize], text: &str) -> Result<(), String> {
        let (head, rest) = word(text);
        if let Some(id) = numbered("cpu", head) {
            return self.add_cpu(format, id, rest).map_err(|cause| format!("{head} {cause}"));
        }
        // Android's energy-aware scheduler adds such a line to each CPU and domain.
        if head == "eas" {
            return Ok(());
        }
        match (numbered("domain", head), self.cpus.last_mut()) {
            (Some(index), Some(cpu)) if index as usize == cpu.domains.len() => {
                if cpu.domains.len() == MAX_DOMAINS {
                    return Err(format!("cpu{} has more than {MAX_DOMAINS} domains", cpu.id));
                }
                let domain = domain(format, slots, rest);
                cpu.domains.push(domain.map_err(|why| format!("{head} of cpu{} {why}", cpu.id))?);
                Ok(())
            }
            (_, Some(cpu)) => Err(expected(&format!("domain{} or a CPU", cpu.domains.len()), head)),
            (_, None) => Err(expected("a CPU", head)),
        }
    }

    fn add_cpu(&mut self, format: &Format, id: u32, text: &str) -> Result<(), String> {
        if let Some(last) = self.cpus.last().filter(|last| last.id >= id) {
            return Err(format!("comes after cpu{}", last.id));
        }
        let mut cpu = Cpu { id, ..Cpu::default() };
        counters(text, format.cpu.len(), |at, value| {
            let field = format.cpu[at];
            cpu.counters[field as usize] = value;
            field.is_basic() || value <= u32::MAX.into()
        })?;
        self.cpus.push(cpu);
        Ok(())
    }

    /// Keeps a CPU line of an unknown version, if it still has the shape of the newest known one.
    fn salvage(&mut self, text: &str) {
        let (head, rest) = word(text);
        let [.., newest] = &FORMATS;
        if let Some(id) = numbered("cpu", head).filter(|_| self.version > newest.version) {
            // The kernel's rule is to add fields at the end.
            let known: Vec<_> = rest.split_ascii_whitespace().take(newest.cpu.len()).collect();
            let _ = self.add_cpu(newest, id, &known.join(" "));
        }
    }
}

fn domain(format: &Format, slots: &[usize], text: &str) -> Result<Domain, String> {
    let (name, text) = if format.has_names { word(text) } else { ("", text) };
    if name.len() > 32 || !name.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(format!("has {} in place of a name", quote(name)));
    }
    let (mask, text) = word(text);
    if !is_mask(mask.as_bytes()) {
        return Err(format!("has {} in place of a CPU mask", quote(mask)));
    }
    let mut values = [0; SLOTS];
    counters(text, slots.len(), |at, value| {
        u32::try_from(value).map(|value| values[slots[at]] = value).is_ok()
    })?;
    Ok(Domain { name: name.into(), mask: mask.into(), counters: values })
}

/// Words of eight hex digits, of which the first may be shorter.
fn is_mask(mask: &[u8]) -> bool {
    // Without early exits, these loops are vectorised.
    let digit = |byte: u8| (byte.wrapping_sub(b'0') < 10) | ((byte | 32).wrapping_sub(b'a') < 6);
    let digits: u32 = mask.iter().map(|&byte| u32::from(digit(byte))).sum();
    let commas = mask.len() / 9;
    mask.len() <= MAX_MASK_LENGTH
        && !mask.len().is_multiple_of(9)
        && digits as usize + commas == mask.len()
        && mask.rchunks_exact(9).all(|word| word[0] == b',')
}

/// Hands `keep` exactly `wanted` numbers with their places. It says whether each is in range.
fn counters(
    text: &str,
    wanted: usize,
    mut keep: impl FnMut(usize, u64) -> bool,
) -> Result<(), String> {
    let bytes = text.as_bytes();
    let mut at = 0;
    let mut found = 0;
    while at < bytes.len() {
        let start = at;
        let mut value = 0_u64;
        while let Some(digit @ 0..10) = bytes.get(at).map(|byte| byte.wrapping_sub(b'0')) {
            value = value.wrapping_mul(10).wrapping_add(digit.into());
            at += 1;
        }
        let culprit = || quote(word(&text[start..]).0);
        if bytes.get(at).is_some_and(|&byte| byte != b' ') {
            return Err(format!("has {} in place of counter {}", culprit(), found + 1));
        }
        if at > start {
            // Up to 19 digits can't overflow.
            let fits = at - start < 20 || text[start..at].parse::<u64>().is_ok();
            if !fits || (found < wanted && !keep(found, value)) {
                return Err(format!("has {}, too large for counter {}", culprit(), found + 1));
            }
            found += 1;
        }
        at += 1;
    }
    if found == wanted { Ok(()) } else { Err(format!("has {found} counters, not {wanted}")) }
}

/// Splits off the first word.
fn word(text: &str) -> (&str, &str) {
    let (first, rest) = text.split_once(' ').unwrap_or((text, ""));
    (first, rest.trim_ascii_start())
}

fn numbered(prefix: &str, word: &str) -> Option<u32> {
    word.strip_prefix(prefix)?.parse().ok().filter(|&number| number < CpuSet::LIMIT)
}

fn expected(what: &str, found: &str) -> String {
    format!("expected {what}, found {}", quote(found))
}

fn quote(text: &str) -> String {
    match text {
        "" => "nothing".into(),
        _ => format!("{:?}", text.chars().take(40).collect::<String>()),
    }
}
