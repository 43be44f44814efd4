//! What loaded objects cost: their programs' time, and their maps' memory.

use std::{
    collections::BTreeMap,
    os::fd::{AsRawFd, OwnedFd},
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use aya_obj::generated::bpf_map_type;
use stallscope_ebpf::meter::Meter;

use super::{io::Mapped, object::Target};
use crate::platform::{Host, lock};

/// By collector and program.
pub type ProgramTimes = BTreeMap<(&'static str, String), Duration>;

#[derive(Default)]
pub struct Costs {
    accounts: Mutex<Vec<Weak<Account>>>,
    /// Of the objects that are gone.
    closed: Arc<Mutex<ProgramTimes>>,
}

/// That of one object. It lasts as long as any of its programs is attached.
pub(super) struct Account {
    collector: &'static str,
    /// By the numbers of their meters, each with the nanoseconds that it takes to get to it.
    programs: Vec<(String, AtomicU64)>,
    meters: Mapped<Meter>,
    pub maps: Mutex<Vec<OwnedFd>>,
    closed: Arc<Mutex<ProgramTimes>>,
}

impl Costs {
    pub(super) fn open(
        &self,
        collector: &'static str,
        programs: Vec<String>,
        meters: Mapped<Meter>,
    ) -> Arc<Account> {
        let maps = Mutex::default();
        let programs = programs.into_iter().map(|name| (name, AtomicU64::new(0))).collect();
        let closed = Arc::clone(&self.closed);
        let account = Arc::new(Account { collector, programs, meters, maps, closed });
        let mut accounts = lock(&self.accounts);
        accounts.retain(|account| account.strong_count() > 0);
        accounts.push(Arc::downgrade(&account));
        account
    }

    fn accounts(&self) -> Vec<Arc<Account>> {
        lock(&self.accounts).iter().filter_map(Weak::upgrade).collect()
    }

    /// Since the start. An object that is being closed can be missing for an instant.
    pub fn program_times(&self) -> ProgramTimes {
        let accounts = self.accounts();
        let mut times = lock(&self.closed).clone();
        accounts.iter().for_each(|account| account.add_to(&mut times));
        times
    }

    pub fn map_bytes(&self) -> BTreeMap<&'static str, u64> {
        let mut sums = BTreeMap::new();
        for account in self.accounts() {
            let bytes = lock(&account.maps).iter().filter_map(map_bytes).sum::<u64>();
            *sums.entry(account.collector).or_default() += bytes;
        }
        sums
    }
}

/// A program can't time the kernel's way to it and back, which can take longer than the program. The
/// figures for tracepoints and events are what `cargo xtask bench` finds beyond the programs' own time.
fn entry_nanoseconds(target: Target) -> u64 {
    match target {
        Target::Tracepoint(_) | Target::FEntry(_) | Target::FExit(_) => 100,
        Target::Event => 150,
        // Estimates, for a trap and for an interrupt.
        Target::Kprobe => 300,
        Target::Clock => 2000,
        Target::Iterator(_) => 0,
    }
}

impl Account {
    pub fn note_target(&self, program: &str, target: Target) {
        let same = self.programs.iter().filter(|(name, _)| name == program);
        same.for_each(|(_, entry)| entry.store(entry_nanoseconds(target), Relaxed));
    }

    fn add_to(&self, times: &mut ProgramTimes) {
        let mut sums = vec![0; self.programs.len()];
        for meter in self.meters.used() {
            let place = meter.program as usize;
            if let Some((sum, (_, entry))) = sums.get_mut(place).zip(self.programs.get(place)) {
                *sum += meter.nanoseconds + meter.runs * entry.load(Relaxed);
            }
        }
        for ((program, _), sum) in self.programs.iter().zip(sums).filter(|&(_, sum)| sum > 0) {
            *times.entry((self.collector, program.clone())).or_default() +=
                Duration::from_nanos(sum);
        }
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.add_to(&mut lock(&self.closed));
    }
}

fn map_bytes(map: &OwnedFd) -> Option<u64> {
    let text = Host::default().proc_text(&format!("self/fdinfo/{}", map.as_raw_fd()))?;
    let field =
        |name| text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<u64>().ok());
    // Before 6.4 the kernel gives the size of a full map, which for a ring it takes to be 0.
    let is_ring = field("map_type:")? == bpf_map_type::BPF_MAP_TYPE_RINGBUF as u64;
    Some(field("memlock:")?.max(if is_ring { field("max_entries:")? } else { 0 }))
}
