//! Loads the off-CPU programs that this kernel can take.

use aya::maps::{HashMap, MapData, PerCpuArray};
use bytemuck::{Zeroable, bytes_of};
use stallscope_ebpf::{
    offcpu::{Blame, Settings, Stalls, UserStacks},
    unwinding::TICK,
};
use stallscope_model::{Class, ThreadState};

use super::{Config, attention::Attention, calls, causes::Causes, thinner::Thinner};
use crate::platform::{
    Problem, Services, State,
    bpf::{Attached, Hook, Loading, Losses, PERF_REMEDY, Plain, Ring, Site, Walk, possible_cpus},
    symbols::{kallsyms, kallsyms::Symbol},
    timing::Limits,
    workload::ScopeMap,
};

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/offcpu.o");

/// The first function that a thread runs when it gets its CPU back.
const RESUMED: &str = "finish_task_switch";
/// How many threads' early stacks or wakers are remembered.
const RECENT_THREADS: u32 = 4096;
const RECIPES: u32 = 8192;
const LEAST_BLAME_PAIRS: u32 = 16_384;

pub struct Programs {
    /// First, so that its hooks go before their maps.
    pub thinner: Thinner,
    pub causes: Causes,
    pub attention: Attention,
    pub has_on_cpu: bool,
    pub sweep: Walk,
    pub reports: Ring,
    pub waits: Ring,
    pub blame: HashMap<MapData, Plain<Blame>, Plain<[u64; 2]>>,
    pub stalls: PerCpuArray<MapData, Plain<Stalls>>,
    pub scope_map: ScopeMap,
    pub losses: Losses,
    pub limits: Limits,
    /// Why user stacks are taken at switch-out, if they are.
    pub limitation: Option<Problem>,
    pub attached: Attached,
}

fn create<'a>(
    config: &Config,
    services: &'a Services,
    user_stacks: UserStacks,
) -> Result<Loading<'a>, State> {
    let types = services.capabilities.types().map_err(State::Unsupported)?;
    let mut settings = Settings {
        // Before Linux 5.11, the queue came first.
        bio_argument: (types.argument_count("block_getrq") > 1).into(),
        stacks: config.stacks.into(),
        stuck_threshold: config.stuck_threshold.as_nanos() as u64,
        user_stacks: user_stacks as u32,
        wakers: config.wakers.into(),
        is_short_look: config.is_short_look.into(),
        reads_anywhere: services.capabilities.environment.is_at_least([6, 5]).into(),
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
    }
    let only_if = |is_used: bool, size: u32| if is_used { size } else { 1 };
    let sizes = [
        ("CPUS", possible_cpus()?),
        ("BLAME", (config.max_threads / 4).max(LEAST_BLAME_PAIRS)),
        // A ring is rounded up to a page.
        ("WAITS", only_if(config.stacks || services.wants_events, 1 << 20)),
        Limits::size(services.wants_events),
        ("EARLY_STACKS", only_if(user_stacks == UserStacks::Early, RECENT_THREADS)),
        ("SAMPLE", only_if(config.stacks && config.on_cpu, 2)),
        ("RECIPES", only_if(user_stacks == UserStacks::OnResume, RECIPES)),
        ("PROGRAMS", only_if(user_stacks == UserStacks::OnResume, RECIPES / 4)),
        ("WAKEUPS", only_if(config.wakers, RECENT_THREADS)),
    ];
    let gaps = Limits::gaps(config.workload_traces_per_second, config.node_traces_per_second);
    let globals = [("SETTINGS", bytes_of(&settings)), ("TRACE_GAPS", bytes_of(&gaps))];
    Loading::for_threads(
        (super::NAME, OBJECT),
        services.loader(),
        config.max_threads,
        &globals,
        &[&sizes[..], &Causes::SIZES].concat(),
    )
}

/// Attaches the best hook there is in a thread that has just got its CPU back.
fn hook_resumption(loading: &mut Loading, services: &Services) -> Result<Hook, State> {
    let types = services.capabilities.types().map_err(State::Unsupported)?;
    if types.has_tracepoint("sched_exit_tp") {
        return loading.tracepoint_hook("resume_tp", "sched_exit_tp");
    }
    if types.has_function(RESUMED)
        && let Ok(hook) = loading.fentry_hook("resume_fentry", RESUMED)
    {
        return Ok(hook);
    }
    // The compiler gives it a suffix. The symbol table is slow to read, so the usual one goes first.
    let listed = std::iter::once_with(|| {
        let mut names = Vec::new();
        let _ = kallsyms::read(&services.host.procfs, |Symbol { name, .. }| {
            if name.split('.').next() == Some(RESUMED) && !name.contains(".cold") {
                names.push(name.to_owned());
            }
        });
        names
    });
    let symbols = [format!("{RESUMED}.isra.0")].into_iter().chain(listed.flatten());
    let hook = loading.kprobe_hook("resume_kprobe", &services.host, symbols.map(Site::Name))?;
    hook.ok_or_else(|| State::Unsupported(no_hook(services)))
}

fn no_hook(services: &Services) -> Problem {
    let remedy = if services.capabilities.environment.has_kprobes {
        format!("This kernel needs a kprobe for that. {PERF_REMEDY}")
    } else {
        "Use Linux 6.18 or newer, or a kernel built with CONFIG_KPROBES.".into()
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
        let resumption = wants_user_stacks.then(|| hook_resumption(&mut loading, services));
        let mut limitation = None;
        if let Some(Err(refusal)) = &resumption {
            tracing::debug!("the hook in resumed threads is {refusal}");
            limitation = Some(no_hook(services));
            drop(loading);
            loading = create(config, services, UserStacks::Early)?;
        }
        let mut attention = Attention::open(&mut loading, services, config.is_short_look)?;
        if !wants_user_stacks || !services.symbols(true).reads_workloads() {
            attention.forbid_copies();
        }
        let mut thinner = Thinner::new(loading.map("THINNING")?, config)?;
        resumption.into_iter().flatten().for_each(|hook| thinner.add(hook));
        let sweep = loading.task_walk("sweep")?;
        // Before any account is made, so that none misses a switch.
        thinner.add(loading.tracepoint_hook("on_switch", "sched_switch")?);
        loading.tracepoint("on_task_free", "sched_process_free")?;
        loading.tracepoint("on_migrate", "sched_migrate_task")?;
        loading.tracepoint("on_cgroup_move", "cgroup_attach_task")?;
        loading.tracepoint("on_new_task", "task_newtask")?;
        if (config.stacks || services.wants_events) && config.wakers {
            thinner.add(loading.tracepoint_hook("on_waking", "sched_waking")?);
        }
        if wants_user_stacks {
            loading.tracepoint("on_exec", "sched_process_exec")?;
        }
        // Waits are measured all the same, and a verdict says what it couldn't see.
        let on_cpu = (config.stacks && config.on_cpu).then(|| loading.clock("on_tick", TICK));
        if let Some(Err(refusal)) = &on_cpu {
            tracing::info!("running threads are not sampled, since that is {refusal}");
        }
        Ok(Self {
            thinner,
            attention,
            has_on_cpu: on_cpu.is_some_and(|outcome| outcome.is_ok()),
            causes: Causes::load(config, services, &mut loading)?,
            sweep,
            reports: loading.map("REPORTS")?,
            waits: loading.map("WAITS")?,
            blame: loading.map("BLAME")?,
            stalls: loading.map("STALLS")?,
            scope_map: ScopeMap::open(&mut loading, &services.host)?,
            losses: loading.map("LOSSES")?,
            limits: Limits::open(&mut loading)?,
            limitation,
            attached: loading.finish(),
        })
    }
}
