//! Loads BPF objects, and turns the kernel's refusals into advice.

mod costs;
mod hook;
mod io;
mod object;
mod probe;
mod sys;

use std::{
    error::Error,
    io::ErrorKind,
    os::fd::{AsFd, OwnedFd},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use aya::maps::{Map, MapError};
use bytemuck::bytes_of;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use perf_event_open_sys::bindings::{PERF_COUNT_SW_CPU_CLOCK, PERF_TYPE_SOFTWARE, perf_event_attr};
use stallscope_ebpf::workload::ScopeFilter;

use self::{
    costs::Account,
    hook::Point,
    object::{LoadError, Object, Program},
};
pub use self::{
    costs::{Costs, ProgramTimes},
    hook::Hook,
    io::{Losses, Mapped, Plain, Ring, Walk, parse, take_all},
    object::Target,
    probe::{Probe, Site},
};
use crate::platform::{
    Host, Problem, State,
    capability::{Capabilities, Types},
    lock, perf,
};

/// How much of the end of a verifier log goes into a message.
const LOG_LINES: usize = 12;

pub const PERF_REMEDY: &str = "Grant CAP_SYS_ADMIN, or set kernel.perf_event_paranoid to 2 or less. If that is so already, \
    a seccomp profile such as CRI-O's and Podman's, or an SELinux policy, forbids perf_event_open(2).";

/// An object, after the name under which its cost is reported.
type Code = (&'static str, &'static [u8]);

/// What every object is loaded with.
#[derive(Clone, Copy)]
pub struct Loader<'a> {
    pub capabilities: &'a Capabilities,
    pub costs: &'a Costs,
    pub scope_filter: ScopeFilter,
}

/// An object whose programs are being attached.
pub struct Loading<'a> {
    object: Object,
    types: &'a Types,
    attached: Attached,
    account: Arc<Account>,
}

/// Attached programs. Dropping this detaches them.
#[derive(Default)]
pub struct Attached {
    links: Mutex<Vec<OwnedFd>>,
    programs: Vec<OwnedFd>,
    /// How many skipped runs have been taken.
    reported: AtomicU64,
    _account: Option<Arc<Account>>,
}

impl<'a> Loading<'a> {
    /// The capability layer's findings become the `LAYOUT` global.
    pub fn new(
        (collector, bytes): Code,
        loader: Loader<'a>,
        globals: &[(&str, &[u8])],
        sizes: &[(&str, u32)],
    ) -> Result<Self, State> {
        let types = loader.capabilities.types().map_err(State::Unsupported)?;
        let layout = loader.capabilities.layout().map_err(State::Unsupported)?;
        let mut object = Object::parse(bytes, &layout, globals, sizes, possible_cpus()?)
            .map_err(|error| explain("reading a BPF object", &*error))?;
        let meters = open(&mut object, "METERS")?;
        let account = loader.costs.open(collector, object.programs().to_vec(), meters);
        Ok(Self { object, types, attached: Attached::default(), account })
    }

    /// For an object that keeps a table of the threads in the user's scope. The table has room for
    /// `max_threads`, and for some more in the array in front of it.
    pub fn for_threads(
        code: Code,
        loader: Loader<'a>,
        max_threads: u32,
        globals: &[(&str, &[u8])],
        sizes: &[(&str, u32)],
    ) -> Result<Self, State> {
        let places = 1_u32 << (max_threads / 16).clamp(1, 1 << 14).ilog2();
        let scope_filter = loader.scope_filter;
        let own = [("SCOPE_FILTER", bytes_of(&scope_filter)), ("THREAD_PLACES", bytes_of(&places))];
        let sizes = [sizes, &[("THREADS", max_threads), ("THREADS_FRONT", places)]].concat();
        Self::new(code, loader, &[globals, &own].concat(), &sizes)
    }

    pub fn tracepoint(&mut self, name: &str, tracepoint: &str) -> Result<(), State> {
        self.attach(name, Target::Tracepoint(self.types.hook(tracepoint)), 0)
    }

    /// Attaches the programs that keep a table of callers true. `on_end` frees a thread's entry.
    pub fn follow_callers(&mut self, on_end: &str, tracepoint: &str) -> Result<(), State> {
        // Ends before beginnings, so that nothing is left open.
        self.tracepoint(on_end, tracepoint)?;
        self.tracepoint("on_cgroup_move", "cgroup_attach_task")?;
        self.tracepoint("on_exec", "sched_process_exec")?;
        self.tracepoint("on_new_task", "task_newtask")
    }

