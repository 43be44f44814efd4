//! The file that `record` writes.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

pub const FORMAT: &str = "stallscope-schedstat";
/// Raise it only if older releases would misread a file, and go on reading the older versions.
pub const VERSION: u32 = 1;

#[derive(Deserialize, Serialize)]
pub struct Recording {
    pub format: String,
    pub format_version: u32,
    pub kernel: Option<String>,
    pub elapsed_nanoseconds: u64,
    /// The CPUs that reports cover, as a list; all if absent.
    pub cpus: Option<String>,
    /// The names of each CPU's domains in `after`, which older kernels don't print.
    pub levels: BTreeMap<u32, Vec<String>>,
    pub before: Reading,
    pub after: Reading,
}

#[derive(Deserialize, Serialize)]
pub struct Reading {
    /// The sysctl, if it could be read.
    pub sched_schedstats: Option<bool>,
    /// The file, as the kernel printed it.
    pub text: String,
}

impl Recording {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        /// What every version has.
        #[derive(Deserialize)]
        struct Header {
            format: Option<String>,
            format_version: Option<u32>,
        }
        const DAMAGED: &str = "the recording is cut or damaged";
        let header: Header = serde_json::from_str(text).context(DAMAGED)?;
        ensure!(
            header.format.as_deref() == Some(FORMAT),
            "this JSON is not a recording\n  Make one with `stallscope schedstat record`."
        );
        if let Some(version) = header.format_version {
            ensure!(
                version == VERSION,
                "the recording has format version {version}, and this release reads only {VERSION}\n  Use the release of stallscope that made it, or a newer one."
            );
        }
        serde_json::from_str(text).context(DAMAGED)
    }
}
