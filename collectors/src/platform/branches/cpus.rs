//! Keeps something open on every online CPU.

use std::{collections::BTreeMap, fs::File, io, io::Read};

use crate::platform::{CpuSet, Host};

/// The CPUs in one of the kernel's lists, such as `online`.
pub fn listed_cpus(host: &Host, list: &str) -> io::Result<CpuSet> {
    let path = format!("devices/system/cpu/{list}");
    let cpus = host.sys_text(&path).and_then(|text| CpuSet::from_list(&text).ok());
    cpus.ok_or_else(|| io::Error::other(format!("can't read {}", host.sysfs.join(path).display())))
}

/// A `T` has an event that is bound to its CPU, and whose reading includes the time enabled.
pub struct PerCpu<T>(BTreeMap<u32, (T, u64)>);

impl<T> Default for PerCpu<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: AsRef<File>> PerCpu<T> {
    /// Takes out those whose CPU has been offline. The kernel stops such an event for good and
    /// without a word, and the CPU may be back by now; but the event's clock has stopped too.
    pub fn take_stopped(&mut self) -> Vec<T> {
        let stopped = self.0.extract_if(.., |_, (event, before)| {
            let mut reading = [0_u64; 2];
            let _ = event.as_ref().read(bytemuck::bytes_of_mut(&mut reading));
            let [_, enabled] = reading;
            enabled <= std::mem::replace(before, enabled)
        });
        stopped.map(|(_, (event, _))| event).collect()
    }

    /// Opens one on each of these CPUs that has none, unless `open` passes it over. An error
    /// doesn't keep the other CPUs from being tried.
    pub fn fill(
        &mut self,
        cpus: &CpuSet,
        mut open: impl FnMut(u32) -> io::Result<Option<T>>,
    ) -> io::Result<()> {
        let mut outcome = Ok(());
        for cpu in cpus.iter() {
            if self.0.contains_key(&cpu) {
                continue;
            }
            match open(cpu) {
                Ok(event) => self.0.extend(event.map(|event| (cpu, (event, 0)))),
                // It has gone offline since it was listed.
                Err(error) if error.raw_os_error() == Some(libc::ENODEV) => {}
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        outcome
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.values().map(|(event, _)| event)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.values_mut().map(|(event, _)| event)
    }
}
