//! What goes wrong in a cluster gets a line, and the rest of the answer still comes.

use serde_json::json;

use crate::{periods::*, server::Server, support::*, world::*};

const VERDICT: &str = "shop/db-0/app is at its limit of";

#[test]
fn each_node_that_cannot_be_asked_is_named_with_its_reason() {
    let mut world = shop();
    world.bare_node("bare");
    for node in ["old-1", "old-2"] {
        world.node(node, Agent::Answering(404, ""));
    }
    world.node("deaf", Agent::NotListening);
    world.node("blind", Agent::Answering(503, "offcpu is unsupported: no BTF\n  \x1b[2JGet it."));
    world.node("crashed", Agent::Hung)["status"]["containerStatuses"] =
        json!([{"state": {"waiting": {"reason": "CrashLoopBackOff"}}}]);
    world.node("new", Agent::Answering(200, "stallscope recording 99\n"));
    let server = Server::start(world);
    let lines = [
        "bare: there is no agent",
        "old-1 and old-2: the agent is older than this plugin",
        "deaf: the agent doesn't listen on port 9748",
        "blind: offcpu is unsupported: no BTF \\u{1b}[2JGet it.",
        "crashed: the agent isn't running (CrashLoopBackOff)",
    ];
    let (top, doctor) = (server.run("top"), server.run("doctor"));
    top.exits(0)
        .says(VERDICT)
        .says("This answer is incomplete")
        .notes("new: the agent is newer than this plugin");
    doctor.exits(1).says("Measured: 5 of 12 nodes.");
    for line in lines {
        top.notes(line);
        doctor.says(line);
    }
    assert_eq!(
        server.run("top -o json").json()["stretch"]["problems"].as_array().unwrap().len(),
        6
    );
}

#[test]
fn a_node_that_hangs_is_given_up_and_not_asked_again() {
    let mut world = shop();
    world.node("hung", Agent::Hung);
    let server = Server::start(world);
    let ran = server.run("explain gone --request-timeout 4");
    ran.exits(1).notes("has no pod or owner gone").notes("hung: the agent didn't answer within 4s");
    assert_eq!(server.log.lock().unwrap().iter().filter(|(node, _)| node == "hung").count(), 1);
}

#[test]
fn a_missing_right_is_named() {
    let without = |path, words| Server::start(World { forbidden: vec![path], ..shop() }).run(words);
    without("/portforward", "top").exits(1).notes(
        "a, b, c and 2 more: you may not forward a port to the pods in the namespace stallscope",
    );
    without("/services", "explain web")
        .exits(0)
        .says("slow replies from 10.96.0.5:80")
        .notes("you may not list the cluster's services");
    without("/v1/pods", "explain api")
        .exits(0)
        .says("slow replies from 10.0.3.7:5432")
        .notes("you may not list the cluster's pods");
    without("/nodes", "top").exits(0).says(VERDICT).notes("you may not list the cluster's nodes");
}

#[test]
fn only_a_pod_with_the_hosts_pids_passes_for_an_agent() {
    let with_stranger = |has_host_pids: bool| {
        let mut world = shop();
        let pod = world.pod("tenant/agent.e", "a", "");
        pod["metadata"]["labels"] = json!({"app.kubernetes.io/name": "stallscope"});
        pod["spec"]["hostPID"] = has_host_pids.into();
        Server::start(world)
    };
    with_stranger(false).run("explain web").says(VERDICT);
    let server = with_stranger(true);
    server.run("explain web").exits(1).notes("agents in the namespaces stallscope and tenant");
    server.run("explain web --agent-namespace stallscope").says(VERDICT);
}

#[test]
fn an_empty_answer_never_reads_as_all_being_well() {
    Server::start(World::default()).run("top").exits(1).notes("the cluster has no agent");
    let mut world = World::default();
    world.measured("a").coverage = Default::default();
    Server::start(world).run("top").exits(1).notes("no agent that answered has measured anything");

    let mut world = shop();
    world.pod("shop/late-0", "a", "");
    let span = minute().span.unwrap();
    world.measured("e").stretch.as_mut().unwrap().unmeasured.push(span);
    let server = Server::start(world);
    server.run("explain late").exits(1).notes("no agent saw the pod or owner late run");
    server.run("explain -l app=none").exits(1).notes("has no pod with the labels app=none");
    server.run("explain wep").exits(1).notes("The nearest name here is shop/web.");
    server
        .run(&format!("explain web {THEN}"))
        .exits(0)
        .notes("Not measured on e: 2026-01-01 04:10:00 to 04:11:00 CET");
}

#[test]
fn a_mistake_is_named_before_any_node_is_asked() {
    let server = Server::start(shop());
    for (words, reason) in [
        ("explain web --context prod", "kubectl config get-contexts"),
        ("explain web --kubeconfig missing", "missing"),
        ("explain web api", "give one target"),
        ("explain Web", "lower-case"),
        ("explain web --since 1h --until 2h", "--until: "),
    ] {
        server.run(words).exits(1).notes(reason);
    }
    assert!(server.take_asked().is_empty());
}

#[test]
fn a_list_is_read_past_its_first_page() {
    let mut world = shop();
    let filler = world.pod("shop/filler-0", "e", "").clone();
    world.objects.get_mut("pods").unwrap().splice(..0, vec![filler; 600]);
    Server::start(world).run("explain svc/api").says("1 of 2 measured pods is affected");
}

#[test]
fn a_peer_in_a_namespace_that_its_agent_leaves_out_is_not_named() {
    let mut world = shop();
    world.agents.insert("c".into(), Agent::Answering(400, "pod: the namespace is left out"));
    let ran = Server::start(world).run("explain api-0");
    ran.exits(0).says("slow replies from 10.0.3.7:5432").notes("c: pod: the namespace is left out");
}
