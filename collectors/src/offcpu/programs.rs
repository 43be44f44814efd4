//! Loads the off-CPU programs that this kernel can take.

use aya::maps::{HashMap, MapData, PerCpuArray};
use bytemuck::Zeroable;
use stallscope_ebpf::{
    cgroups::CgroupId,
    offcpu::{Blame, Settings, Stalls},
};

use super::{Config, calls};
use crate::{
    Problem, Services, State,
    bpf::{Attached, Loading, Losses, Plain, Ring, Walk},
    workload::Scope,
};

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/offcpu.o");

pub struct Programs {
    pub sweep: Walk,
    pub reports: Ring,
    pub blame: HashMap<MapData, Plain<Blame>, Plain<u64>>,
    pub stalls: PerCpuArray<MapData, Plain<Stalls>>,
    pub scope: HashMap<MapData, Plain<CgroupId>, u8>,
    pub losses: Losses,
    _attached: Attached,
}

fn settings(config: &Config, scope: &Scope) -> Settings {
    let mut settings = Settings {
        stuck_threshold: config.stuck_threshold.as_nanos() as u64,
        calls: calls::tables(),
        ..Settings::zeroed()
    };
    match *scope {
        Scope::Node => {}
        Scope::Cgroups(_) => settings.scoped = 1,
        Scope::Process { pid, .. } => settings.follow_process = pid,
        Scope::ChildrenOf { tid, .. } => settings.follow_children_of = tid,
    }
    settings
}

impl Programs {
    pub fn load(config: &Config, services: &Services) -> Result<Self, State> {
        let cpus = aya::util::nr_cpus().map_err(|(path, error)| {
            State::Failed(Problem::unexpected(&format!("reading {path}"), &error))
        })?;
        let settings = settings(config, &services.scope);
        let mut loading = Loading::new(
            OBJECT,
            &services.capabilities,
            &[("SETTINGS", bytemuck::bytes_of(&settings))],
            &[("CPUS", cpus as u32), ("THREADS", config.max_threads)],
        )?;
        let sweep = loading.task_walk("sweep")?;
        // Before any account is made, so that none misses a switch.
        loading.tracepoint("on_switch", "sched_switch")?;
        loading.tracepoint("on_migrate", "sched_migrate_task")?;
        loading.tracepoint("on_cgroup_move", "cgroup_attach_task")?;
        loading.tracepoint("on_new_task", "task_newtask")?;
        Ok(Self {
            sweep,
            reports: loading.map("REPORTS")?,
            blame: loading.map("BLAME")?,
            stalls: loading.map("STALLS")?,
            scope: loading.map("SCOPE")?,
            losses: loading.map("LOSSES")?,
            _attached: loading.finish(),
        })
    }
}
