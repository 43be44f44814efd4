//! What happens when a machine can't do a task.

use std::env;

use anyhow::{Result, bail};

/// Tells a user that `task` was left out, and why. In CI nothing may be left out, so it fails.
pub fn unless_ci(task: &str, why: &anyhow::Error) -> Result<()> {
    if env::var_os("CI").is_some_and(|value| value == "true") {
        bail!("CI may not skip {task}: {why:#}");
    }
    eprintln!("SKIPPED {task}: {why:#}");
    Ok(())
}
