//! The context switch that is being handled.

use stallscope_ebpf::{kernel::Task, shared::Shared, thinning::Thinning};

use crate::{blame::Window, maps::Cpu};

/// What both halves of a switch need.
pub struct Switch {
    pub now: u64,
    pub cpu_clock: u64,
    pub cpu_number: u32,
    pub cpu: &'static Shared<Cpu>,
    pub thinning: &'static Shared<Thinning>,
    pub prev: Task,
    pub next: Task,
}

impl Switch {
    /// The last `length` nanoseconds of the wait that it ends.
    #[inline(always)]
    pub fn window(&self, length: u64) -> Window {
        Window { end: self.now, length, cpu: self.cpu_number, occupant: self.prev }
    }
}
