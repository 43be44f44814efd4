//! What a finding says of each kind of stall, beyond its share and its culprits.

use stallscope_model::ThreadState;

use crate::report::{NodeLoad, WorkloadReport};

pub trait Details {
    /// It is asked about the workloads of which this is a main stall.
    fn state(&self) -> ThreadState;

    /// Whether the culprits of that state may be named.
    fn is_blame_sound(&self, _workload: &WorkloadReport, _node: NodeLoad) -> bool {
        true
    }

    /// Sentences, without their full stops.
    fn evidence(&self, workload: &WorkloadReport, node: NodeLoad) -> Vec<String>;
}
