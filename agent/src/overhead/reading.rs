//! What the agent has used so far.

use std::time::Duration;

use nix::{
    sys::{
        resource::{UsageWho, getrusage},
        time::TimeValLike,
    },
    time::{ClockId, clock_getcpuclockid},
    unistd::{Pid, SysconfVar, sysconf},
};
use procfs::process::Status;
use stallscope_collectors::platform::{Host, ProgramTimes, Services, clock};
use stallscope_model::Moment;

#[derive(Clone, Default)]
pub struct Reading {
    pub at: Moment,
    pub agent: Duration,
    pub symbols: Duration,
    pub programs: ProgramTimes,
}

impl Reading {
    /// Takes a new reading. No total falls, although what has just ended can be missed.
    pub fn update(&mut self, services: &Services) {
        let time = |clock: nix::Result<ClockId>| {
            clock.and_then(ClockId::now).map_or(Duration::ZERO, Duration::from)
        };
        let ended = getrusage(UsageWho::RUSAGE_CHILDREN)
            .map_or(0, |usage| (usage.user_time() + usage.system_time()).num_microseconds());
        let running = services.symbol_helpers().into_iter();
        let running = running.map(|pid| time(clock_getcpuclockid(Pid::from_raw(pid as i32))));
        self.symbols = self.symbols.max(Duration::from_micros(ended as u64) + running.sum());
        self.agent = time(Ok(ClockId::CLOCK_PROCESS_CPUTIME_ID));
        for (program, time) in services.costs.program_times() {
            let known = self.programs.entry(program).or_default();
            *known = time.max(*known);
        }
        self.at = clock::now();
    }

    pub fn kernel(&self, collector: &str) -> Duration {
        self.programs.iter().filter(|((own, _), _)| *own == collector).map(|(_, time)| *time).sum()
    }

    pub fn total(&self) -> Duration {
        self.agent + self.symbols + self.programs.values().sum()
    }
}

/// The node's, even if the agent may run on only some of them.
pub fn online_cpus() -> f64 {
    sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten().unwrap_or(1) as f64
}

/// `process` is its name in the agent's own procfs.
pub fn resident_bytes(process: &str) -> Option<u64> {
    let status: Status = Host::default().parse(format!("{process}/status"))?;
    Some(status.vmrss? << 10)
}
