//! Loads the socket programs on the hooks that this kernel has, and reads their maps.

use std::{io, time::Duration};

use aya::maps::{Array, HashMap, MapData};
use bytemuck::{Pod, bytes_of};
use nix::time::{ClockId, clock_getres};
use stallscope_ebpf::{
    sockets::{Answers, Control, Lasting, Link, Listener, Replies, Server, Settings},
    workload::{ScopeFilter, WorkloadId},
};

use super::{Config, NAME, targets::Paths};
use crate::platform::{
    Problem, Services, State,
    bpf::{Attached, Hook, Loader, Loading, Losses, PERF_REMEDY, Plain, Ring, Site, Walk, parse},
    timing::Limits,
    workload::{Scope, ScopeMap},
};

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/sockets.o");

const RING_BYTES: u32 = 64 << 10;
/// Pairs of a workload and a peer or a port, between two reports.
const MAX_LINKS: u32 = 4096;
const MAX_SERVERS: u32 = 1024;
const MAX_REACHED: u32 = 4096;
const MAX_FOLLOWED_THREADS: u32 = 32_768;
/// Where sends are seen without the tracepoint. A kernel may have no IPv6.
const SEND_FUNCTIONS: [&str; 3] = ["tcp_sendmsg", "udp_sendmsg", "udpv6_sendmsg"];

pub struct Programs {
    pub attached: Attached,
    /// In the order in which they are attached.
    hooks: Vec<Hook>,
    pub replies: HashMap<MapData, Plain<Link>, Plain<Replies>>,
    pub answers: HashMap<MapData, Plain<Server>, Plain<Answers>>,
    pub paths: Paths,
    /// Only if a target is measured with the whole node as its context. Addresses are taken from
    /// these workloads alone.
    pub reached: Option<HashMap<MapData, Plain<WorkloadId>, u8>>,
    pub traces: Ring,
    pub losses: Losses,
    pub limits: Limits,
    pub scope_map: ScopeMap,
    findings: Ring,
    control: Array<MapData, Plain<Control>>,
    connection_walk: Walk,
    socket_walk: Walk,
}

impl Programs {
    /// `cgroups` are measured, besides any process or command that the services follow.
    pub fn load(
        config: &Config,
        services: &Services,
        cgroups: Option<&Scope>,
    ) -> Result<Self, State> {
        let types = services.capabilities.types().map_err(State::Unsupported)?;
        let has_tracepoints =
            types.has_tracepoint("sock_send_length") && types.has_tracepoint("sk_data_ready");
        let places = config.max_sockets.next_power_of_two();
        let tick = clock_getres(ClockId::CLOCK_MONOTONIC_COARSE).map(Duration::from);
        let trace_threshold = Some(config.trace_threshold).filter(|_| services.wants_events);
        let is_discreet =
            matches!(cgroups, Some(Scope::Node)) && !matches!(services.scope, Scope::Node);
        let settings = Settings {
            trace_threshold: trace_threshold.unwrap_or_default().as_nanos() as u64,
            nanoseconds_per_jiffy: tick.unwrap_or_default().as_nanos() as u64,
            place_mask: places - 1,
            sees_sends_late: has_tracepoints.into(),
            measures_cgroups: cgroups.is_some().into(),
            sendto: libc::SYS_sendto as u32,
            is_discreet: is_discreet.into(),
            padding: 0,
        };
        let gaps = Limits::gaps(config.workload_traces_per_second, config.node_traces_per_second);
        let scoped = matches!(cgroups, Some(Scope::Cgroups(_))).into();
        let scope_filter = ScopeFilter { scoped, ..services.loader().scope_filter };
        let follows_command = scope_filter.follow_children_of != 0;
        let mut loading = Loading::for_threads(
            (NAME, OBJECT),
            Loader { scope_filter, ..services.loader() },
            if follows_command { MAX_FOLLOWED_THREADS } else { 1 },
            &[("SETTINGS", bytes_of(&settings)), ("TRACE_GAPS", bytes_of(&gaps))],
            &[
                ("CONNECTIONS", places),
                ("REPLIES", MAX_LINKS),
                ("ANSWERS", MAX_SERVERS),
                ("REACHED", if is_discreet { MAX_REACHED } else { 1 }),
                ("TRACES", if services.wants_events { RING_BYTES } else { 1 }),
                Limits::size(services.wants_events),
            ],
        )?;
        if follows_command {
            loading.tracepoint("on_task_free", "sched_process_free")?;
            loading.tracepoint("on_exec", "sched_process_exec")?;
            loading.tracepoint("on_new_task", "task_newtask")?;
        }
        // Ends before beginnings, so that no clock is left running.
        let mut hooks = vec![
            loading.tracepoint_hook("on_state", "inet_sock_set_state")?,
            loading.tracepoint_hook("on_exit", "sched_process_exit")?,
        ];
        if has_tracepoints {
            hooks.push(loading.tracepoint_hook("on_data", "sk_data_ready")?);
            hooks.push(loading.tracepoint_hook("on_send", "sock_send_length")?);
        } else {
            let data = ["enter_data", "probe_data"];
            hooks.push(on_entry(&mut loading, services, data, "sock_def_readable")?);
            for function in SEND_FUNCTIONS.into_iter().filter(|name| types.has_function(name)) {
                hooks.push(on_entry(
                    &mut loading,
                    services,
                    ["enter_send", "probe_send"],
                    function,
                )?);
            }
        }
        Ok(Self {
            hooks,
            replies: loading.map("REPLIES")?,
            answers: loading.map("ANSWERS")?,
            paths: loading.map("PATHS")?,
            reached: is_discreet.then(|| loading.map("REACHED")).transpose()?,
            traces: loading.map("TRACES")?,
            losses: loading.map("LOSSES")?,
            limits: Limits::open(&mut loading)?,
            scope_map: ScopeMap::open(&mut loading, &services.host)?,
            findings: loading.map("FINDINGS")?,
            control: loading.map("CONTROL")?,
            connection_walk: loading.task_walk("walk_connections")?,
            socket_walk: loading.task_walk("walk_sockets")?,
            attached: loading.finish(),
        })
    }

