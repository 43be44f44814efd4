//! Loads BPF objects, and turns the kernel's refusals into advice.

mod io;

use std::{error::Error, io::ErrorKind};

use aya::{
    Btf, Ebpf, EbpfLoader, Endianness,
    maps::{Map, MapError},
    programs::{BtfTracePoint, FEntry, Iter, KProbe, Program, ProgramError},
};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

pub use self::io::{Losses, Plain, Ring, Walk, parse, take_all};
use crate::{Problem, State, capability::Capabilities};

/// How much of the end of a verifier log goes into a message.
const LOG_LINES: usize = 12;

/// An object whose maps exist, and whose programs are being attached.
pub struct Loading {
    object: Ebpf,
    /// Tens of megabytes, so it is not kept past loading.
    btf: Btf,
}

/// Attached programs. Dropping this detaches them.
pub struct Attached {
    _object: Ebpf,
}

impl Loading {
    /// Creates the maps, with the capability layer's findings as the `LAYOUT` global.
    pub fn new(
        bytes: &[u8],
        capabilities: &Capabilities,
        globals: &[(&str, &[u8])],
        sizes: &[(&str, u32)],
    ) -> Result<Self, State> {
        let layout = capabilities.layout().map_err(State::Unsupported)?;
        let object = {
            let mut loader = EbpfLoader::new();
            // The objects have no relocations for aya to make.
            loader.btf(None).override_global("LAYOUT", bytemuck::bytes_of(&layout), true);
            for &(name, value) in globals {
                loader.override_global(name, value, true);
            }
            for &(name, entries) in sizes {
                loader.map_max_entries(name, entries);
            }
            loader.load(bytes).map_err(|error| explain("creating BPF maps", &error))?
        };
        let btf = Btf::parse_file(&capabilities.btf_path, Endianness::default())
            .map_err(|error| explain("reading BTF", &error))?;
        Ok(Self { object, btf })
    }

    pub fn tracepoint(&mut self, name: &str, tracepoint: &str) -> Result<(), State> {
        self.with(name, |program: &mut BtfTracePoint, btf| {
            program.load(tracepoint, btf)?;
            program.attach().map(drop)
        })
    }

    pub fn fentry(&mut self, name: &str, function: &str) -> Result<(), State> {
        self.with(name, |program: &mut FEntry, btf| {
            program.load(function, btf)?;
            program.attach().map(drop)
        })
    }

    /// Attaches to the first of `symbols` that the kernel takes.
    pub fn kprobe(
        &mut self,
        name: &str,
        symbols: impl Iterator<Item = String>,
    ) -> Result<(), State> {
        self.with(name, |program: &mut KProbe, _| {
            program.load()?;
            let mut outcome = Err(ProgramError::NotAttached);
            for symbol in symbols {
                outcome = program.attach(symbol, 0).map(drop);
                if outcome.is_ok() {
                    break;
                }
            }
            outcome
        })
    }

    /// A program that runs for every task whenever it is read.
    pub fn task_walk(&mut self, name: &str) -> Result<Walk, State> {
        self.with(name, |program: &mut Iter, btf| {
            program.load("task", btf)?;
            Ok(Walk::new(program.fd()?.try_clone()?))
        })
    }

    /// Takes a map. Do so after the last program that uses it is loaded.
    pub fn map<M: TryFrom<Map, Error = MapError>>(&mut self, name: &str) -> Result<M, State> {
        let map =
            self.object.take_map(name).ok_or_else(|| MapError::InvalidName { name: name.into() });
        map.and_then(M::try_from)
            .map_err(|error| explain(&format!("opening the map {name}"), &error))
    }

    pub fn finish(self) -> Attached {
        drop(self.btf);
        io::return_freed_memory();
        Attached { _object: self.object }
    }

    fn with<P, T>(
        &mut self,
        name: &str,
        attach: impl FnOnce(&mut P, &Btf) -> Result<T, ProgramError>,
    ) -> Result<T, State>
    where
        for<'a> &'a mut P: TryFrom<&'a mut Program, Error = ProgramError>,
    {
        let program = self
            .object
            .program_mut(name)
            .ok_or_else(|| ProgramError::InvalidName { name: name.into() });
        let attached =
            program.and_then(TryInto::try_into).and_then(|program| attach(program, &self.btf));
        attached.map_err(|error| match &error {
            ProgramError::LoadError { io_error, verifier_log }
                if io_error.raw_os_error() != Some(libc::EPERM) =>
            {
                let log = verifier_log.to_string();
                tracing::debug!("the verifier's log for {name}:\n{log}");
                let lines: Vec<&str> =
                    log.lines().take_while(|line| !line.starts_with("verification time")).collect();
                let end = lines[lines.len().saturating_sub(LOG_LINES)..].join("\n    ");
                State::Failed(Problem::unexpected(
                    &format!("the kernel rejected the program {name}:\n    {end}\n  loading"),
                    io_error,
                ))
            }
            _ => explain(&format!("attaching the program {name}"), &error),
        })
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
    let policy = "a seccomp, AppArmor or SELinux policy forbids bpf(2)";
    let remedy = match getrlimit(Resource::RLIMIT_MEMLOCK) {
        Ok((limit, _)) if limit != RLIM_INFINITY => format!(
            "Before Linux 5.11, maps count against RLIMIT_MEMLOCK, which is {} KiB: raise it (ulimit -l unlimited), or grant CAP_SYS_RESOURCE. Otherwise, check whether {policy}.",
            limit >> 10
        ),
        _ => format!("Check whether {policy}."),
    };
    State::Unsupported(Problem::new(format!("permission was denied when {doing}"), remedy))
}
