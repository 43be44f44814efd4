//! The Helm chart, as the real Helm renders it. `cargo xtask cluster` runs it on a cluster.

mod config;
mod objects;
mod platforms;
mod privileges;
mod support;