    /// Attaches a copy of a program to a hook that BTF describes.
    pub fn attach(&mut self, name: &str, target: Target, instance: u32) -> Result<(), State> {
        let program = self.load(name, target, instance)?;
        let link = sys::attach(program.as_fd());
        self.keep(name, program, link)
    }

    /// Attaches a copy of a program to a probe.
    pub fn probe(&mut self, name: &str, probe: Probe, instance: u32) -> Result<(), State> {
        let program = self.load(name, probe.target, instance)?;
        let link = sys::attach_to_event(program.as_fd(), probe.event.as_fd());
        self.keep(name, program, link.map(|()| probe.event))
    }

    /// Runs a program at this interval on each CPU that is online now, unless that CPU is idle.
    pub fn clock(&mut self, name: &str, nanoseconds: u64) -> Result<(), State> {
        let failed = |error| explain("opening a CPU's clock", &error);
        let mut event = perf_event_attr::default();
        event.type_ = PERF_TYPE_SOFTWARE;
        event.config = PERF_COUNT_SW_CPU_CLOCK.into();
        event.sample_period = nanoseconds;
        event.set_exclude_idle(1);
        let cpus = aya::util::online_cpus().map_err(|(_, error)| failed(error))?;
        let open = |cpu| perf::open(event, perf::EventTarget::Everyone, cpu).map(OwnedFd::from);
        let refused = |error: std::io::Error| match error.kind() {
            ErrorKind::PermissionDenied => State::Unsupported(Problem::new(
                "the kernel refused to open a perf event",
                PERF_REMEDY,
            )),
            _ => failed(error),
        };
        let clocks: Vec<_> =
            cpus.into_iter().map(open).collect::<Result<_, _>>().map_err(refused)?;
        let program = self.load(name, Target::Clock, 0)?;
        for clock in &clocks {
            sys::attach_to_event(program.as_fd(), clock.as_fd()).map_err(failed)?;
        }
        lock(&self.attached.links).extend(clocks);
        self.attached.programs.push(program);
        Ok(())
    }

    /// Like [`tracepoint`](Self::tracepoint), for a program that the caller may detach.
    pub fn tracepoint_hook(&mut self, name: &'static str, tracepoint: &str) -> Result<Hook, State> {
        let program = self.load(name, Target::Tracepoint(self.types.hook(tracepoint)), 0)?;
        self.attached.programs.extend(program.try_clone());
        hook(name, Point::Tracepoint(program))
    }

    pub fn fentry_hook(&mut self, name: &'static str, function: &str) -> Result<Hook, State> {
        let program = self.prepare(name, Target::FEntry(self.types.hook(function)), 0)?;
        hook(name, Point::FEntry(program.into()))
    }

    /// On the first of the `sites` that can be probed.
    pub fn kprobe_hook(
        &mut self,
        name: &'static str,
        host: &Host,
        mut sites: impl Iterator<Item = Site>,
    ) -> Result<Option<Hook>, State> {
        let Some((probe, site)) =
            sites.find_map(|site| Some((Probe::entry(host, &site).ok()?, site)))
        else {
            return Ok(None);
        };
        let program = self.load(name, probe.target, 0)?;
        sys::attach_to_event(program.as_fd(), probe.event.as_fd())
            .map_err(|error| explain(&format!("attaching the program {name}"), &error))?;
        self.attached.programs.extend(program.try_clone());
        Ok(Some(Hook {
            name,
            point: Point::Kprobe(program, host.clone(), site),
            link: Some(probe.event),
        }))
    }

    /// A program that runs for every task whenever it is read.
    pub fn task_walk(&mut self, name: &str) -> Result<Walk, State> {
        self.load(name, Target::Iterator(self.types.hook("bpf_iter_task")), 0).map(Walk)
    }

    pub fn map<M: TryFrom<Map, Error = MapError>>(&mut self, name: &str) -> Result<M, State> {
        open(&mut self.object, name)
    }

    /// The programs that were attached since the last call.
    pub fn finish(&mut self) -> Attached {
        Attached { _account: Some(Arc::clone(&self.account)), ..std::mem::take(&mut self.attached) }
    }

