//! What the lab's host side and its guests' init agree on.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// Where the guest finds its [`Job`], as JSON.
pub const JOB_FILE: &str = "/lab/job.json";

/// Starts the console line in which init reports the job's exit status.
pub const EXIT_MARKER: &str = "lab-init: exit status ";

/// The one command that a guest runs, and the machine that it expects.
#[derive(Serialize, Deserialize)]
pub struct Job {
    pub cgroups: Cgroups,
    /// Kernel module files, in the order to load them.
    pub modules: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub program: String,
    pub args: Vec<String>,
}

/// The layouts that systemd gives `/sys/fs/cgroup`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Cgroups {
    V1,
    Hybrid,
    V2,
}

impl fmt::Display for Cgroups {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::V1 => "v1",
            Self::Hybrid => "hybrid",
            Self::V2 => "v2",
        })
    }
}
