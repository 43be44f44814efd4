//! The commands.

pub mod check_config;
pub mod child;
pub mod doctor;
pub mod explain;
pub mod funclat;
pub mod incidents;
pub mod lbr;
pub mod manual;
mod named;
mod names;
mod output;
mod recall;
mod recording;
pub mod run;
pub mod schedstat;
mod signals;
mod target;
pub mod trace;

use stallscope_collectors::platform::{
    Host,
    workload::{Mounts, Scope},
};
use stallscope_model::CgroupPath;

use self::signals::Signals;
use crate::usage_error::UsageError;

/// The scope of some paths as the user wrote them, and those that don't exist at present.
fn scope_of(paths: &[CgroupPath], host: &Host) -> Result<(Scope, Vec<CgroupPath>), UsageError> {
    if paths.len() > Scope::MAX_CGROUPS {
        let limit = Scope::MAX_CGROUPS;
        return Err(UsageError(format!(
            "scope.cgroups: {} paths are more than the limit of {limit}; name their parents instead",
            paths.len()
        )));
    }
    let mounts = Mounts::find(host);
    let paths: Vec<_> = paths.iter().map(|path| mounts.relative(path)).collect();
    let missing = paths.iter().filter(|path| mounts.lacks(path)).cloned().collect();
    Ok((Scope::of(paths), missing))
}
