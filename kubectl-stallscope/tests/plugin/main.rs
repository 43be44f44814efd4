//! The plugin's binary, against a stand-in API server and stand-in agents.

mod chains;
mod commands;
mod faults;
mod periods;
mod server;
mod support;
mod world;
