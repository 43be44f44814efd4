//! stallscope's collectors, a folder for each, and the [`platform`] that they share.

pub mod funclat;
pub mod lbr;
pub mod offcpu;
pub mod platform;
pub mod pressure;
pub mod schedstat;
pub mod sockets;
pub mod syscalls;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::platform::{Collector, branches::Filter};

macro_rules! registry {
    ($($name:ident,)*) => {
        /// Every collector with its settings: the `[collectors]` section of the config.
        #[derive(Clone, Debug, Default, Deserialize, Serialize)]
        #[serde(default)]
        pub struct Registry {
            $(pub $name: crate::$name::Config,)*
        }

        impl Registry {
            pub const NAMES: &[&str] = &[$(stringify!($name)),*];

            /// Every collector, enabled or not.
            pub fn all(&self) -> Vec<Arc<dyn Collector>> {
                let mut all = self.clone();
                all.sockets.enabled = self.has_sockets();
                vec![$(Arc::new(all.$name)),*]
            }
        }
    };
}

impl Registry {
    /// Diagnoses need both collectors, and whoever turns `offcpu` off may have no privileges for BPF.
    fn has_sockets(&self) -> bool {
        self.sockets.enabled && self.offcpu.enabled
    }

    /// Finds settings of two collectors that can't both hold.
    pub fn check(&self) -> Result<(), &'static str> {
        let takes_snapshots = self.funclat.is_enabled() && self.funclat.lbr;
        if takes_snapshots && self.lbr.enabled && self.lbr.filter != Filter::ANY {
            return Err(
                "collectors.funclat.lbr needs collectors.lbr.filter = \"any\", since a CPU has only one filter",
            );
        }
        Ok(())
    }

    /// Leaves in the kernel what only an exported span would show.
    pub fn omit_span_details(&mut self) {
        self.syscalls.buffer_bytes = 0;
        self.syscalls.command_lines = false;
        self.funclat.lbr = false;
    }
}

registry! {
    offcpu,
    schedstat,
    pressure,
    sockets,
    syscalls,
    funclat,
    lbr,
}

/// The parsers that `scripts/fuzz` runs. Each one's `fuzz` module has its checks and its first inputs.
#[cfg(any(test, fuzzing))]
pub mod fuzz {
    use crate::{
        lbr,
        platform::{capability::btf, fuzz::Target, symbols, workload},
        schedstat, syscalls,
    };

    pub const BINARIES: Target =
        Target { check: symbols::fuzz::check_binary, seeds: symbols::fuzz::binary_seeds };
    pub const BTF: Target = Target {
        check: |input| {
            btf::fuzz::check(input)
                .inspect(|btf| syscalls::decode::fuzz::check_kernel_types(btf, input))
                .is_some()
        },
        seeds: btf::fuzz::seeds,
    };
    pub const CGROUPS: Target =
        Target { check: workload::fuzz::check, seeds: workload::fuzz::seeds };
    pub const PERF_DATA: Target =
        Target { check: lbr::file::fuzz::check, seeds: lbr::file::fuzz::seeds };
    pub const PYTHON: Target =
        Target { check: symbols::fuzz::check_python, seeds: symbols::fuzz::python_seeds };
    pub const SCHEDSTAT: Target =
        Target { check: schedstat::fuzz::check, seeds: schedstat::fuzz::seeds };
    pub const SYSCALLS: Target =
        Target { check: syscalls::fuzz::check, seeds: syscalls::fuzz::seeds };

    #[cfg(test)]
    mod tests {
        use super::*;

        #[test]
        fn every_seed_is_accepted_and_passes_the_checks_when_cut() {
            for (number, target) in
                [BINARIES, BTF, CGROUPS, PERF_DATA, PYTHON, SCHEDSTAT, SYSCALLS].iter().enumerate()
            {
                let seeds = (target.seeds)();
                assert!(!seeds.is_empty());
                for (index, seed) in seeds.iter().enumerate() {
                    assert!((target.check)(seed), "seed {index} of target {number}");
                    for eighths in 0..8 {
                        (target.check)(&seed[..seed.len() * eighths / 8]);
                    }
                }
            }
        }
    }
}
