//! The watch, against a server that plays the API's part and can be taken away. The cluster test
//! has the real one.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{has_workloads, workloads};
use crate::harness::{Test, case};
use crate::support::agent::{Agent, Stallscope};
use crate::support::cgroup::Tree;
use crate::support::clock::wait_for;
use crate::support::pods::{Container, Node, Pod};
use crate::support::workload::Workload;

const UP: &str = "stallscope_kubernetes_watch_up";

pub fn tests() -> Vec<Test> {
    vec![case!(pods_are_named_by_the_api_and_by_files_while_it_is_away)]
}

/// The next request's first line, and where to answer it.
fn accept(listener: &TcpListener) -> Result<(String, TcpStream)> {
    let (stream, _) = wait_for("a request", || Ok(listener.accept().ok()))?;
    let head = BufReader::new(&stream).lines().map_while(Result::ok);
    let head: Vec<_> = head.take_while(|line| !line.is_empty()).collect();
    Ok((head.into_iter().next().context("an empty request")?, stream))
}

fn answer(mut stream: &TcpStream, status: &str, body: &str) -> Result<()> {
    Ok(write!(stream, "HTTP/1.1 {status}\r\nConnection: close\r\n\r\n{body}")?)
}

/// Answers a list, and returns the watch that follows it.
fn serve(listener: &TcpListener, pods: &[Value]) -> Result<TcpStream> {
    let list = json!({"metadata": {"resourceVersion": "1"}, "items": pods}).to_string();
    loop {
        let (request, stream) = accept(listener)?;
        let is_ours = request.starts_with("GET /api/v1/pods?")
            && request.contains("fieldSelector=spec.nodeName%3Dnode-1");
        ensure!(is_ours, "{request} asks for more than this node's pods");
        if request.contains("watch=true") {
            answer(&stream, "200 OK", "")?;
            return Ok(stream);
        }
        answer(&stream, "200 OK", &list)?;
    }
}

fn object(pod: &Pod, name: &str, container: &Container) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "1", "controller": true});
    json!({
        "metadata": {"name": name, "namespace": "shop", "uid": pod.uid, "resourceVersion": "2", "ownerReferences": [owner]},
        "status": {"containerStatuses": [{"name": "app", "containerID": format!("cri-o://{}", container.id)}]},
    })
}

fn comes_to_have(agent: &Agent, is_up: f64, expected: &[&str]) -> Result<()> {
    let scrape = agent.scrape_until("the watch and the pods", |scrape| {
        scrape.value(UP, &[]) == Some(is_up) && workloads(scrape).len() >= expected.len()
    })?;
    has_workloads(&scrape, expected)
}

fn pods_are_named_by_the_api_and_by_files_while_it_is_away() -> Result<()> {
    let (tree, listener) = (Tree::new()?, TcpListener::bind("127.0.0.1:0")?);
    listener.set_nonblocking(true)?;
    let node = Node::new(&tree)?;
    let kubeconfig = node.root().join("kubeconfig");
    let cluster = json!({"server": format!("http://{}", listener.local_addr()?)});
    let settings = json!({
        "clusters": [{"name": "test", "cluster": cluster}],
        "contexts": [{"name": "test", "context": {"cluster": "test"}}],
        "current-context": "test",
    });
    fs::write(&kubeconfig, settings.to_string())?;
    let mut workloads = Vec::new();
    let mut start = |name: &str, is_linked: bool| -> Result<Value> {
        let pod = node.pod("shop", name)?;
        let container = pod.unnamed()?;
        workloads.push(Workload::asleep(&container.cgroup, 1)?);
        if is_linked {
            pod.link(&container, "app")?;
        }
        Ok(object(&pod, name, &container))
    };
    let by_api =
        |n| format!("container=app namespace=shop owner=db owner_kind=StatefulSet pod=db-{n} 1");
    let by_files = |threads| format!("container=app namespace=shop owner=db pod=db-2 {threads}");

    let first = start("db-0", true)?;
    let daemon = node
        .shown_to(Stallscope::daemon(&tree).stackless_in_guests())
        .set("kubernetes.api", "true");
    let daemon = daemon.set("kubernetes.node_name", "node-1");
    let agent = daemon.variable("KUBECONFIG", &kubeconfig.to_string_lossy()).start()?;
    let mut watch = serve(&listener, std::slice::from_ref(&first))?;
    comes_to_have(&agent, 1.0, &[&by_api(0)])?;

    let second = start("db-1", false)?;
    writeln!(watch, "{}", json!({"type": "ADDED", "object": second}))?;
    comes_to_have(&agent, 1.0, &[&by_api(0), &by_api(1)])?;

    drop(watch);
    let refusal = json!({"status": "Failure", "message": "pods is forbidden", "reason": "Forbidden", "code": 403});
    answer(&accept(&listener)?.1, "403 Forbidden", &refusal.to_string())?;
    let third = start("db-2", true)?;
    comes_to_have(&agent, 0.0, &[&by_api(0), &by_api(1), &by_files(1)])?;
    let log = agent.process.stderr()?;
    ensure!(log.contains("pods is forbidden"), "the cause isn't in the log:\n{log}");

    let _watch = serve(&listener, &[first, second, third])?;
    comes_to_have(&agent, 1.0, &[&by_api(0), &by_api(1), &by_files(0), &by_api(2)])
}
