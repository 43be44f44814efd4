//! What `scripts/fuzz` runs. Each parser's `fuzz` module has its checks and its first inputs.

use std::{env, fs, path::Path};

use crate::{capability::btf, lbr, schedstat, syscalls, workload};

pub struct Target {
    /// Panics if the parser does, or breaks a promise. Says whether it accepted the input.
    pub check: fn(&[u8]) -> bool,
    seeds: fn() -> Vec<Vec<u8>>,
}

pub const BTF: Target = Target { check: btf::fuzz::check, seeds: btf::fuzz::seeds };
pub const CGROUPS: Target = Target { check: workload::fuzz::check, seeds: workload::fuzz::seeds };
pub const PERF_DATA: Target =
    Target { check: lbr::file::fuzz::check, seeds: lbr::file::fuzz::seeds };
pub const SCHEDSTAT: Target =
    Target { check: schedstat::fuzz::check, seeds: schedstat::fuzz::seeds };
pub const SYSCALLS: Target = Target { check: syscalls::fuzz::check, seeds: syscalls::fuzz::seeds };

impl Target {
    /// Writes the seeds into the folder `$FUZZ_CORPUS`, if that is set.
    pub fn sow(&self) {
        let Some(corpus) = env::var_os("FUZZ_CORPUS") else { return };
        for (index, seed) in (self.seeds)().iter().enumerate() {
            let path = Path::new(&corpus).join(format!("seed-{index}"));
            fs::write(&path, seed).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_seed_is_accepted_and_passes_the_checks_when_cut() {
        for (number, target) in [BTF, CGROUPS, PERF_DATA, SCHEDSTAT, SYSCALLS].iter().enumerate() {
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
