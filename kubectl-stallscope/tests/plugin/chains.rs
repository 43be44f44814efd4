//! Who is named behind an address, and who isn't.

use serde_json::{Value, json};

use stallscope_model::Awaited;

use crate::{periods::*, server::Server, support::*, world::*};

const NEXT_DAY: &str = "2026-01-02T00:00:00Z";

/// Each hop of web's diagnosis, as its node, kind and culprit.
fn chain(world: World) -> Vec<String> {
    let report = Server::start(world).run(&format!("explain web {THEN} -o json")).json();
    let first = &report["nodes"][0]["report"]["workloads"][0]["diagnoses"][0];
    let hops =
        std::iter::successors(Some(first), |hop| hop.get("next")).filter(|hop| hop.is_object());
    let words = |hop: &Value| {
        ["node", "kind", "culprit"].map(|key| hop[key].as_str().unwrap_or("-")).join(" ")
    };
    hops.map(words).collect()
}

const WHOLE: [&str; 3] =
    ["a slow_peer shop/api-0/app", "b slow_peer shop/db-0/app", "c cpu_quota -"];

#[test]
fn a_chain_crosses_three_nodes_and_only_the_past_is_asked_of_all() {
    assert_eq!(chain(shop()), WHOLE);
    let server = Server::start(shop());
    let ran = server.run(&format!("explain shop/web-0 {THEN}"));
    ran.exits(0).says("shop/web-0/app is slow because shop/db-0/app is at its limit of 0.10 CPUs.");
    ran.says("On c: shop/db-0/app").notes("From 2026-01-01 04:10:00 to 04:11:00 CET (UTC+01:00).");
    let times = "since=2026-01-01T03%3A10%3A00Z&until=2026-01-01T03%3A11%3A00Z";
    assert!(server.log.lock().unwrap().iter().all(|(_, path)| path.contains(times)));
    assert_eq!(server.take_asked(), ["a", "b", "c", "d", "e"]);
    server.run("explain shop/web-0").says("because shop/db-0/app");
    assert_eq!(server.take_asked(), ["a", "b", "c", "d"]);
}

#[test]
fn a_mild_wait_counts_only_if_its_peer_on_the_other_node_has_a_cause() {
    for (has_cause, hops) in [(true, 2), (false, 0)] {
        let mut world = World::default();
        calls(world.measured("a"), "shop/web-0", "10.0.3.7:5432", 0.06);
        (if has_cause { is_throttled } else { answers })(world.measured("c"), "shop/db-0", 0.06);
        world.pod("shop/db-0", "c", "10.0.3.7");
        assert_eq!(chain(world).len(), hops);
    }
}

#[test]
fn a_pod_that_got_the_address_later_is_not_blamed() {
    let sandbox = json!([{"type": "PodReadyToStartContainers", "status": "True", "lastTransitionTime": NEXT_DAY}]);
    for (part, key, value) in [
        ("metadata", "creationTimestamp", NEXT_DAY.into()),
        ("status", "conditions", sandbox),
        ("status", "phase", "Succeeded".into()),
        ("spec", "hostNetwork", true.into()),
    ] {
        let mut world = shop();
        world.find_pod("db-0")[part][key] = value;
        assert_eq!(chain(world), [WHOLE[0], "b slow_peer -"], "{key}");
    }
}

#[test]
fn a_pod_on_the_hosts_network_is_known_by_its_port() {
    let mut world = shop();
    world.find_pod("db-0")["spec"] = json!({"nodeName": "c", "hostNetwork": true, "containers": [{"ports": [{"containerPort": 5432}]}]});
    assert_eq!(chain(world), WHOLE);
}

#[test]
fn replicas_that_have_been_replaced_are_found_on_their_old_nodes() {
    let mut world = shop();
    for pod in ["web-0", "api-0", "api-1"] {
        world.delete_pod(pod);
    }
    world.pod("shop/api-1", "e", "10.0.5.8")["metadata"]["creationTimestamp"] = NEXT_DAY.into();
    assert_eq!(chain(world), WHOLE);
}

