//! Adds up threads' time by workload and role.

use rustc_hash::FxHashMap;
use stallscope_ebpf::offcpu::WorkloadId;
use stallscope_model::{ByState, Role};

use super::Times;

/// By the names that threads have. Most have few, so roles are worked out only for a report.
#[derive(Default)]
pub struct Roles(FxHashMap<(WorkloadId, [u8; 16]), (u32, Times)>);

/// Past this, threads with further names have no role.
const MAX_NAMES: usize = 16_384;

impl Roles {
    pub fn add(&mut self, key: (WorkloadId, [u8; 16]), is_present: bool, gained: &Times) {
        if self.0.len() < MAX_NAMES || self.0.contains_key(&key) {
            let (threads, times) = self.0.entry(key).or_default();
            *threads += u32::from(is_present);
            times.iter_mut().zip(gained).for_each(|(sum, time)| *sum = sum.saturating_add(*time));
        }
    }

    /// Of the workloads that have several.
    pub fn take(&mut self) -> impl Iterator<Item = (WorkloadId, Vec<Role>)> + use<> {
        let mut all = FxHashMap::<WorkloadId, Vec<Role>>::default();
        for ((id, name), (threads, times)) in std::mem::take(&mut self.0) {
            let seconds = ByState(times.map(|time| time as f64 / 1e9));
            let role = Role::new(Role::name_of(&name), threads, &seconds);
            let roles = all.entry(id).or_default();
            match roles.iter_mut().find(|known| known.name == role.name) {
                Some(sum) => sum.join(&role),
                None => roles.push(role),
            }
            if roles.len() > 4 * Role::MOST {
                Role::keep_most_active(roles);
            }
        }
        all.into_iter().filter(|(_, roles)| roles.len() > 1)
    }
}
