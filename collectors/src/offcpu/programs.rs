//! Loads the off-CPU programs that this kernel can take.

use std::{
    fs::File,
    io::{BufRead, BufReader},
};

use aya::maps::{HashMap, MapData, PerCpuArray};
use bytemuck::Zeroable;
use stallscope_ebpf::{
    cgroups::CgroupId,
    offcpu::{Blame, Settings, Stalls, UserStacks},
};

use super::{Config, calls};
use crate::{
    Problem, Services, State,
    bpf::{Attached, Loading, Losses, Plain, Ring, Walk},
    model::{Class, ThreadState},
    workload::Scope,
};

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/offcpu.o");

/// The first function that a thread runs when it gets its CPU back.
const RESUMED: &str = "finish_task_switch";
/// How many threads' early stacks or wakers, or workloads' limits, are remembered.
const RECENT_THREADS: u32 = 4096;

pub struct Programs {
    pub sweep: Walk,
    pub reports: Ring,
    pub waits: Ring,
    pub blame: HashMap<MapData, Plain<Blame>, Plain<u64>>,
    pub stalls: PerCpuArray<MapData, Plain<Stalls>>,
    pub scope: HashMap<MapData, Plain<CgroupId>, u8>,
    pub losses: Losses,
    pub limited: Losses,
    /// Why user stacks are taken at switch-out, if they are.
    pub shortfall: Option<Problem>,
    _attached: Attached,
}

fn create(config: &Config, services: &Services, user_stacks: UserStacks) -> Result<Loading, State> {
    let mut settings = Settings {
        stack_threshold: if config.stacks { config.stack_threshold.as_nanos() as u64 } else { 0 },
        stuck_threshold: config.stuck_threshold.as_nanos() as u64,
        user_stacks: user_stacks as u32,
        wakers: config.wakers.into(),
        open_waits: config.open_waits.into(),
        calls: calls::tables(),
        ..Settings::zeroed()
    };
    if services.wants_events {
        let is_traced = |state: &ThreadState| {
            state.class() == Class::Stalled
                || config.trace_waiting && state.class() == Class::Waiting
        };
        settings.trace_threshold = config.trace_threshold.as_nanos() as u64;
        settings.traced_states =
            ThreadState::ALL.into_iter().filter(is_traced).map(|state| 1 << state as u8).sum();
        settings.trace_gaps = [config.workload_traces_per_second, config.node_traces_per_second]
            .map(|rate| 1_000_000_000 / u64::from(rate.max(1)));
    }
    match services.scope {
        Scope::Node => {}
        Scope::Cgroups(_) => settings.scoped = 1,
        Scope::Process { pid, .. } => settings.follow_process = pid,
        Scope::ChildrenOf { tid, .. } => settings.follow_children_of = tid,
    }
    let cpus = aya::util::nr_cpus().map_err(|(path, error)| {
        State::Failed(Problem::unexpected(&format!("reading {path}"), &error))
    })?;
    let only_if = |is_used: bool, size: u32| if is_used { size } else { 1 };
    let sizes = [
        ("CPUS", cpus as u32),
        ("THREADS", config.max_threads),
        // aya rounds a ring up to a page.
        ("WAITS", only_if(config.stacks || services.wants_events, 1 << 20)),
        ("WORKLOAD_LIMITS", only_if(services.wants_events, RECENT_THREADS)),
        ("EARLY_STACKS", only_if(user_stacks == UserStacks::Early, RECENT_THREADS)),
        ("WAKEUPS", only_if(config.wakers, RECENT_THREADS)),
    ];
    Loading::new(
        OBJECT,
        &services.capabilities,
        &[("SETTINGS", bytemuck::bytes_of(&settings))],
        &sizes,
    )
}

/// Attaches the best hook there is in a thread that has just got its CPU back.
fn hook_resumption(loading: &mut Loading, services: &Services) -> Result<(), State> {
    let types = services.capabilities.types().map_err(State::Unsupported)?;
    if types.has_tracepoint("sched_exit_tp") {
        return loading.tracepoint("resume_tp", "sched_exit_tp");
    }
    if types.has_function(RESUMED) && loading.fentry("resume_fentry", RESUMED).is_ok() {
        return Ok(());
    }
    // The compiler gives it a suffix. The symbol table is slow to read, so the usual one goes first.
    let listed = std::iter::once_with(|| File::open(services.host.procfs.join("kallsyms")))
        .flatten()
        .flat_map(|file| BufReader::new(file).lines().map_while(Result::ok))
        .filter_map(|line| line.split_whitespace().nth(2).map(str::to_owned))
        .filter(|symbol| symbol.split('.').next() == Some(RESUMED) && !symbol.contains(".cold"));
    loading.kprobe("resume_kprobe", [format!("{RESUMED}.isra.0")].into_iter().chain(listed))
}

fn no_hook(services: &Services) -> Problem {
    let remedy = if services.capabilities.environment.has_kprobes {
        "This kernel needs a kprobe for that. Grant CAP_SYS_ADMIN, or set kernel.perf_event_paranoid to 2 or less."
    } else {
        "Use Linux 6.18 or newer, or a kernel built with CONFIG_KPROBES."
    };
    Problem::new(
        "no hook could be attached in resumed threads, so a thread that switches often can lose the user stack of a long wait",
        remedy,
    )
}

impl Programs {
    pub fn load(config: &Config, services: &Services) -> Result<Self, State> {
        let wants_user_stacks = config.stacks && config.user_stacks;
        let mut loading = create(
            config,
            services,
            if wants_user_stacks { UserStacks::OnResume } else { UserStacks::Never },
        )?;
        let mut shortfall = None;
        if wants_user_stacks && let Err(refusal) = hook_resumption(&mut loading, services) {
            tracing::debug!("the hook in resumed threads is {refusal}");
            shortfall = Some(no_hook(services));
            drop(loading);
            loading = create(config, services, UserStacks::Early)?;
        }
        let sweep = loading.task_walk("sweep")?;
        // Before any account is made, so that none misses a switch.
        loading.tracepoint("on_switch", "sched_switch")?;
        loading.tracepoint("on_migrate", "sched_migrate_task")?;
        loading.tracepoint("on_cgroup_move", "cgroup_attach_task")?;
        loading.tracepoint("on_new_task", "task_newtask")?;
        if (config.stacks || services.wants_events) && config.wakers {
            loading.tracepoint("on_waking", "sched_waking")?;
        }
        Ok(Self {
            sweep,
            reports: loading.map("REPORTS")?,
            waits: loading.map("WAITS")?,
            blame: loading.map("BLAME")?,
            stalls: loading.map("STALLS")?,
            scope: loading.map("SCOPE")?,
            losses: loading.map("LOSSES")?,
            limited: loading.map("LIMITED")?,
            shortfall,
            _attached: loading.finish(),
        })
    }
}