    pub fn detach(&mut self) {
        self.hooks.iter_mut().rev().for_each(Hook::detach);
    }

    /// Starts afresh, since sockets have come and gone unseen.
    pub fn attach(&mut self) -> Result<(), State> {
        self.set(Control { forgets: 1, finds_old_waits: 0 })
            .and_then(|()| self.lasting())
            .and_then(|_| self.set(Control::default()))
            .map_err(State::Failed)?;
        self.hooks.iter_mut().try_for_each(Hook::attach)
    }

    pub fn set(&mut self, control: Control) -> Result<(), Problem> {
        let set = self.control.set(0, Plain(control), 0);
        set.map_err(|error| Problem::unexpected("steering the socket programs", &error))
    }

    pub fn lasting(&mut self) -> Result<Vec<Lasting>, Problem> {
        self.findings_of(self.connection_walk.run_once())
    }

    /// One that several processes have open comes once for each.
    pub fn listeners(&mut self) -> Result<Vec<Listener>, Problem> {
        self.findings_of(self.socket_walk.run())
    }

    fn findings_of<T: Pod>(&mut self, walk: io::Result<()>) -> Result<Vec<T>, Problem> {
        let mut records = Vec::new();
        self.findings.drain(|bytes| records.extend(parse::<T>(bytes).map(|(record, _)| record)));
        walk.map(|()| records).map_err(|error| Problem::unexpected("walking over sockets", &error))
    }
}

fn on_entry(
    loading: &mut Loading,
    services: &Services,
    [fentry, kprobe]: [&'static str; 2],
    function: &str,
) -> Result<Hook, State> {
    let refusal = match loading.fentry_hook(fentry, function) {
        Ok(hook) => return Ok(hook),
        Err(refusal) => refusal,
    };
    tracing::debug!("no fentry on {function}: {refusal:?}");
    let site = std::iter::once(Site::Name(function.into()));
    loading.kprobe_hook(kprobe, &services.host, site)?.ok_or_else(|| {
        State::Unsupported(Problem::new(
            format!("neither fentry nor a kprobe can be attached to {function}"),
            format!("Use Linux 6.3 or later, or allow a kprobe. {PERF_REMEDY}"),
        ))
    })
}
