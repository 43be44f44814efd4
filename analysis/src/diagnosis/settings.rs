//! Settings, as whoever runs a workload knows them.

use stallscope_model::{Controls, DiskLimit, Identity, Level, MemoryLimit, Period, WeightFile};

use crate::inside::Runtime;

/// What sets the controls of a cgroup.
enum Manager<'a> {
    /// A pod, or one of its containers.
    Kubernetes(&'a Identity),
    /// Docker or Podman, and the container's name.
    Engine(&'a str, &'a str),
    Systemd(&'a str),
    /// Somebody who writes to its files.
    Files(&'a str),
}

impl<'a> Manager<'a> {
    /// `cgroup` is the workload's own, or an ancestor.
    fn of(workload: &'a Identity, cgroup: &'a str) -> Self {
        let pod = workload.at(Level::Pod);
        let last = cgroup.rsplit('/').next().unwrap_or_default();
        let is_own = workload.cgroup() == Some(cgroup);
        if workload.pod().is_some() && (is_own || pod.cgroup() == Some(cgroup)) {
            Self::Kubernetes(if is_own { workload } else { pod })
        } else if is_own
            && workload.label("container").is_some()
            && let Some((engine, name)) = workload.split_once(':')
        {
            Self::Engine(engine, name)
        } else if [".service", ".scope", ".slice"].iter().any(|end| last.ends_with(end)) {
            Self::Systemd(last)
        } else {
            Self::Files(cgroup)
        }
    }
}

/// The CPU weight of a workload, or of its ancestor `cgroup`. In Kubernetes, requests set them all.
pub fn weight(workload: &Identity, cgroup: &str, controls: &Controls) -> String {
    match Manager::of(workload, cgroup) {
        _ if workload.pod().is_some() => format!("the CPU request of {workload}"),
        Manager::Engine(engine, name) => {
            format!("the CPU shares of {name} ({engine} update --cpu-shares)")
        }
        Manager::Systemd(unit) => format!("CPUWeight= of {unit}"),
        _ => format!("{} of {cgroup}", controls.weight_file.name()),
    }
}

/// The CPU limit of a workload, or of its ancestor `cgroup`.
pub fn limit(workload: &Identity, cgroup: &str, controls: &Controls) -> String {
    match Manager::of(workload, cgroup) {
        Manager::Kubernetes(name) => format!("the CPU limit of {name}"),
        Manager::Engine(engine, name) => {
            format!("the CPU limit of {name} ({engine} update --cpus)")
        }
        Manager::Systemd(unit) => format!("CPUQuota= of {unit}"),
        Manager::Files(path) => match controls.weight_file {
            WeightFile::Weight => format!("cpu.max of {path}"),
            WeightFile::Shares => format!("cpu.cfs_quota_us of {path}"),
        },
    }
}

pub fn memory_limit(workload: &Identity, limit: &MemoryLimit) -> String {
    let is_high = limit.file == "memory.high";
    match Manager::of(workload, &limit.cgroup) {
        Manager::Kubernetes(name) => format!("the memory limit of {name}"),
        Manager::Engine(engine, name) if !is_high => {
            format!("the memory limit of {name} ({engine} update --memory)")
        }
        Manager::Systemd(unit) => {
            format!("Memory{}= of {unit}", if is_high { "High" } else { "Max" })
        }
        _ => format!("{} of {}", limit.file, limit.cgroup),
    }
}

/// Kubernetes has no setting for it.
pub fn disk_limit(workload: &Identity, limit: &DiskLimit) -> String {
    let DiskLimit { cgroup, is_for_writes, is_for_bytes, .. } = limit;
    let [way, title] = if *is_for_writes { ["write", "Write"] } else { ["read", "Read"] };
    let [unit, measure] = if *is_for_bytes { ["bps", "Bandwidth"] } else { ["iops", "IOPS"] };
    match Manager::of(workload, cgroup) {
        Manager::Engine(_, name) => format!("--device-{way}-{unit} of {name}"),
        Manager::Systemd(name) if workload.pod().is_none() => {
            format!("IO{title}{measure}Max= of {name}")
        }
        _ if limit.is_v1 => format!("blkio.throttle.{way}_{unit}_device of {cgroup}"),
        _ => format!("{}{unit} in io.max of {cgroup}", &way[..1]),
    }
}

/// The start of a sentence, which says how to make a workload use a disk less.
pub fn limit_disk(workload: &Identity) -> String {
    match workload.cgroup().map(|cgroup| Manager::of(workload, cgroup)) {
        Some(Manager::Engine(_, name)) => {
            format!("Slow {name} down with --device-write-bps or --device-read-bps")
        }
        Some(Manager::Systemd(unit)) => {
            format!("Set IOWriteBandwidthMax= or IOReadBandwidthMax= of {unit}")
        }
        _ => format!("Slow {workload} down or run it at another time"),
    }
}

/// What sets how many threads it keeps busy. Its stacks may show its runtime.
pub fn parallelism(workload: &Identity, period: &Period) -> &'static str {
    let mut stacks = period.stacks.iter().filter(|waits| waits.workload == *workload);
    // gVisor is written in Go, whatever runs in it.
    match stacks.find_map(|waits| Runtime::of(waits.frames())).filter(|_| !workload.is_sandbox()) {
        Some(Runtime::Go) => "GOMAXPROCS",
        Some(Runtime::Java) => "its thread pools or -XX:ActiveProcessorCount",
        _ => "its number of threads or workers",
    }
}
