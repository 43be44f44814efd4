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

use std::{
    io::{self, ErrorKind},
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
};

use anyhow::anyhow;
use nix::{
    errno::Errno,
    sys::socket::{setsockopt, sockopt::Ipv6V6Only},
};
pub use server::{Server, serve_recording};
use tokio::net::{TcpListener, TcpSocket};

use crate::config::Address;

/// The same as `TcpListener::bind` has.
const BACKLOG: u32 = 128;

/// `key` is the setting that chose the address.
pub async fn bind(address: Address, key: &str) -> anyhow::Result<TcpListener> {
    listen(address.0).await.map_err(|error| {
        let remedy = match error.kind() {
            ErrorKind::AddrInUse => "Another program, perhaps another stallscope, has this port. Stop it, or choose another port",
            ErrorKind::PermissionDenied => "Ports below 1024 need CAP_NET_BIND_SERVICE. Choose a higher one",
            _ => "Choose an address that this machine has",
        };
        anyhow!("can't listen on {}: {error}\n  {remedy} with {key}.", address.0)
    })
}

async fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    if address.ip() != Ipv6Addr::UNSPECIFIED {
        return TcpListener::bind(address).await;
    }
    let (socket, address) = for_every_address(TcpSocket::new_v6(), address.port())?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// `[::]` includes IPv4, even with `net.ipv6.bindv6only=1` or on a kernel without IPv6.
fn for_every_address(
    ipv6: io::Result<TcpSocket>,
    port: u16,
) -> io::Result<(TcpSocket, SocketAddr)> {
    match ipv6 {
        Ok(socket) => {
            setsockopt(&socket, Ipv6V6Only, &false)?;
            Ok((socket, (Ipv6Addr::UNSPECIFIED, port).into()))
        }
        Err(error) if error.raw_os_error() == Some(Errno::EAFNOSUPPORT as i32) => {
            Ok((TcpSocket::new_v4()?, (Ipv4Addr::UNSPECIFIED, port).into()))
        }
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_without_ipv6_gets_an_ipv4_socket() {
        let (socket, address) = for_every_address(Err(Errno::EAFNOSUPPORT.into()), 9747).unwrap();
        assert!(socket.local_addr().unwrap().is_ipv4());
        assert_eq!(address.to_string(), "0.0.0.0:9747");
        assert!(for_every_address(Err(Errno::EMFILE.into()), 9747).is_err());
    }

    #[test]
    fn a_socket_that_starts_as_ipv6_only_takes_ipv4_too() {
        let Ok(socket) = TcpSocket::new_v6() else { return };
        let ipv4 = SocketAddr::from((Ipv4Addr::LOCALHOST.to_ipv6_mapped(), 0));
        // As `net.ipv6.bindv6only=1` leaves it.
        setsockopt(&socket, Ipv6V6Only, &true).unwrap();
        assert!(socket.bind(ipv4).is_err());
        let (socket, address) = for_every_address(Ok(socket), 9747).unwrap();
        assert_eq!(address.to_string(), "[::]:9747");
        socket.bind(ipv4).unwrap();
    }
}
