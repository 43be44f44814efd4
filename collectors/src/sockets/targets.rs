//! What a link's caller dialled, as people write it.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use aya::maps::{HashMap, MapData};
use stallscope_ebpf::sockets::{DNS_PORT, Host, Link, Path, Way};
use stallscope_model::Awaited;

use crate::platform::{bpf::Plain, workload::c_text};

pub type Paths = HashMap<MapData, u64, Plain<Path>>;

pub fn way(link: &Link) -> Way {
    Way::of(link.way).unwrap_or(Way::Tcp)
}

pub fn awaited(link: &Link) -> Awaited {
    match way(link) {
        Way::Child => Awaited::Child,
        _ if link.port == DNS_PORT => Awaited::Lookup,
        Way::Connect => Awaited::Connection,
        Way::Tcp | Way::Unix | Way::Udp => Awaited::Reply,
    }
}

pub fn address(host: Host) -> IpAddr {
    Ipv6Addr::from(bytemuck::cast::<_, [u8; 16]>(host)).to_canonical()
}

pub fn host(address: IpAddr) -> Host {
    bytemuck::cast(match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
        IpAddr::V6(address) => address.octets(),
    })
}

/// An abstract name starts with `@`, as `ss` shows it.
pub fn path(link: &Link, paths: &Paths) -> Option<String> {
    let Plain(path) = paths.get(&link.served.place, 0).ok()?;
    Some(match path.bytes.get(..path.length as usize)? {
        [0, name @ ..] => format!("@{}", c_text(name)),
        name => c_text(name),
    })
}

pub fn text(link: &Link, paths: &Paths) -> Option<String> {
    match way(link) {
        Way::Unix => path(link, paths),
        _ if link.host == [0; 2] => None,
        Way::Child => Some(c_text(bytemuck::bytes_of(&link.host))),
        _ => Some(SocketAddr::new(address(link.host), link.port).to_string()),
    }
}
