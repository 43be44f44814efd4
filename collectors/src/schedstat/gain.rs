//! What a CPU's counters gained between two readings, across wraps and resets.

use super::{
    Cpu,
    format::{Balance, CpuField, Idle, SLOTS},
};

/// No CPU counts this many events between two readings, so a wrap that implies it is none.
const IMPLAUSIBLE: u32 = 1 << 31;

/// The kernel never resets a CPU's own counters, not even while it is offline.
pub fn cpu_gain(before: &Cpu, after: &Cpu, field: CpuField) -> u64 {
    let before = before.counters[field as usize];
    let after = after.counters[field as usize];
    if field.is_basic() {
        after.checked_sub(before).unwrap_or(after)
    } else {
        (after as u32).wrapping_sub(before as u32).into()
    }
}

pub(super) fn has_same_domains(before: &Cpu, after: &Cpu) -> bool {
    before.domains.len() == after.domains.len()
        && before
            .domains
            .iter()
            .zip(&after.domains)
            .all(|(a, b)| a.mask == b.mask && a.name == b.name)
}

/// Whether the kernel made this CPU's domains anew, which starts all their counters from 0.
pub fn was_rebuilt(before: &Cpu, after: &Cpu) -> bool {
    // One attempt can add millions to an imbalance, so any fall of it may be a wrap.
    let counts_events = |slot| {
        let mut sums = Balance::ALL.iter().filter(|field| field.imbalance_kind().is_some());
        !sums.any(|field| Idle::ALL.iter().any(|&idle| field.slot(idle) == slot))
    };
    !has_same_domains(before, after)
        || before.domains.iter().zip(&after.domains).any(|(old, new)| {
            old.counters.iter().zip(&new.counters).enumerate().any(|(slot, (&old, &new))| {
                new < old && new.wrapping_sub(old) >= IMPLAUSIBLE && counts_events(slot)
            })
        })
}

/// For each domain of `after`; since the rebuild, if there was one.
pub fn domain_gains(before: &Cpu, after: &Cpu) -> impl Iterator<Item = [u32; SLOTS]> {
    let is_new = was_rebuilt(before, after);
    after.domains.iter().enumerate().map(move |(index, domain)| {
        let mut gains = domain.counters;
        if !is_new {
            let old = &before.domains[index].counters;
            gains.iter_mut().zip(old).for_each(|(gain, old)| *gain = gain.wrapping_sub(*old));
        }
        gains
    })
}
