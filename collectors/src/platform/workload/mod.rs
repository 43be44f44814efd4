//! Workload identity: a container, a systemd unit or another cgroup.

mod cgroups;
mod controller;
mod cpu;
mod directory;
mod files;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod layout;
mod life;
mod membership;
mod mounts;
mod namespaces;
mod naming;
mod pid_namespace;
mod resolver;
mod scope;
mod scope_map;
mod tree;

pub use cpu::CpuControls;
pub use directory::{Container, Directory, Listing, Source};
pub use layout::pod_uid_of;
pub use life::{LiveCulprit, LiveThread, Workload, name_culprit, name_thread};
pub use mounts::Mounts;
pub use namespaces::Namespaces;
pub use naming::{Naming, Visibility};
pub use pid_namespace::hidden_threads;
pub use scope::Scope;
pub(crate) use {
    cgroups::Cgroups,
    controller::{Controller, Folder, counter},
    membership::workload_path,
    resolver::Resolver,
    scope_map::ScopeMap,
};

/// Text for bytes that a workload chose.
pub(crate) fn to_text(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
    }
    text
}

/// The same, up to the first zero.
pub(crate) fn c_text(bytes: &[u8]) -> String {
    to_text(bytes.split(|&byte| byte == 0).next().unwrap_or_default())
}
