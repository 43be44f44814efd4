//! The agent's HTTP servers. No request attaches a probe, or widens what is captured.

mod accept;
mod access;
mod auth;
mod branches;
mod debug;
mod metrics;
mod outbox;
mod page;
mod peer;
mod request;
mod selector;
mod server;
mod tls;
mod watched;

use std::io::ErrorKind;

use anyhow::anyhow;
pub use server::Server;
use tokio::net::TcpListener;

use crate::config::Address;

/// `key` is the setting that chose the address.
pub async fn bind(address: Address, key: &str) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address.0).await.map_err(|error| {
        let remedy = match error.kind() {
            ErrorKind::AddrInUse => "Another program, perhaps another stallscope, has this port. Stop it, or choose another port",
            ErrorKind::PermissionDenied => "Ports below 1024 need CAP_NET_BIND_SERVICE. Choose a higher one",
            _ => "Choose an address that this machine has",
        };
        anyhow!("can't listen on {}: {error}\n  {remedy} with {key}.", address.0)
    })
}
