//! Peers in other network namespaces, and those that mustn't be named.

use anyhow::{Context, Result, ensure};

use crate::harness::{Test, case};
use crate::support::agent::Stallscope;
use crate::support::cgroup::Tree;
use crate::support::machine;
use crate::support::network::Network;
use crate::support::pods::Node;
use crate::support::report::Report;

pub fn tests() -> Vec<Test> {
    let has_tools = || machine::programs(&["ip", "nft"]);
    vec![
        case!(a_services_pod_is_named_through_veth_and_translation).host_only().needs(has_tools),
        case!(a_peer_in_an_excluded_namespace_has_neither_name_nor_address).host_only(),
        case!(a_target_shows_the_addresses_of_its_chain_and_no_others).guest_only().thorough(),
    ]
}

fn explain() -> Stallscope {
    Stallscope::command(&["explain", "--json", "--duration", "6s"])
        .stackless_in_guests()
        .set("collectors.sockets.enabled", "true")
}

fn a_services_pod_is_named_through_veth_and_translation() -> Result<()> {
    let (tree, node) = (Tree::new()?, Network::new()?);
    let pods = [Network::new()?, Network::new()?];
    for (pod, number) in pods.iter().zip(1..) {
        node.run(&format!(
            "ip link add pod{number} type veth peer name eth0 netns {}
             ip address add 10.0.{number}.1/24 dev pod{number}; ip link set pod{number} up",
            pod.path()
        ))?;
        pod.run(&format!("ip address add 10.0.{number}.2/24 dev eth0; ip link set eth0 up"))?;
    }
    // One Service with a quick pod and a slow one, and the cluster's resolver.
    node.run(
        "ip route add 10.96.0.0/16 dev pod1
         nft 'table ip nat { chain out { type nat hook output priority -100;
           ip daddr 10.96.0.1 tcp dport 80 dnat to numgen inc mod 2 map { 0 : 10.0.1.2, 1 : 10.0.2.2 } : 8080;
           ip daddr 10.96.0.10 udp dport 53 dnat to 10.0.1.2; }; chain back { type nat hook postrouting priority 100; masquerade; }; }'",
    )?;
    let _peers = [
        (&pods[0], "quick", "--listen 0.0.0.0:8080"),
        (&pods[1], "slow", "--listen 0.0.0.0:8080 --delay 400"),
        (&pods[0], "resolver", "--resolve 0.0.0.0:53 --delay 400"),
        (&pods[1], "full", "--listen 0.0.0.0:8081 --backlog 1"),
        (&node, "front", "--listen 127.0.0.1:2000 --call 10.96.0.1:80 --fresh"),
        (&node, "asks", "--lookup 10.96.0.10:53"),
        (&node, "connects", "--call 10.0.2.2:8081 --clients 8"),
        (&node, "client", "--call 127.0.0.1:2000"),
    ]
    .into_iter()
    .map(|(network, name, arguments)| network.peer(&tree.child(name)?, arguments))
    .collect::<Result<Vec<_>>>()?;
    let report =
        Report::parse(&explain().set("scope.cgroups", &tree.path()).output()?.exits(0)?.stdout)?;
    let name = |name| format!("{}/{name}", tree.path());
    for (victim, kind, culprit, address) in [
        ("front", "slow_peer", "slow", "10.96.0.1:80"),
        ("asks", "dns", "resolver", "10.96.0.10:53"),
        ("connects", "connect", "full", "10.0.2.2:8081"),
    ] {
        let row = report.row(&name(victim))?;
        row.has_diagnosis(kind, Some(&name(culprit)))?;
        ensure!(row.diagnoses[0].resource.as_deref() == Some(address), "{row:#?}");
    }
    Ok(())
}

fn a_peer_in_an_excluded_namespace_has_neither_name_nor_address() -> Result<()> {
    let (tree, network) = (Tree::new()?, Network::new()?);
    let node = Node::new(&tree)?;
    let pods = [node.pod("vault", "secrets-0")?, node.pod("shop", "web-0")?];
    let _peers = [
        network.peer(&pods[0].container("main")?, "--listen 127.0.0.9:8200 --delay 400")?,
        network.peer(&pods[1].container("main")?, "--listen 127.0.0.1:80 --call 127.0.0.9:8200")?,
        network.peer(&tree.child("client")?, "--call 127.0.0.1:80")?,
    ];
    let explain = node.shown_to(explain()).set("scope.cgroups", &tree.path());
    let output = explain.set("kubernetes.exclude_namespaces", "vault").output()?;
    Report::parse(&output.exits(0)?.stdout)?
        .row("shop/web-0/main")?
        .has_diagnosis("slow_peer", None)?;
    for secret in ["vault", "secrets", "127.0.0.9"] {
        ensure!(!output.stdout.contains(secret), "{secret} is in {}", output.stdout);
    }
    Ok(())
}

fn a_target_shows_the_addresses_of_its_chain_and_no_others() -> Result<()> {
    let (tree, network) = (Tree::new()?, Network::new()?);
    let peers = [
        ("back", "--listen 127.0.0.1:1000 --delay 400"),
        ("middle", "--listen 127.0.0.1:1001 --call 127.0.0.1:1000"),
        ("front", "--listen 127.0.0.1:1002 --call 127.0.0.1:1001"),
        ("client", "--call 127.0.0.1:1002"),
    ]
    .into_iter()
    .map(|(name, arguments)| network.peer(&tree.child(name)?, arguments))
    .collect::<Result<Vec<_>>>()?;
    let output = explain().args(&["--pid", &peers[2].pid().to_string()]).output()?;
    let report = Report::parse(&output.exits(0)?.stdout)?;
    let first = report.workloads.first().and_then(|row| row.leading()).context("no diagnosis")?;
    let next = first.next.as_ref().with_context(|| format!("{first:#?}"))?;
    let hops = [&first.resource, &next.resource].map(Option::as_deref);
    ensure!(hops == [Some("127.0.0.1:1001"), Some("127.0.0.1:1000")], "{first:#?}");
    ensure!(!output.stdout.contains(":1002"), "{}", output.stdout);
    Ok(())
}
