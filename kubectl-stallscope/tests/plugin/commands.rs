use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::Stdio,
};

use serde_json::json;

use crate::{periods::*, server::Server, support::*, world::World};

#[test]
fn each_way_of_naming_replicas_finds_both() {
    let server = Server::start(shop());
    for target in [
        "api",
        "sts/api",
        "statefulset api",
        "svc/api",
        "-l app=api",
        "--context plain -n shop api",
        "--context plain shop/api",
    ] {
        let ran = server.run(&format!("explain {target}"));
        ran.exits(0)
            .says("1 of 2 measured pods is affected. It is on b.")
            .says("shop/api-1 d 2 ms - -");
        assert_eq!(server.take_asked(), ["b", "c", "d"], "{target}");
    }
    server.run("explain deploy/api").exits(1).notes("has no deployment api");
    server.run("explain node/c").says("shop/db-0/app is slow because it is at its limit of");
    server.run("explain mail/smtp").says("Nothing that was measured holds up mail/smtp-0/app");
}

#[test]
fn replicas_are_compared_by_node_and_by_cause() {
    let mut shared = shop();
    calls(shared.measured("d"), "shop/api-1", "10.0.3.7:5432", 0.3);
    Server::start(shared)
        .run("explain api")
        .says("2 of 2 measured pods are affected. They are on 2 nodes, and share one root cause.");

    let mut own = World::default();
    for pod in ["shop/api-0", "shop/api-1"] {
        is_throttled(own.measured("a"), pod, 0.3);
    }
    Server::start(own)
        .run("explain api")
        .says("They are all on a, and have 2 root causes, all of the kind cpu_quota.");
}

#[test]
fn a_saved_answer_opens_without_a_cluster() {
    let server = Server::start(shop());
    let live = server.run("explain web --save incident");
    live.exits(0).says("shop/db-0/app is at its limit of");
    server.take_asked();
    let saved = server.run("explain --from incident --kubeconfig missing");
    assert_eq!((saved.stdout, saved.stderr), (live.stdout, live.stderr));
    server
        .run("explain web --save missing/incident")
        .exits(1)
        .notes("can't write missing/incident");
    server.run("explain --from kubeconfig").exits(1).notes("kubeconfig is not a recording");
    assert!(server.take_asked().is_empty());
}

#[test]
fn top_and_incidents_group_three_nodes_victims_under_one_cause() {
    let mut world = shop();
    is_throttled(world.measured("e"), "mail/smtp-0", 0.3);
    let server = Server::start(world);
    for (command, list) in [("top", "causes"), ("incidents", "incidents")] {
        let sizes = |flags: &str| -> Vec<_> {
            let all = server.run(&format!("{command} {flags}")).json();
            all[list]
                .as_array()
                .unwrap()
                .iter()
                .map(|one| one["diagnoses"].as_array().unwrap().len())
                .collect()
        };
        let mut all = sizes("-o json");
        all.sort_unstable();
        assert_eq!((all, sizes("-o json -n mail")), (vec![1, 3], vec![1]), "{command}");

        let text = server.run(&format!("{command} -n shop --context plain")).stdout;
        let (_, more) = text.split_once("$ kubectl stallscope explain --context plain").unwrap();
        assert!(more.contains(" -n shop pod/"), "{more}");
        server.run(&format!("explain{more}")).says("is at its limit of");
    }
}

#[test]
fn services_of_one_name_on_two_nodes_are_two_causes() {
    let mut world = World::default();
    for node in ["a", "b"] {
        let usage = world.measured(node).usage(&"/system.slice/kubelet.service".into());
        usage.seconds[stallscope_model::ThreadState::Throttled] = 60.0;
        usage.held_up[stallscope_model::ThreadState::Throttled] = 60.0;
    }
    let server = Server::start(world);
    for command in ["top", "incidents"] {
        server.run(command).says(" node/a").says(" node/b");
    }
}

#[test]
fn open_forwards_to_the_replica_that_is_worst_off() {
    let mut world = shop();
    *world.measured("b") = minute();
    answers(world.measured("b"), "shop/api-0", 0.002);
    is_throttled(world.measured("d"), "shop/api-1", 0.3);
    let server = Server::start(world);
    let mut open = server
        .plugin("open api --no-browser")
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut url = String::new();
    BufReader::new(open.stdout.take().unwrap()).read_line(&mut url).unwrap();
    let fetch = || {
        let mut stream = TcpStream::connect(url.split('/').nth(2)?).ok()?;
        stream.write_all(b"GET / HTTP/1.1\r\n\r\n").ok()?;
        let mut page = [0; 51];
        stream.read_exact(&mut page).ok()?;
        Some(page.ends_with(b"the page of d"))
    };
    let pages = [fetch(), fetch()];
    open.kill().unwrap();
    open.wait().unwrap();
    assert!(
        url.starts_with("http://127.0.0.1:") && url.ends_with("/#workload=shop%2Fapi-1%2Fapp\n"),
        "{url}"
    );
    assert_eq!(pages, [Some(true); 2]);
}

#[test]
fn doctor_passes_where_only_a_windows_node_is_left_out() {
    let mut world = shop();
    world.bare_node("win")["metadata"]["labels"] = json!({"kubernetes.io/os": "windows"});
    let server = Server::start(world);
    server
        .run("doctor")
        .exits(0)
        .says("Measured: 5 of 6 nodes. Not measured win: there is no Linux kernel");
    assert!(!server.run("top").stderr.contains("win"));
}

#[test]
fn completion_offers_commands_flags_and_the_clusters_names() {
    let server = Server::start(shop());
    for (typed, offered) in [
        ("e", "explain :4"),
        ("explain --sa", "--save :4"),
        ("top --agent-n", "--agent-namespace :4"),
        ("top -o ", "json text :4"),
        ("explain --save ", ":0"),
        ("explain --context ", "plain shopping :4"),
        ("explain a", "api api-0 api-1 :4"),
        ("explain -n mail sts/", "sts/smtp :4"),
        ("open mail/smtp-", "mail/smtp-0 :4"),
        ("explain --kubeconfig missing a", ":4"),
    ] {
        assert_eq!(server.run(&format!("__complete -- {typed}")).stdout, offered, "{typed}");
    }
}
