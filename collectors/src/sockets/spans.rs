//! Turns a slow exchange into an event, with OpenTelemetry's attributes for networks.

use stallscope_ebpf::sockets::{Trace, Way};
use stallscope_model::{Awaited, Culprit, Moment};

use super::{
    metrics::ANSWER,
    targets::{self, Paths},
};
use crate::platform::{
    Attribute, Event, Side,
    workload::{LiveCulprit, Resolver},
};

/// `peer` is `None` if nothing may be told of it.
pub fn event(
    trace: &Trace,
    peer: Option<LiveCulprit>,
    resolver: &Resolver,
    paths: &Paths,
) -> Event {
    let link = &trace.link;
    let way = targets::way(link);
    let (name, side) = match targets::awaited(link) {
        _ if trace.is_answer != 0 => ("answer", Side::Server),
        Awaited::Lookup => ("dns", Side::Client),
        Awaited::Connection => ("connect", Side::Client),
        Awaited::Reply | Awaited::Child => ("reply", Side::Client),
    };
    let thread = resolver.thread(&trace.thread_info);
    let mut event =
        Event::new(name, thread, Moment::from_nanos(trace.start), Moment::from_nanos(trace.end));
    event.side = Some(side);
    let mut add = |key: &'static str, value| event.attributes.push((key.into(), value));
    let transport = match way {
        Way::Unix => "unix",
        Way::Udp => "udp",
        _ => "tcp",
    };
    add("network.transport", Attribute::text(transport));
    let [address_key, port_key] = match side {
        Side::Client => ["network.peer.address", "network.peer.port"],
        Side::Server => ["network.local.address", "network.local.port"],
    };
    if let Some(peer) = peer {
        if way != Way::Unix {
            let address = targets::address(link.host);
            add("network.type", Attribute::text(if address.is_ipv4() { "ipv4" } else { "ipv6" }));
            add(address_key, Attribute::text(address.to_string()));
            add(port_key, Attribute::Integer(link.port.into()));
        } else if let Some(path) = targets::path(link, paths) {
            add(address_key, Attribute::text(path));
        }
        if let Culprit::Workload(name) = peer.rename(|peer| peer.name_unless_hidden()) {
            add("stallscope.peer", Attribute::text(name.to_string()));
        }
    }
    if side == Side::Server {
        event.counted_in.push((&ANSWER, Vec::new()));
    }
    event.failure = (trace.is_unanswered != 0).then_some("unanswered".into());
    event
}
