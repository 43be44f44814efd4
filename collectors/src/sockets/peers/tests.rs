use stallscope_ebpf::sockets::is_loopback;

use super::*;

const CALLER: u32 = 7;
const POD: u32 = 8;

fn host(address: &str) -> Host {
    targets::host(address.parse().unwrap())
}

fn at(seconds: u64) -> Moment {
    Moment::from_nanos(seconds * 1_000_000_000)
}

fn listener(workload: u64, network: u32, address: &str) -> Listener {
    Listener {
        workload_id: WorkloadId(workload),
        endpoint: Endpoint::inet(network, host(address), 80, false),
        network,
        pid: 100 + workload as u32,
        backlog: 4,
        way: Way::Tcp as u32,
        ..Listener::default()
    }
}

fn link(way: Way, address: &str) -> Link {
    let host = host(address);
    let served =
        if is_loopback(host) { Endpoint::inet(CALLER, host, 80, false) } else { Endpoint::UNKNOWN };
    Link { served, host, network: CALLER, port: 80, way: way as u16, ..Link::default() }
}

fn peers(listeners: &[Listener]) -> Peers {
    let mut peers = Peers::new("/nonexistent".into());
    peers.note_listeners(listeners.into(), at(1));
    peers
}

fn owner(peers: &Peers, link: Link) -> Option<u64> {
    peers.of(&link).workload_id.map(|id| id.0)
}

#[test]
fn loopback_stays_in_the_callers_namespace() {
    let known = peers(&[listener(1, POD, "0.0.0.0"), listener(2, CALLER, "::")]);
    assert_eq!(owner(&known, link(Way::Connect, "127.0.0.1")), Some(2));
    assert_eq!(owner(&peers(&[listener(1, POD, "0.0.0.0")]), link(Way::Tcp, "127.0.0.1")), None);
}

#[test]
fn a_listener_on_the_same_port_is_no_peer_of_a_call_to_another_machine() {
    let known = peers(&[listener(1, CALLER, "0.0.0.0"), listener(2, POD, "10.0.0.2")]);
    assert_eq!(owner(&known, link(Way::Tcp, "10.9.9.9")), None);
    assert_eq!(owner(&known, link(Way::Tcp, "10.0.0.2")), Some(2));
}

#[test]
fn a_shared_listener_has_no_owner_unless_the_other_is_init() {
    let [one, other] = [1, 2].map(|workload| listener(workload, CALLER, "::"));
    assert_eq!(owner(&peers(&[one, other]), link(Way::Tcp, "::1")), None);
    let init = Listener { pid: 1, ..one };
    assert_eq!(owner(&peers(&[init, other]), link(Way::Tcp, "::1")), Some(2));
}

#[test]
fn a_services_local_pod_is_blamed_only_for_what_reached_it() {
    let pod = listener(1, POD, "10.0.0.2");
    let mut known = peers(&[pod]);
    let arrived = Link { served: pod.endpoint, ..link(Way::Tcp, "10.96.0.1") };
    known.note_traffic([].iter(), [arrived].iter(), at(1));
    assert_eq!(owner(&known, arrived), Some(1));
    assert_eq!(owner(&known, link(Way::Tcp, "10.96.0.1")), None);
    assert_eq!(owner(&known, link(Way::Connect, "10.96.0.1")), None);

    known.note_listeners(vec![Listener { drops: 9, ..pod }], at(2));
    let peer = known.of(&link(Way::Connect, "10.96.0.1"));
    assert_eq!((peer.workload_id, peer.full_backlog), (Some(WorkloadId(1)), Some(4)));
    known.note_listeners(vec![Listener { drops: 9, ..pod }], at(3));
    assert_eq!(owner(&known, link(Way::Connect, "10.96.0.1")), None);
}

#[test]
fn a_namespaces_own_addresses_are_read() {
    let fib_trie = "Local:\n  +-- 10.0.0.0/24 2 0 2\n     |-- 10.0.0.0\n        /24 link UNICAST\n     |-- 10.0.0.2\n        /32 host LOCAL\n     |-- 10.0.0.255\n        /32 link BROADCAST\n";
    let if_inet6 = "fd000000000000000000000000000002 02 40 00 82     eth0\n";
    let found: Vec<_> = own_addresses(fib_trie, if_inet6).map(|one| one.to_string()).collect();
    assert_eq!(found, ["10.0.0.2", "fd00::2"]);
}
