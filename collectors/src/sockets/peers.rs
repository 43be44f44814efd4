//! Which workload is at the other end of a link.

use std::{
    cell::{OnceCell, RefCell},
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    path::PathBuf,
    time::Duration,
};

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_ebpf::{
    sockets::{Endpoint, Host, Link, Listener, Server, Way},
    workload::WorkloadId,
};
use stallscope_model::Moment;

use super::targets;

/// For how long an answer shows who has a port. Another workload may take it over.
const ANSWER_TRUSTED: Duration = Duration::from_secs(10);
/// Drops between two walks that are further apart may be old.
const RECENT_DROPS: Duration = Duration::from_secs(15);
const TRANSLATION_KEPT: Duration = Duration::from_secs(300);
const MAX_ADDRESSES: usize = 4096;

/// A caller's network namespace, and the address and port that it dialled.
type Dialled = (u32, Host, u16);

struct Listening {
    listener: Listener,
    /// `None` if several workloads share it.
    owner: Option<WorkloadId>,
    is_overflowing: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Peer {
    pub workload_id: Option<WorkloadId>,
    /// The length of its listen queue, if that overflows.
    pub full_backlog: Option<u32>,
}

pub struct Peers {
    procfs: PathBuf,
    listening: FxHashMap<Endpoint, Listening>,
    /// What [`listener_with_address`](Self::listener_with_address) has found since the last walk.
    found: RefCell<FxHashMap<(Dialled, bool), Option<Endpoint>>>,
    /// Each network namespace's own addresses, read when first needed.
    hosts: FxHashMap<u32, OnceCell<FxHashSet<Host>>>,
    pub walked: Option<Moment>,
    /// Who last answered there, unless several did at once.
    answering: FxHashMap<Endpoint, (Option<WorkloadId>, Moment)>,
    /// Where connections to a Service's address have arrived.
    translations: FxHashMap<(Dialled, Endpoint), Moment>,
}

impl Peers {
    pub fn new(procfs: PathBuf) -> Self {
        Self {
            procfs,
            listening: FxHashMap::default(),
            found: RefCell::default(),
            hosts: FxHashMap::default(),
            walked: None,
            answering: FxHashMap::default(),
            translations: FxHashMap::default(),
        }
    }

    pub fn note_listeners(&mut self, mut listeners: Vec<Listener>, now: Moment) {
        let earlier = std::mem::take(&mut self.listening);
        let is_recent =
            self.walked.replace(now).is_some_and(|last| now.since(last) <= RECENT_DROPS);
        self.found.get_mut().clear();
        self.hosts.clear();
        // The init process holds the listeners of the services that it starts, and serves none.
        listeners.sort_by_key(|listener| listener.pid == 1);
        for listener in listeners {
            let endpoint = listener.endpoint;
            let known = self.listening.entry(endpoint).or_insert_with(|| {
                self.hosts.entry(listener.network).or_default();
                let owner = Some(listener.workload_id).filter(|_| listener.pid != 1);
                Listening { listener, owner, is_overflowing: false }
            });
            if listener.pid != 1 && known.owner != Some(listener.workload_id) {
                known.owner = None;
            }
            // A port that is shared has a socket for each process.
            known.listener.drops = known.listener.drops.max(listener.drops);
            let before = earlier.get(&endpoint).filter(|_| is_recent);
            let has_dropped = before.is_some_and(|before| listener.drops > before.listener.drops);
            known.is_overflowing |= listener.way == Way::Tcp as u32
                && (has_dropped || listener.queue > listener.backlog && listener.drops > 0);
        }
    }

    pub fn note_traffic<'a>(
        &mut self,
        servers: impl Iterator<Item = &'a Server>,
        links: impl Iterator<Item = &'a Link>,
        now: Moment,
    ) {
        self.answering.retain(|_, (_, seen)| now.since(*seen) <= ANSWER_TRUSTED);
        for server in servers {
            let known = self.answering.get(&server.endpoint);
            let is_shared = known.is_some_and(|&(_, seen)| seen == now);
            let owner = Some(server.workload_id).filter(|_| !is_shared);
            self.answering.insert(server.endpoint, (owner, now));
        }
        self.translations.retain(|_, seen| now.since(*seen) <= TRANSLATION_KEPT);
        for link in links.filter(|link| targets::way(link) == Way::Tcp) {
            let is_translated = link.served != Endpoint::UNKNOWN
                && link.served.host != Endpoint::inet(0, link.host, 0, false).host;
            if is_translated && self.translations.len() < MAX_ADDRESSES {
                self.translations.insert(((link.network, link.host, link.port), link.served), now);
            }
        }
    }

