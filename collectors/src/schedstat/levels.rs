//! Names each domain after the hardware that it spans.
//!
//! The N of `domainN` won't do: a CPU whose sibling is offline has no SMT level, so its `domain0`
//! is its neighbours' `domain1`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use super::Cpu;
use crate::platform::{CpuSet, Host, host::trimmed};

const UNITS: [&str; 3] = ["SMT", "CLS", "MC"];
const NUMA: &str = "NUMA";
/// With the number of its CPUs, names a domain whose hardware is unknown.
pub(super) const SPAN: &str = "SPAN";

#[derive(Default)]
struct Node {
    cpus: CpuSet,
    /// To each node, in the order of their numbers.
    distances: Vec<u32>,
}

/// What is known of a machine's hardware; by default nothing.
///
/// sysfs leaves out offline CPUs, and isn't read at the same instant as the domains. So these sets
/// only ever grow.
#[derive(Default)]
pub struct Topology {
    system: Option<PathBuf>,
    /// For each CPU, those that share each of [`UNITS`] with it.
    units: BTreeMap<u32, [CpuSet; UNITS.len()]>,
    nodes: BTreeMap<u32, Node>,
    /// Those between different nodes. The kernel builds one level for each.
    distances: BTreeSet<u32>,
}

impl Topology {
    pub fn of(host: &Host) -> Self {
        Self { system: Some(host.sysfs.join("devices/system")), ..Self::default() }
    }

    /// Reads what it takes to name the domains of these CPUs.
    pub fn learn<'a>(&mut self, cpus: impl IntoIterator<Item = &'a Cpu>) {
        let Some(system) = &self.system else { return };
        for (id, folder) in numbered(&system.join("node"), "node") {
            let node = self.nodes.entry(id).or_default();
            node.cpus.add_all(&mask(folder.join("cpumap")));
            let distances = trimmed(folder.join("distance")).unwrap_or_default();
            node.distances = distances.split(' ').filter_map(|word| word.parse().ok()).collect();
            let local = node.distances.iter().min();
            self.distances.extend(node.distances.iter().filter(|&far| Some(far) > local));
        }
        for cpu in cpus.into_iter().filter(|cpu| cpu.domains.iter().any(|d| d.name.is_empty())) {
            let folder = system.join(format!("cpu/cpu{}", cpu.id));
            let core = mask(folder.join("topology/thread_siblings"));
            if core.count() == 0 {
                continue;
            }
            let last_cache = numbered(&folder.join("cache"), "index").pop_last();
            let cache = last_cache.map_or_else(
                || folder.join("topology/core_siblings"),
                |(_, cache)| cache.join("shared_cpu_map"),
            );
            let found = [core, mask(folder.join("topology/cluster_cpus")), mask(cache)];
            let known = self.units.entry(cpu.id).or_default();
            known.iter_mut().zip(&found).for_each(|(known, found)| known.add_all(found));
        }
    }

    /// A different name for each of the CPU's domains.
    pub fn levels(&self, cpu: &Cpu) -> Vec<String> {
        let mut levels: Vec<String> = Vec::new();
        for domain in &cpu.domains {
            let name = match domain.name.as_str() {
                "" => self.unit(cpu.id, &domain.span()),
                NUMA => self.numa(cpu.id, &domain.span()).unwrap_or_else(|| NUMA.into()),
                name => name.into(),
            };
            let mut level = name.clone();
            let mut repeats = 1;
            while levels.contains(&level) {
                repeats += 1;
                level = format!("{name}-{repeats}");
            }
            levels.push(level);
        }
        levels
    }

    /// The narrowest piece of hardware that holds `span`, as later kernels name it themselves.
    fn unit(&self, cpu: u32, span: &CpuSet) -> String {
        let Some(units) = self.units.get(&cpu) else {
            return format!("{SPAN}{}", span.count());
        };
        self.numa(cpu, span).unwrap_or_else(|| {
            let unit = units.iter().position(|unit| span.is_within(unit));
            unit.map_or("PKG", |unit| UNITS[unit]).into()
        })
    }

    /// Names a span that leaves the CPU's node by the rank of its longest distance.
    fn numa(&self, cpu: u32, span: &CpuSet) -> Option<String> {
        let home = self.nodes.values().find(|node| node.cpus.contains(cpu))?;
        let reached = self.nodes.values().zip(&home.distances).filter(|(n, _)| n.cpus.meets(span));
        let farthest = reached.map(|(_, distance)| distance).max()?;
        Some(match self.distances.iter().position(|distance| distance == farthest)? {
            0 => NUMA.into(),
            rank => format!("{NUMA}-{}", rank + 1),
        })
    }
}

fn mask(path: PathBuf) -> CpuSet {
    trimmed(path).and_then(|text| CpuSet::from_mask(&text)).unwrap_or_default()
}

/// The entries of a folder that are called `prefix` and a number.
fn numbered(folder: &Path, prefix: &str) -> BTreeMap<u32, PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| {
            Some((entry.file_name().to_str()?.strip_prefix(prefix)?.parse().ok()?, entry.path()))
        })
        .collect()
}
