//! Loads the system-call programs, with the table of what they copy.

use std::{sync::Arc, time::Duration};

use aya::maps::{Array, MapData};
use bytemuck::bytes_of;
use stallscope_ebpf::{
    layout::Field,
    syscalls::{CALLS, Loss, Mode, Plan, Settings, Thread, nature, when},
};

use super::{
    catalog::{self, Abi, Selection},
    decode::Decoder,
};
use crate::platform::{
    Problem, Services, State,
    bpf::{Attached, Loading, Losses, Plain, Probe, Ring, Target},
    capability::Tracefs,
    timing::{Limits, Table, Tallies},
    workload::{Resolver, Scope, ScopeMap},
};

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/syscalls.o");

pub struct Setup<'a> {
    pub mode: Mode,
    pub selection: &'a Selection,
    /// Without one, no memory is copied.
    pub decoder: Option<&'a Decoder>,
    pub min_duration: Duration,
    pub failed: bool,
    pub max_threads: u32,
    pub max_series: u32,
    pub ring_bytes: u32,
    pub trace_gaps: [u64; 2],
}

pub struct Programs {
    pub resolver: Resolver,
    pub scope_map: ScopeMap,
    pub records: Ring,
    pub threads: Table<u64, Thread>,
    pub tallies: Tallies,
    pub limits: Limits,
    losses: Losses,
    pub attached: Arc<Attached>,
    /// Whether the kernel can preempt the programs, and skips them on that CPU meanwhile.
    pub can_be_preempted: bool,
}

/// The call in a row of the tables.
pub fn call_in(row: usize) -> (Abi, i32) {
    (Abi::of(row >= CALLS), (row % CALLS) as i32)
}

pub fn name_in(row: usize) -> Option<&'static str> {
    let (abi, number) = call_in(row);
    catalog::name(abi, number)
}

fn plan(decoder: &Decoder, row: usize) -> Plan {
    let (abi, number) = call_in(row);
    let mut plan = decoder.plan(abi, number);
    let closed = name_in(row).map_or(0..0, catalog::closed_arguments);
    for step in &mut plan.steps[Plan::DESCRIPTORS] {
        if step.when == when::ENTRY && closed.contains(&step.pointer.source) {
            step.when = when::ENTRY_ONLY;
        }
    }
    plan
}

fn natures(selection: &Selection) -> [u8; 2 * CALLS] {
    // A row that isn't 0 is looked at. An exec can end as another one, or in another ABI.
    let has_exec = ["execve", "execveat"].into_iter().any(|name| selection.contains(Some(name)));
    std::array::from_fn(|row| {
        let name = name_in(row);
        let own = name_in(row).map_or(0, catalog::nature);
        match selection.contains(name) {
            true => own | nature::SELECTED,
            false if has_exec => own & nature::EXEC,
            false => 0,
        }
    })
}

/// The kernel runs these with preemption off. They cost more than BTF tracepoints.
fn events(services: &Services) -> Option<[Probe; 2]> {
    let structure = &services.capabilities.types().ok()?.structure;
    // Some kernels have a longer header than the programs expect.
    structure.fields[Field::EventCall as usize].offset.filter(|&offset| offset == 8)?;
    let tracefs = Tracefs::open(&services.capabilities.environment).ok()?;
    let event = |name| Probe::listed(&tracefs, name, Target::Event).ok();
    Some([event("raw_syscalls/sys_enter")?, event("raw_syscalls/sys_exit")?])
}

impl Programs {
    pub fn load(setup: &Setup, services: &Services) -> Result<Self, State> {
        let settings = Settings {
            min_duration: setup.min_duration.as_nanos() as u64,
            mode: setup.mode as u32,
            failed: setup.failed.into(),
            natures: natures(setup.selection),
        };
        let globals =
            [("SETTINGS", bytes_of(&settings)), ("TRACE_GAPS", bytes_of(&setup.trace_gaps))];
        let mut sizes = vec![
            ("RECORDS", setup.ring_bytes),
            ("PLANS", if setup.decoder.is_some() { 2 * CALLS as u32 } else { 1 }),
            Limits::size(setup.mode == Mode::Spans),
        ];
        sizes.extend(Tallies::sizes(setup.max_series));
        let mut loading = Loading::for_threads(
            (super::NAME, OBJECT),
            services.loader(),
            setup.max_threads,
            &globals,
            &sizes,
        )?;

        let mut plans: Array<MapData, Plain<Plan>> = loading.map("PLANS")?;
        for row in (0..2 * CALLS).filter(|&row| settings.natures[row] & nature::SELECTED != 0) {
            let Some(decoder) = setup.decoder else { break };
            plans
                .set(row as u32, Plain(plan(decoder, row)), 0)
                .map_err(|error| State::Failed(Problem::unexpected("writing a plan", &error)))?;
        }
        let resolver = services.resolver()?;
        let mut scope_map = ScopeMap::open(&mut loading, &services.host)?;
        scope_map.update(&resolver);

        loading.follow_callers("on_thread_exit", "sched_process_exit")?;
        // The change that brought this function also lets programs on these tracepoints be preempted.
        let types = services.capabilities.types().map_err(State::Unsupported)?;
        let preempts = types.has_function("trace_call_bpf_faultable");
        let events = preempts.then(|| events(services)).flatten();
        let can_be_preempted = preempts && events.is_none();
        if let Some([enter, exit]) = events {
            loading.probe("event_exit", exit, 0)?;
            loading.probe("event_enter", enter, 0)?;
        } else {
            loading.tracepoint("call_exit", "sys_exit")?;
            loading.tracepoint("call_enter", "sys_enter")?;
        }
        if matches!(setup.mode, Mode::Stream | Mode::Filter)
            && !matches!(services.scope, Scope::ChildrenOf { .. })
        {
            loading.task_walk("find_calls")?.run().map_err(|error| {
                State::Failed(Problem::unexpected("finding the calls underway", &error))
            })?;
        }
        Ok(Self {
            resolver,
            scope_map,
            records: loading.map("RECORDS")?,
            threads: Table::open(&mut loading, "THREADS")?,
            tallies: Tallies::open(&mut loading)?,
            limits: Limits::open(&mut loading)?,
            losses: loading.map("LOSSES")?,
            attached: Arc::new(loading.finish()),
            can_be_preempted,
        })
    }

    /// Since the last call.
    pub fn take_lost(&mut self, loss: Loss) -> u64 {
        self.losses.take(loss as usize)
    }

    pub fn preemption_problem() -> Problem {
        Problem::new(
            "calls go unseen while the kernel has preempted the program that watches them",
            "Let the agent use perf events, which aren't preempted: mount tracefs at /sys/kernel/tracing and set kernel.perf_event_paranoid to 2 or less, or grant CAP_SYS_ADMIN.",
        )
    }
}
