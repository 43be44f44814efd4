//! Attaches a pair of programs to each function, by the best mechanism that works.

use std::{fs, io};

use stallscope_ebpf::funclat::{Instance, MAX_FUNCTIONS};

use super::{
    Config, Mechanism, Pattern,
    choice::{self, KernelSupport},
    events::{Event, Events},
    resolve::{Entry, Function, Symbols, explain_absence},
};
use crate::platform::{
    Problem, Services, State,
    bpf::{Attached, Loading, Probe, Target},
    capability::btf::{Btf, Prototype},
};

/// Each entry point of a function costs a pair of probes.
const MAX_ENTRIES: usize = 16;
/// What a trial start probes, if no function is configured.
const TRIAL: &str = "vfs_fsync_range";

/// A function that is probed. Its number is its place among them.
pub struct Probed {
    pub name: String,
    pub mechanism: Mechanism,
    pub addresses: Vec<u64>,
    /// Whether its result can be an error number.
    pub has_result: bool,
    /// The size of its kretprobes' pools, unless they have the kernel's default.
    pub pool: Option<u32>,
    pub attached: Attached,
    /// After `attached`, which holds them open.
    pub events: Vec<Event>,
}

pub struct Refused {
    pub name: String,
    pub problem: Problem,
    /// The user named it, so it counts as a shortfall.
    pub is_named: bool,
}

pub struct Probes {
    pub probed: Vec<Probed>,
    pub refused: Vec<Refused>,
    /// The error is why pools can't be sized.
    pub events: io::Result<Events>,
}

struct Attacher<'a> {
    config: &'a Config,
    services: &'a Services,
    btf: Btf,
    symbols: Symbols,
}

/// The functions of some patterns, and the patterns that have none.
pub fn find(
    patterns: &[Pattern],
    services: &Services,
) -> Result<(Symbols, Vec<Function>, Vec<Refused>), Problem> {
    let symbols = Symbols::read(&services.host, patterns).map_err(|error| {
        Problem::new(
            format!("can't read {error}"),
            "Use a kernel built with CONFIG_KALLSYMS, or set host.procfs.",
        )
    })?;
    let (functions, barren) = symbols.resolve(patterns);
    // Each explanation reads the symbol table again.
    let refuse = |(index, pattern): (usize, &Pattern)| Refused {
        name: pattern.to_string(),
        problem: explain_absence(pattern, (index < 5).then_some(&services.host)),
        is_named: true,
    };
    Ok((symbols, functions, barren.into_iter().enumerate().map(refuse).collect()))
}

impl Probes {
    /// Calls `on_attached` with each function's number as soon as it is probed.
    pub fn attach(
        config: &Config,
        services: &Services,
        loading: &mut Loading,
        mut on_attached: impl FnMut(u32),
    ) -> Result<Self, Problem> {
        let trial: Vec<Pattern> = TRIAL.parse().into_iter().collect();
        let patterns = if config.functions.is_empty() { &trial } else { &config.functions };
        let (symbols, functions, refused) = find(patterns, services)?;
        let wanted = functions.iter().filter(|function| function.entries.is_ok()).count();
        if wanted > MAX_FUNCTIONS {
            return Err(Problem::new(
                format!("{wanted} functions are asked for, and the limit is {MAX_FUNCTIONS}"),
                "Narrow the globs. `stallscope funclat --list GLOB` shows what one fits.",
            ));
        }
        let attacher = Attacher { config, services, btf: services.capabilities.btf()?, symbols };
        let events = Events::open(&services.capabilities.environment);
        let mut probes = Self { probed: Vec::new(), refused, events };
        for Function { name, entries, is_named } in functions {
            let number = probes.probed.len() as u8;
            let events = probes.events.as_mut().ok();
            match entries
                .and_then(|entries| attacher.attach(&name, &entries, number, loading, events))
            {
                Ok(probed) => {
                    on_attached(number.into());
                    probes.probed.push(probed);
                }
                Err(problem) => probes.refused.push(Refused { name, problem, is_named }),
            }
        }
        Ok(probes)
    }
}