    pub fn of(&self, link: &Link) -> Peer {
        let Some(endpoint) = self.endpoint_of(link) else { return Peer::default() };
        let listening = self.listening_at(endpoint);
        let workload_id = match self.answering.get(&endpoint) {
            Some(&(owner, _)) => owner,
            None => listening.and_then(|listening| listening.owner),
        };
        let overflowing = listening.filter(|listening| listening.is_overflowing);
        Peer { workload_id, full_backlog: overflowing.map(|listening| listening.listener.backlog) }
    }

    fn listening_at(&self, endpoint: Endpoint) -> Option<&Listening> {
        self.listening.get(&endpoint).or_else(|| self.listening.get(&endpoint.on_any_host()))
    }

    fn endpoint_of(&self, link: &Link) -> Option<Endpoint> {
        let way = targets::way(link);
        if link.served != Endpoint::UNKNOWN {
            return Some(link.served);
        } else if way == Way::Child || link.host == [0; 2] {
            return None;
        }
        let mut found = self.found.borrow_mut();
        if found.len() >= MAX_ADDRESSES {
            found.clear();
        }
        let key = ((link.network, link.host, link.port), way == Way::Udp);
        let direct = *found.entry(key).or_insert_with(|| self.listener_with_address(link));
        direct.or_else(|| self.overflowing_backend(link).filter(|_| way == Way::Connect))
    }

    /// In the caller's network namespace, or in the only other one that has that address.
    fn listener_with_address(&self, link: &Link) -> Option<Endpoint> {
        let in_network = |network| {
            let wanted =
                Endpoint::inet(network, link.host, link.port, targets::way(link) == Way::Udp);
            let Listening { listener, is_overflowing, .. } = self.listening_at(wanted)?;
            // IPVS makes every Service's address the node's own, so that alone shows nothing.
            let is_behind = *is_overflowing || listener.queue > 0;
            let has_address = || is_behind && self.hosts_of(listener).contains(&link.host);
            (listener.endpoint == wanted || has_address()).then_some(wanted)
        };
        in_network(link.network).or_else(|| {
            let mut others = self.hosts.keys().copied().filter_map(in_network);
            others.next().filter(|_| others.next().is_none())
        })
    }

    /// A connection that hasn't been made could be to any of a Service's pods, on any node. One
    /// whose queue overflows is evidence.
    fn overflowing_backend(&self, link: &Link) -> Option<Endpoint> {
        let dialled = (link.network, link.host, link.port);
        let backends = self.translations.keys().filter(|(from, _)| *from == dialled);
        let is_overflowing = |&endpoint: &Endpoint| {
            self.listening_at(endpoint).is_some_and(|listening| listening.is_overflowing)
        };
        backends.map(|&(_, endpoint)| endpoint).find(is_overflowing)
    }

    fn hosts_of(&self, listener: &Listener) -> &FxHashSet<Host> {
        self.hosts[&listener.network].get_or_init(|| {
            let folder = self.procfs.join(listener.pid.to_string()).join("net");
            let read = |name| std::fs::read_to_string(folder.join(name)).unwrap_or_default();
            own_addresses(&read("fib_trie"), &read("if_inet6")).map(targets::host).collect()
        })
    }
}

/// From the files of those names in `/proc/PID/net`.
fn own_addresses<'a>(fib_trie: &'a str, if_inet6: &'a str) -> impl Iterator<Item = IpAddr> {
    let mut leaf = None::<Ipv4Addr>;
    let ipv4 = fib_trie.lines().map(str::trim).filter_map(move |line| {
        if let Some(address) = line.strip_prefix("|-- ") {
            leaf = address.parse().ok();
        }
        leaf.filter(|_| line == "/32 host LOCAL").map(IpAddr::from)
    });
    let ipv6 = if_inet6.lines().filter_map(|line| u128::from_str_radix(line.get(..32)?, 16).ok());
    ipv4.chain(ipv6.map(|bits| Ipv6Addr::from(bits).into()))
}

#[cfg(test)]
mod tests;
