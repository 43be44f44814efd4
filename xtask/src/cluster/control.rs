//! The cluster's network and its control plane, with RBAC.

use std::fs;

use anyhow::Result;
use serde_json::json;

use super::client::{Client, eventually};
use crate::process::{CommandExt as _, Owned};

/// Each has a tap device of its name.
pub const NODES: [&str; 2] = [NODE_NAME, "node-2"];
pub const NODE_NAME: &str = "node-1";
/// That of the bridge, whose link the nodes and their pods share.
const ADDRESS: &str = "10.0.0.1";
/// Where pods look for the API server. With no kube-proxy, it is simply one more address here.
const SERVICE: &str = "10.96.0.1/32";

pub fn start(client: &Client, nodes: &[&str]) -> Result<Vec<Owned>> {
    ip(client, "link set lo up")?;
    ip(client, "link add lan address 52:54:00:00:00:01 up type bridge")?;
    ip(client, &format!("address add {ADDRESS}/24 dev lan"))?;
    for node in nodes {
        ip(client, &format!("tuntap add dev {node} mode tap"))?;
        ip(client, &format!("link set {node} master lan up"))?;
    }
    let_pods_reach_api(client, true)?;

    client.command("openssl").args(["genrsa", "-out"]).arg(client.scratch.join("sa.key")).read()?;
    // Nothing outside this network namespace can use them.
    let users = nodes.iter().map(|node| format!("{node},system:node:{node},{node},system:nodes\n"));
    client.write("tokens.csv", users.collect::<String>() + "admin,admin,1,system:masters\n")?;
    let serve = |program: &str, flags: &str| {
        client.serve(program, client.command(program).args(flags.split_whitespace()))
    };
    let mut servers = vec![serve("etcd", "--data-dir=etcd")?];
    servers.push(serve(
        "kube-apiserver",
        &format!(
            "--etcd-servers=http://127.0.0.1:2379 --cert-dir=. --secure-port=443
             --advertise-address={ADDRESS} --service-cluster-ip-range=10.96.0.0/24
             --authorization-mode=Node,RBAC --token-auth-file=tokens.csv --allow-privileged
             --service-account-issuer=https://kubernetes.default.svc
             --service-account-key-file=sa.key --service-account-signing-key-file=sa.key
             --kubelet-preferred-address-types=InternalIP"
        ),
    )?);
    client.write("admin.conf", kubeconfig("admin"))?;
    eventually("the API server", || client.kubectl("get --raw=/readyz"))?;
    let common = "--kubeconfig=admin.conf --leader-elect=false --secure-port=0";
    servers.push(serve("kube-scheduler", common)?);
    servers.push(serve(
        "kube-controller-manager",
        &format!(
            "{common} --root-ca-file=apiserver.crt --service-account-private-key-file=sa.key
             --node-monitor-grace-period=10m --flex-volume-plugin-dir=volume-plugins"
        ),
    )?);
    Ok(servers)
}

/// The kubelet has another address, so it goes on running pods meanwhile.
pub fn let_pods_reach_api(client: &Client, reach: bool) -> Result<()> {
    ip(client, &format!("address {} {SERVICE} dev lo", if reach { "add" } else { "delete" }))
}

fn ip(client: &Client, words: &str) -> Result<()> {
    client.command("ip").args(words.split(' ')).run()
}

/// The files with which the kubelet joins, by name.
pub fn node_credentials(client: &Client, node: &str) -> Result<[(&'static str, String); 2]> {
    let certificate = fs::read_to_string(client.scratch.join("apiserver.crt"))?;
    Ok([("apiserver.crt", certificate), ("kubelet.conf", kubeconfig(node))])
}

fn kubeconfig(token: &str) -> String {
    let cluster =
        json!({"server": format!("https://{ADDRESS}"), "certificate-authority": "apiserver.crt"});
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    })
    .to_string()
}
