//! Keeps the hardware recording, so that a snapshot finds fresh branches.

use std::{cell::LazyCell, fs::File, io};

use perf_event_open_sys::bindings::PERF_FORMAT_TOTAL_TIME_ENABLED;

use super::{Attributes, Filter, PerCpu, listed_cpus, refusal, sampling};
use crate::platform::{
    Host, Problem, Services, State,
    capability::{Capabilities, Pmu},
    perf,
};

/// Years of cycles. With a period of 0, the event would only count.
const PERIOD: u64 = 1 << 60;

struct Event(File);

impl AsRef<File> for Event {
    fn as_ref(&self) -> &File {
        &self.0
    }
}

/// An event on every online CPU that records branches and takes no samples.
pub struct Standby {
    host: Host,
    events: PerCpu<Event>,
}

impl Standby {
    /// The error says why snapshots can't be had here.
    pub fn open(services: &Services) -> Result<Self, Problem> {
        services.capabilities.branch_snapshots()?;
        let mut standby = Self { host: services.host.clone(), events: PerCpu::default() };
        standby.refresh().map(|()| standby)
    }

    /// Follows CPUs that have gone offline or come online. It interrupts each CPU once.
    pub fn refresh(&mut self) -> Result<(), Problem> {
        self.events.take_stopped();
        self.fill().map_err(|error| match refusal(&error, &Capabilities::probe(&self.host)) {
            State::Unsupported(problem) | State::Failed(problem) => problem,
            _ => Problem::unexpected("opening a perf event", &error),
        })
    }

    fn fill(&mut self) -> io::Result<()> {
        let pmus = LazyCell::new(|| Pmu::all(&self.host));
        self.events.fill(&listed_cpus(&self.host, "online")?, |cpu| {
            let pmu = pmus.iter().find(|pmu| pmu.records_on(cpu));
            pmu.map(|pmu| perf::open(attributes(pmu), perf::EventTarget::Everyone, cpu).map(Event))
                .transpose()
        })
    }
}

fn attributes(pmu: &Pmu) -> Attributes {
    // A CPU has one filter, so this is the one that samplers have by default.
    let mut event = sampling(Some(pmu), Filter::ANY, 1);
    event.set_freq(0);
    event.sample_period = PERIOD;
    event.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED.into();
    // If it took turns with other events, the records would be stale between its turns.
    event.set_pinned(1);
    event
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::platform::{capability::Machine, workload::Scope};

    #[test]
    fn the_event_records_every_branch_from_the_start_and_never_samples() {
        let event = attributes(&Pmu::all(&Machine::intel().host())[0]);
        // Cycles; PERF_SAMPLE_BRANCH_STACK; PERF_SAMPLE_BRANCH_ANY.
        assert_eq!((event.type_, event.config), (0, 0));
        assert_eq!((event.sample_type, event.branch_sample_type), (1 << 11, 1 << 3));
        assert_eq!(
            [event.disabled(), event.freq(), event.exclude_kernel(), event.exclude_user()],
            [0; 4]
        );
        assert_eq!(event.pinned(), 1);
        // Over a year at 5 GHz, and without the top bit, which the kernel refuses.
        assert!((5_000_000_000 * 86_400 * 365..1 << 63).contains(&event.sample_period));
    }

    #[test]
    fn without_hardware_it_says_why() {
        let machine = Machine::guest();
        let problem = Standby::open(&Services::new(machine.host(), Scope::Node)).err().unwrap();
        assert!(problem.cause.contains("virtual machine has no CPU PMU"), "{problem}");
    }
}