#[test]
fn only_the_owner_is_named_where_no_replica_stands_out() {
    let doubts: [fn(&mut World); 2] = [
        |world| answers(world.measured("d"), "shop/api-1", 0.3),
        |world| _ = world.agents.insert("d".into(), Agent::NotListening),
    ];
    for doubt in doubts {
        let mut world = shop();
        doubt(&mut world);
        assert_eq!(chain(world), ["a slow_peer shop/api"]);
    }
}

#[test]
fn replicas_that_are_slow_for_one_reason_lead_on() {
    let mut world = shop();
    calls(world.measured("d"), "shop/api-1", "10.0.3.7:5432", 0.2);
    assert_eq!(chain(world), WHOLE);
}

#[test]
fn a_cycle_across_nodes_ends_and_is_named() {
    let mut world = shop();
    *world.measured("c") = minute();
    calls(world.measured("c"), "shop/db-0", "10.0.2.7:80", 0.3);
    Server::start(world).run("explain api-0").says("they hold each other up, in a cycle");
}

#[test]
fn a_replica_with_many_short_answers_is_not_taken_for_the_slow_one() {
    let mut world = shop();
    let busy = world.measured("d");
    is_throttled(busy, "shop/api-1", 0.03);
    let answers = &mut busy.traffic.get_mut("shop/api-1/app").unwrap().answers;
    (answers.slow, answers.slow_seconds) = (20.0 * answers.slow, 20.0 * answers.slow_seconds);
    let busy = busy.clone();
    assert_eq!(chain(world), WHOLE);

    // The slow one has been scaled away, with its node.
    let mut world = shop();
    *world.measured("d") = busy;
    ["api-0", "agent.b"].into_iter().for_each(|pod| world.delete_pod(pod));
    assert_eq!(chain(world), ["a slow_peer -"]);
}

#[test]
fn a_pod_of_the_owner_that_the_service_leaves_out_is_not_blamed() {
    let mut world = shop();
    is_throttled(world.measured("e"), "shop/api-2", 0.9);
    world.pod("shop/api-2", "e", "10.0.5.8");
    assert_eq!(chain(world), WHOLE);
}

#[test]
fn mild_waits_are_followed_through_several_replicas() {
    let mut world = shop();
    for node in ["a", "b", "c", "d"] {
        *world.measured(node) = minute();
    }
    calls(world.measured("a"), "shop/web-0", "10.96.0.5:80", 0.1);
    calls(world.measured("b"), "shop/api-0", "10.0.3.7:5432", 0.1);
    calls(world.measured("d"), "shop/api-1", "10.0.3.7:5432", 0.09);
    is_throttled(world.measured("c"), "shop/db-0", 0.1);
    assert_eq!(chain(world), WHOLE);
}

#[test]
fn waits_at_one_port_get_a_name_only_if_they_are_for_one_owner() {
    for (other, expected) in [
        ("shop/db-1", "replies from shop/db-0/app"),
        ("shop/cache-0", "replies from 10.0.3.7:80 and another address"),
    ] {
        let mut world = World::default();
        for (pod, node, ip, each) in
            [(other, "b", "10.0.2.7", 0.3), ("shop/db-0", "c", "10.0.3.7", 0.31)]
        {
            calls(world.measured("a"), "shop/web-0", &format!("{ip}:80"), each);
            answers(world.measured(node), pod, each);
            world.pod(pod, node, ip);
        }
        Server::start(world).run("explain web").says(expected);
    }
}

#[test]
fn unanswered_connections_to_a_service_are_not_laid_on_a_troubled_replica() {
    let mut world = shop();
    *world.measured("a") = minute();
    calls(world.measured("a"), "shop/web-0", "10.96.0.5:80", 1.0);
    world.measured("a").traffic.get_mut("shop/web-0/app").unwrap().calls[0].awaited =
        Awaited::Connection;
    assert_eq!(chain(world), ["a connect shop/api"]);
}
