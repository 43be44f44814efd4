//! The `[history]` section.

use std::{
    env,
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use stallscope_collectors::platform::{bounded, duration};

const MINUTE: u64 = 60_000_000;

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
pub struct History {
    pub directory: String,
    #[serde(
        serialize_with = "duration::serialize",
        deserialize_with = "bounded::duration::<_, { 15 * MINUTE }, { 90 * 24 * 60 * MINUTE }>"
    )]
    pub retention: Duration,
    #[serde(deserialize_with = "bounded::integer::<_, 8, 100_000>")]
    pub max_megabytes: u32,
}

impl Default for History {
    fn default() -> Self {
        Self { directory: String::new(), retention: Duration::from_hours(24), max_megabytes: 256 }
    }
}

impl History {
    /// `None` if nothing is stored.
    pub fn directory(&self) -> Option<PathBuf> {
        match self.directory.trim() {
            // A flag or a variable in the unit would overrule the user's config file.
            "" => {
                let all = env::var_os("STATE_DIRECTORY").filter(|all| !all.is_empty())?;
                Some(env::split_paths(&all).next()?.join("history"))
            }
            off if off.eq_ignore_ascii_case("off") => None,
            path => Some(Path::new(path).into()),
        }
    }
}
