//! What `scripts/fuzz` runs on a parser.

use std::{env, fs, path::Path};

pub struct Target {
    /// Panics if the parser does, or breaks a promise. Says whether it accepted the input.
    pub check: fn(&[u8]) -> bool,
    pub(crate) seeds: fn() -> Vec<Vec<u8>>,
}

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
