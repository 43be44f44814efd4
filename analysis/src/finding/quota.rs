//! Time under a CPU quota.

use stallscope_model::ThreadState;

use super::details::Details;
use crate::{
    report::{NodeLoad, WorkloadReport},
    text::{count, place, seconds},
};

pub struct Quota;

impl Details for Quota {
    fn state(&self) -> ThreadState {
        ThreadState::Throttled
    }

    fn evidence(&self, workload: &WorkloadReport, _: NodeLoad) -> Vec<String> {
        let Some(quota) = &workload.quota else {
            return vec!["No quota was found on its cgroup. Real-time threads have one in kernel.sched_rt_runtime_us, and deadline threads in their own runtime".into()];
        };
        let place = place(&quota.cgroup, &workload.name)
            .map_or(String::new(), |place| format!(", shared by all in {place}"));
        vec![format!(
            "The quota is {:.2} CPUs in each {}{place}, and on average {:.1} of its {} wanted a CPU",
            quota.cpus,
            seconds(quota.period_seconds),
            quota.runnable_threads,
            count(workload.threads as usize, "thread"),
        )]
    }
}
