//! The kernel's functions, from kallsyms. blazesym's own table of them takes several times the
//! memory, and doesn't notice new modules.

use std::{
    fs, io,
    ops::Range,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use crate::platform::symbols::{
    kallsyms,
    kallsyms::Symbol,
    wire,
    wire::{Located, Names, UNKNOWN},
};

/// kallsyms has no sizes. An address this far into a function is in something that it doesn't list.
const LONGEST_FUNCTION: u64 = 128 << 10;
/// BPF programs come and go without a change to the list of modules.
const REREAD_AFTER: Duration = Duration::from_secs(60);

pub struct Kernel {
    procfs: PathBuf,
    /// Sorted by address.
    functions: Vec<Function>,
    /// Each ends with a newline.
    names: String,
    /// The code that never changes.
    core: Range<u64>,
    modules: Vec<String>,
    read: Instant,
}

#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Function {
    address: u64,
    name: u32,
}

impl Kernel {
    pub fn read(procfs: &Path) -> io::Result<Self> {
        let modules = modules(procfs);
        let mut functions = Vec::new();
        let mut names = String::new();
        let mut core = 0..0;
        kallsyms::read(procfs, |Symbol { address, name, .. }| {
            match name {
                _ if address == 0 => return,
                "_stext" => core.start = address,
                "_etext" => core.end = address,
                _ => {}
            }
            functions.push(Function { address, name: names.len() as u32 });
            names.extend([name, "\n"]);
        })?;
        // Of several names for one address, the kernel lists the best first.
        functions.sort_unstable_by_key(|function| (function.address, function.name));
        functions.dedup_by_key(|function| function.address);
        functions.shrink_to_fit();
        names.shrink_to_fit();
        Ok(Self { procfs: procfs.into(), functions, names, core, modules, read: Instant::now() })
    }

    fn refresh_for(&mut self, addresses: &[u64]) {
        if !self.functions.is_empty()
            && addresses.iter().any(|address| !self.core.contains(address))
            && (self.read.elapsed() > REREAD_AFTER || modules(&self.procfs) != self.modules)
            && let Ok(fresh) = Self::read(&self.procfs)
        {
            *self = fresh;
        }
    }

    pub fn locate(&mut self, addresses: &[u64]) -> Vec<Located> {
        self.refresh_for(addresses);
        let found = addresses.iter().map(|&address| self.function(address));
        found
            .map(|found| found.map_or_else(wire::nowhere, |(name, at)| (name.into(), Some(at))))
            .collect()
    }

    pub fn name(&mut self, addresses: &[u64]) -> Names {
        self.refresh_for(addresses);
        // A return address may lie just past the end of the function that made the call.
        let functions = addresses.iter().enumerate().map(|(depth, address)| {
            let function = self.function(address.saturating_sub(u64::from(depth > 0)));
            function.map_or(UNKNOWN, |(name, _)| name).into()
        });
        let mut functions = without_probes(functions);
        functions.dedup_by(|a, b| a == UNKNOWN && b == UNKNOWN);
        Names { functions, ..Names::default() }
    }

    /// Its name, and how far into it the address is.
    fn function(&self, address: u64) -> Option<(&str, u64)> {
        let after = self.functions.partition_point(|function| { function.address } <= address);
        let function = self.functions[after.checked_sub(1)?];
        let name = self.names[function.name as usize..].lines().next()?;
        let is_end_marker = matches!(name, "_etext" | "_einittext");
        let offset = address - function.address;
        (offset < LONGEST_FUNCTION && !is_end_marker).then_some((name, offset))
    }
}

/// Takes out the frames of BPF programs and trampolines. Old kernels show a probed function on both
/// sides of its trampoline.
fn without_probes(frames: impl Iterator<Item = String>) -> Vec<String> {
    let mut kept = Vec::new();
    let mut follows_probe = false;
    for name in frames {
        let tag = name.strip_prefix("bpf_prog_").and_then(|rest| rest.get(..16));
        let key = name.strip_prefix("bpf_trampoline_").and_then(|rest| rest.get(..2));
        let is_probe =
            tag.or(key).is_some_and(|id| id.bytes().all(|byte| byte.is_ascii_hexdigit()));
        if !(is_probe || follows_probe && kept.last() == Some(&name)) {
            kept.push(name);
        }
        follows_probe = is_probe;
    }
    kept
}

/// Each module's name and address, without its changing use count.
fn modules(procfs: &Path) -> Vec<String> {
    let text = fs::read_to_string(procfs.join("modules")).unwrap_or_default();
    text.lines().map(|line| line.split(' ').step_by(5).collect()).collect()
}
