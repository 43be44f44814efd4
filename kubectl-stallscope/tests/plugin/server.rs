//! Serves a stand-in cluster on loopback, as an API server does: lists, and port-forward by WebSocket.

use std::{
    convert::Infallible,
    fs,
    process::Command,
    sync::{Arc, Mutex},
    thread,
};

use futures_util::{SinkExt, StreamExt};
use http_body_util::Full;
use hyper::{
    Request, Response,
    body::{Bytes, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tempfile::TempDir;
use tokio::{net::TcpListener, time::sleep};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{Message, handshake::derive_accept_key, protocol::Role},
};

use crate::world::{Agent, Query, World, answer};

/// Each request to an agent, with its node.
type Log = Mutex<Vec<(String, String)>>;

pub struct Server {
    pub folder: TempDir,
    pub log: Arc<Log>,
}

fn split(target: &str) -> (&str, Query) {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    (path, serde_urlencoded::from_str(query).unwrap())
}

/// Channel 0 carries data, and 1 errors. Each begins with the port.
async fn forward(
    request: Request<Incoming>,
    world: Arc<World>,
    node: String,
    log: Arc<Log>,
) -> Option<()> {
    let port: u16 = split(&request.uri().to_string()).1["ports"].parse().unwrap();
    let upgraded = TokioIo::new(hyper::upgrade::on(request).await.ok()?);
    let mut socket = WebSocketStream::from_raw_socket(upgraded, Role::Server, None).await;
    let frame = |channel: u8, bytes: &[u8]| Message::binary([&[channel], bytes].concat());
    for channel in [0, 1] {
        socket.send(frame(channel, &port.to_le_bytes())).await.ok()?;
    }
    while let Message::Binary(data) = socket.next().await?.ok()? {
        let target = str::from_utf8(&data).unwrap().split(' ').nth(1).unwrap();
        log.lock().unwrap().push((node.clone(), target.into()));
        sleep(world.delay).await;
        let (path, query) = split(target);
        let (status, body) = match &world.agents[&node] {
            Agent::Measuring(_) if path == "/" => (200, format!("the page of {node}").into()),
            Agent::Measuring(period) => (200, answer(period, path, &query)),
            Agent::Answering(status, body) => (*status, body.as_bytes().to_vec()),
            Agent::Hung => continue,
            Agent::NotListening => {
                socket
                    .send(frame(1, b"dial tcp4 127.0.0.1:9748: connect: connection refused"))
                    .await
                    .ok()?;
                return socket.close(None).await.ok();
            }
        };
        let head = format!("HTTP/1.1 {status} -\r\nContent-Length: {}\r\n\r\n", body.len());
        socket.send(frame(0, &[head.as_bytes(), &body].concat())).await.ok()?;
    }
    None
}

async fn respond(
    request: Request<Incoming>,
    world: Arc<World>,
    log: Arc<Log>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    sleep(world.delay).await;
    let target = request.uri().to_string();
    let (path, query) = split(&target);
    let response = if world.forbidden.iter().any(|end| path.ends_with(end)) {
        let status = json!({"kind": "Status", "status": "Failure", "code": 403, "reason": "Forbidden", "message": "no"});
        Response::builder().status(403).body(status.to_string().into())
    } else if let Some(pod) = path.strip_suffix("/portforward") {
        let key = derive_accept_key(request.headers()["sec-websocket-key"].as_bytes());
        tokio::spawn(forward(request, world, pod.split_once("/agent.").unwrap().1.into(), log));
        (Response::builder()
            .status(101)
            .header("connection", "Upgrade")
            .header("upgrade", "websocket"))
        .header("sec-websocket-protocol", "v4.channel.k8s.io")
        .header("sec-websocket-accept", key)
        .body(Full::default())
    } else {
        Response::builder().body(world.list(path, &query).to_string().into())
    };
    Ok(response.unwrap())
}

impl Server {
    /// It lasts as long as the process.
    pub fn start(world: World) -> Self {
        let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let listener = tokio.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let cluster = json!({"server": format!("http://{}", listener.local_addr().unwrap())});
        let context = |name, namespace| json!({"name": name, "context": {"cluster": "test", "namespace": namespace}});
        let kubeconfig = json!({
            "clusters": [{"name": "test", "cluster": cluster}],
            "contexts": [context("shopping", "shop"), context("plain", "default")],
            "current-context": "shopping",
        });
        let server = Self { folder: TempDir::new().unwrap(), log: Arc::default() };
        fs::write(server.folder.path().join("kubeconfig"), kubeconfig.to_string()).unwrap();
        let (world, log) = (Arc::new(world), Arc::clone(&server.log));
        let serve = async move {
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).unwrap();
                let (world, log) = (Arc::clone(&world), Arc::clone(&log));
                let service = service_fn(move |request| {
                    respond(request, Arc::clone(&world), Arc::clone(&log))
                });
                tokio::spawn(
                    http1::Builder::new()
                        .serve_connection(TokioIo::new(stream), service)
                        .with_upgrades(),
                );
            }
        };
        thread::spawn(move || tokio.block_on(serve));
        server
    }

    /// The plugin, with `words` that spaces separate. It knows no cluster but this one.
    pub fn plugin(&self, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kubectl-stallscope"));
        command.env_clear().env("KUBECONFIG", "kubeconfig").env("TZ", "CET-1");
        command.current_dir(&self.folder).args(words.split(' '));
        command
    }
}