impl Attacher<'_> {
    fn attach(
        &self,
        name: &str,
        entries: &[Entry],
        function: u8,
        loading: &mut Loading,
        mut tracefs: Option<&mut Events>,
    ) -> Result<Probed, Problem> {
        if entries.len() > MAX_ENTRIES {
            let cause = format!(
                "{} functions have this name, and the limit is {MAX_ENTRIES}",
                entries.len()
            );
            return Err(Problem::new(cause, "Write MODULE:FUNCTION, or probe one of its callers."));
        }
        let prototype = self.prototype(entries);
        let instance = u32::from_le_bytes(bytemuck::cast(Instance {
            function,
            arguments: prototype.and_then(|prototype| prototype.words).unwrap_or(0) as u8,
            result_bytes: prototype.and_then(|prototype| prototype.error_bytes).unwrap_or(0) as u8,
            padding: 0,
        }));
        let support = KernelSupport::of(&self.services.capabilities, &self.btf);
        let mut refusal = None;
        for &mechanism in support.choose(self.config.mechanism, entries, prototype)? {
            let pool = (mechanism == Mechanism::Kretprobe && tracefs.is_some())
                .then(|| self.config.pool_of(name));
            let mut events = Vec::new();
            let outcome = match prototype.filter(|_| mechanism == Mechanism::Fexit) {
                Some(Prototype { id, .. }) => trampoline(loading, id, instance),
                None => entries.iter().try_for_each(|entry| {
                    let tracefs = tracefs.as_deref_mut().zip(pool);
                    self.kprobes(loading, entry, instance, tracefs, &mut events)
                }),
            };
            // If it failed, this takes out the half that was attached.
            let probed = Probed {
                name: name.into(),
                mechanism,
                addresses: entries.iter().map(|entry| entry.address).collect(),
                has_result: prototype.is_some_and(|prototype| prototype.error_bytes.is_some()),
                pool,
                attached: loading.finish(),
                events,
            };
            match outcome {
                Ok(()) => return Ok(probed),
                Err(problem) => refusal = Some(problem),
            }
        }
        Err(refusal.unwrap_or_else(untraceable))
    }

    fn prototype(&self, entries: &[Entry]) -> Option<Prototype> {
        let [Entry { module: Some(module), .. }] = entries else {
            return choice::prototype(&self.btf, entries);
        };
        let types = fs::read(self.services.host.sysfs.join("kernel/btf").join(module)).ok()?;
        let both = self.btf.with_module(&types).ok()?;
        // The kernel's own function of that name would be found first.
        choice::prototype(&both, entries)
            .filter(|_| choice::prototype(&self.btf, entries).is_none())
    }

    fn kprobes(
        &self,
        loading: &mut Loading,
        entry: &Entry,
        instance: u32,
        tracefs: Option<(&mut Events, u32)>,
        events: &mut Vec<Event>,
    ) -> Result<(), Problem> {
        let host = &self.services.host;
        let site = self.symbols.site(entry)?;
        let probe = Probe::entry(host, &site).map_err(explain_kprobe)?;
        loading.probe("kprobe", probe, instance).map_err(problem_of)?;
        let probe = match tracefs {
            Some((tracefs, pool)) => tracefs.kretprobe(&site, pool).map(|(probe, event)| {
                events.push(event);
                probe
            }),
            None => Probe::exit(host, &site),
        };
        loading.probe("kretprobe", probe.map_err(explain_kprobe)?, instance).map_err(problem_of)
    }
}

/// The entry first, so that every return that is seen had its entry seen.
fn trampoline(loading: &mut Loading, id: u32, instance: u32) -> Result<(), Problem> {
    let attached = loading.attach("fentry", Target::FEntry(id), instance);
    attached.and_then(|()| loading.attach("fexit", Target::FExit(id), instance)).map_err(|state| {
        tracing::debug!("fexit is {state}");
        match state {
            // Other programs have loaded by now, so the agent has its privileges.
            State::Unsupported(_) => Problem::new(
                "a policy on this machine forbids fentry and fexit programs",
                "Check its security modules, or use kretprobes.",
            ),
            _ => Problem::new(
                "the kernel refused fexit, as it does for a function that never returns or is marked as not to be traced",
                "Use kretprobes, or probe one of its callers. `--log-level debug` shows the kernel's words.",
            ),
        }
    })
}

fn problem_of(state: State) -> Problem {
    state.problem().cloned().unwrap_or_else(untraceable)
}

pub fn untraceable() -> Problem {
    Problem::new(
        "the kernel marks it as not to be traced, or has freed it after booting",
        "Probe one of its callers.",
    )
}

fn explain_kprobe(error: io::Error) -> Problem {
    match error.raw_os_error() {
        Some(libc::EACCES | libc::EPERM) => Problem::new(
            "the agent isn't allowed to make kprobes",
            "Grant CAP_SYS_ADMIN, or set kernel.perf_event_paranoid to 2 or less.",
        ),
        Some(libc::EINVAL | libc::EILSEQ | libc::ENOENT | libc::EBUSY) => untraceable(),
        Some(libc::EMFILE) => {
            Problem::new("the agent ran out of descriptors", "Raise its limit (ulimit -n).")
        }
        _ => Problem::unexpected("making a kprobe", &error),
    }
}
