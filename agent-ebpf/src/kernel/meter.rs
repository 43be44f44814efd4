//! Times a sample of a program's runs.

use aya_ebpf::{bindings::BPF_F_MMAPABLE, maps::Array};

use super::{Lookup, cpu_number, now, random, raw::marked};
use crate::{
    meter::{COUNT_MARK, MARK, Meter},
    shared::Shared,
};

crate::declare! {
    /// By CPU and program. A run that interrupts another of its program can cost one sample.
    map METERS: Array<Meter> = Array::with_max_entries(1, BPF_F_MMAPABLE);
}

#[inline(always)]
fn place() -> u32 {
    cpu_number() * marked::<COUNT_MARK>() + marked::<MARK>()
}

/// Whether this run is timed is kept in the map, so that the verifier checks the program only once.
pub struct Timer(&'static Shared<Meter>);

impl Timer {
    #[inline(always)]
    pub fn start() -> Option<Self> {
        let meter = METERS.entry(place())?;
        match meter.skip.get() {
            0 => meter.began.set(now()),
            skip => meter.skip.set(skip - 1),
        }
        Some(Self(meter))
    }

    #[inline(always)]
    pub fn stop(self) {
        if self.0.began.get() != 0 {
            end_timed_run(marked::<MARK>().into());
        }
    }
}

crate::checked_once! {
    fn end_timed_run(program: u64) {
        let ended = now();
        let meter = METERS.entry(place())?;
        meter.program.set(program);
        meter.end(ended, random());
        Some(())
    }
}