    fn keep(
        &mut self,
        name: &str,
        program: OwnedFd,
        link: std::io::Result<OwnedFd>,
    ) -> Result<(), State> {
        let link =
            link.map_err(|error| explain(&format!("attaching the program {name}"), &error))?;
        lock(&self.attached.links).push(link);
        self.attached.programs.push(program);
        Ok(())
    }

    fn prepare(&mut self, name: &str, target: Target, instance: u32) -> Result<Program, State> {
        self.account.note_target(name, target);
        let program = self.object.program(name, target, instance, self.types.cast());
        program.map_err(|refusal| explain(&format!("loading the program {name}"), &refusal))
    }

    fn load(&mut self, name: &str, target: Target, instance: u32) -> Result<OwnedFd, State> {
        load(&self.prepare(name, target, instance)?)
    }
}

fn hook(name: &'static str, point: Point) -> Result<Hook, State> {
    let mut hook = Hook { name, point, link: None };
    hook.attach().map(|()| hook)
}

fn load(program: &Program) -> Result<OwnedFd, State> {
    let name = &program.name;
    program.load().map_err(|refusal| match &refusal {
        LoadError::Program { error, log } if error.raw_os_error() != Some(libc::EPERM) => {
            tracing::debug!("the verifier's log for {name}:\n{log}");
            let lines: Vec<&str> = log.lines().collect();
            let end = lines[lines.len().saturating_sub(LOG_LINES)..].join("\n    ");
            State::Failed(Problem::unexpected(
                &format!("the kernel rejected the program {name}:\n    {end}\n  loading"),
                error,
            ))
        }
        _ => explain(&format!("loading the program {name}"), &refusal),
    })
}

impl Drop for Loading<'_> {
    fn drop(&mut self) {
        *lock(&self.account.maps) = self.object.take_maps();
    }
}

fn open<M: TryFrom<Map, Error = MapError>>(object: &mut Object, name: &str) -> Result<M, State> {
    let map = object.map(name).and_then(|map| Ok(M::try_from(map)?));
    map.map_err(|error| explain(&format!("opening the map {name}"), &error))
}

pub fn possible_cpus() -> Result<u32, State> {
    let cpus = aya::util::nr_cpus().map(|cpus| cpus as u32);
    cpus.map_err(|(path, error)| {
        State::Failed(Problem::unexpected(&format!("reading {path}"), &error))
    })
}

impl Attached {
    /// The last to be attached goes first.
    pub fn detach(&self) {
        lock(&self.links).drain(..).rev().for_each(drop);
    }

    /// How often the kernel has skipped these programs, since they were running on that CPU already.
    pub fn skipped_runs(&self) -> u64 {
        self.programs.iter().filter_map(|program| sys::skipped_runs(program.as_fd()).ok()).sum()
    }

    /// The skipped runs since the last call.
    pub fn take_skipped(&self) -> u64 {
        let total = self.skipped_runs();
        total.saturating_sub(self.reported.fetch_max(total, Relaxed))
    }
}

/// The privileges have been checked by now, so a refusal has another cause.
fn explain(doing: &str, error: &(dyn Error + 'static)) -> State {
    let mut causes = std::iter::successors(Some(error), |&error| error.source());
    let is_refusal = causes.any(|cause| {
        cause
            .downcast_ref::<std::io::Error>()
            .is_some_and(|io| io.kind() == ErrorKind::PermissionDenied)
    });
    if !is_refusal {
        return State::Failed(Problem::unexpected(doing, error));
    }
    let policy = "a seccomp, AppArmor or SELinux policy forbids bpf(2), as older seccomp profiles of CRI-O and Podman do";
    let remedy = match getrlimit(Resource::RLIMIT_MEMLOCK) {
        Ok((limit, _)) if limit != RLIM_INFINITY => format!(
            "Before Linux 5.11, maps count against RLIMIT_MEMLOCK, which is {} KiB: raise it (ulimit -l unlimited), or grant CAP_SYS_RESOURCE. Otherwise, check whether {policy}.",
            limit >> 10
        ),
        _ => format!("Check whether {policy}."),
    };
    State::Unsupported(Problem::new(format!("permission was denied when {doing}"), remedy))
}
