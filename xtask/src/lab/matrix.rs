//! The kernels of the lab, and the ways in which they are booted.

use xtask::Cgroups::{self, Hybrid, V1, V2};

use crate::arch::Arch;
use crate::tools::{NODE_EXPORTER, PROMETHEUS_2, Tool};

/// The name of the series that follows the newest kernel in its suite.
pub const NEWEST: &str = "newest";

pub struct Series {
    pub name: &'static str,
    pub suite: &'static str,
}

#[rustfmt::skip]
pub const SERIES: &[Series] = &[
    Series { name: "5.10", suite: "bullseye" },
    Series { name: "6.1", suite: "bookworm" },
    Series { name: "6.12", suite: "trixie" },
    Series { name: "6.18", suite: "trixie-backports" },
    Series { name: NEWEST, suite: "trixie-backports" },
];

/// Loaded in this order, unless they are built in. List a module after those that it needs.
pub const MODULES: &[&str] = &["fuse", "configfs", "mq-deadline", "null_blk", "dm-mod", "dm-delay"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Topology {
    pub sockets: u32,
    pub cores_per_socket: u32,
    pub threads_per_core: u32,
    /// Makes each socket a NUMA node.
    pub numa: bool,
}

const TWO_CORES: Topology =
    Topology { sockets: 1, cores_per_socket: 2, threads_per_core: 1, numa: false };

/// Gives the scheduler three levels of domains.
const TWO_NODES: Topology =
    Topology { sockets: 2, cores_per_socket: 2, threads_per_core: 2, numa: true };

impl Topology {
    /// Sockets, cores and threads, such as `2x2x2-numa`.
    pub fn name(self) -> String {
        let (cores, threads) = (self.cores_per_socket, self.threads_per_core);
        let numa = if self.numa { "-numa" } else { "" };
        format!("{}x{cores}x{threads}{numa}", self.sockets)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Boot {
    pub arch: Arch,
    pub series: &'static str,
    pub cgroups: Cgroups,
    pub topology: Topology,
    pub kernel_args: &'static [&'static str],
    /// Runs only the tests whose names hold this.
    pub only: Option<&'static str>,
    /// Leaves out the tests that are marked `thorough`.
    pub is_brief: bool,
    /// Programs that tests compare the agent with.
    pub peers: &'static [Tool],
}

pub const fn full(series: &'static str, cgroups: Cgroups) -> Boot {
    Boot {
        arch: Arch::Amd64,
        series,
        cgroups,
        topology: TWO_CORES,
        kernel_args: &[],
        only: None,
        is_brief: false,
        peers: &[],
    }
}

/// The oldest and the newest kernel run everything, and CI has no time for all of them to.
const fn brief(series: &'static str, cgroups: Cgroups) -> Boot {
    Boot { is_brief: true, ..full(series, cgroups) }
}

/// CPU quotas differ between the two versions of the controller, so each kernel runs both.
const fn quota(series: &'static str, cgroups: Cgroups) -> Boot {
    Boot { only: Some("quota::"), ..full(series, cgroups) }
}

/// One for each version of `/proc/schedstat`.
const fn schedstat(series: &'static str) -> Boot {
    Boot {
        topology: TWO_NODES,
        only: Some("schedstat::"),
        peers: &[NODE_EXPORTER],
        ..full(series, V2)
    }
}

/// The longest come first, so that no core is left idle at the end.
const MATRIX: &[Boot] = &[
    full(NEWEST, V2),
    full("5.10", V1),
    Boot { kernel_args: &["psi=0"], ..brief("6.18", V2) },
    brief("6.1", Hybrid),
    brief("6.12", V2),
    // The tests know this boot by its topology.
    Boot {
        topology: Topology { cores_per_socket: 1, threads_per_core: 2, ..TWO_CORES },
        only: Some("dashboards::"),
        peers: &[PROMETHEUS_2],
        ..full("6.12", V2)
    },
    quota(NEWEST, Hybrid),
    quota("6.18", Hybrid),
    quota("6.12", Hybrid),
    quota("6.1", V2),
    quota("5.10", V2),
    // Not 5.10, whose work queues warn under these tests even with no BPF loaded.
    schedstat("6.1"),
    schedstat("6.12"),
    schedstat(NEWEST),
];

/// The boots of the named `series`, none of them brief, or else of all. With `cgroups`, their full runs in that layout.
pub fn select(series: &[String], cgroups: Option<Cgroups>) -> Vec<Boot> {
    MATRIX
        .iter()
        .filter(|boot| series.is_empty() || series.iter().any(|name| name == boot.series))
        .filter(|boot| cgroups.is_none() || boot.only.is_none())
        .map(|&boot| Boot {
            cgroups: cgroups.unwrap_or(boot.cgroups),
            is_brief: boot.is_brief && series.is_empty(),
            ..boot
        })
        .collect()
}

/// One full run on arm64 for each of the named `series`, or for the usual one.
pub fn select_arm64(series: &[String], cgroups: Option<Cgroups>) -> Vec<Boot> {
    let usual = ["6.12".to_owned()];
    let boots = select(if series.is_empty() { &usual } else { series }, cgroups).into_iter();
    boots
        .filter(|boot| boot.only.is_none())
        .map(|boot| Boot { arch: Arch::Arm64, ..boot })
        .collect()
}

impl Boot {
    /// Tells the boot from the others, and is fit for a file name.
    pub fn name(&self) -> String {
        let mut words = vec![self.arch.qualify(self.series), self.cgroups.to_string()];
        words.extend((self.topology != TWO_CORES).then(|| self.topology.name()));
        words.extend(self.kernel_args.iter().map(|arg| arg.replace('/', "_")));
        words.extend(self.only.map(|only| only.trim_matches(':').to_owned()));
        words.join("-")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kernel_has_a_full_run_and_meets_both_cpu_controllers() {
        for series in SERIES {
            let boots = select(&[series.name.to_owned()], None);
            assert!(boots.iter().any(|boot| boot.only.is_none()), "{}", series.name);
            assert!(boots.iter().any(|boot| boot.cgroups == V2), "{}", series.name);
            assert!(boots.iter().any(|boot| boot.cgroups != V2), "{}", series.name);
        }
    }

    #[test]
    fn a_chosen_layout_gives_one_full_run_with_the_usual_kernel_arguments() {
        let boots = select(&["6.18".to_owned()], Some(V1));
        let names: Vec<_> = boots.iter().map(Boot::name).collect();
        assert_eq!(names, ["6.18-v1-psi=0"]);
    }
}
