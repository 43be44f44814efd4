//! Names for single instructions, such as the two ends of a branch.

use std::sync::Arc;

use stallscope_model::Place;

use super::{
    Process, Symbols,
    pending::Ticket,
    queues::{KernelJob, WorkloadJob},
    unnamed::Unnamed,
    wire,
};

/// So that the longest answer fits in a reply.
const AT_ONCE: usize = 128;

pub fn is_kernel_address(address: u64) -> bool {
    address >> 63 == 1
}

impl Symbols {
    /// One place for each address, which is the kernel's or else the process's. As with stacks,
    /// the names come in the background.
    pub fn places(&self, process: Option<Process>, addresses: &[u64]) -> Vec<Place> {
        let places: Vec<_> = addresses.iter().map(|_| Place::default()).collect();
        for is_kernel in [true, false] {
            let part: Vec<_> = (addresses.iter().zip(&places))
                .filter(|(address, _)| is_kernel_address(**address) == is_kernel)
                .collect();
            for chunk in part.chunks(AT_ONCE) {
                let unnamed = Unnamed {
                    addresses: chunk.iter().map(|(address, _)| **address).collect(),
                    places: chunk.iter().map(|(_, place)| Arc::clone(place)).collect(),
                    is_kernel,
                    ticket: Ticket::new(&self.shared),
                };
                if is_kernel {
                    self.submit(&self.kernel, KernelJob::Places(unnamed));
                } else if let Some(process) = process.filter(|_| self.reads_workloads) {
                    let asked = wire::now();
                    self.submit(&self.workloads, WorkloadJob::Places { unnamed, process, asked });
                }
            }
        }
        places
    }

    /// Has a process's mappings read now, so that it can be named for a few seconds after it ends.
    pub fn notice(&self, process: Process) {
        // No mapping explains this address, so older ones won't do.
        self.places(Some(process), &[0]);
    }
}
