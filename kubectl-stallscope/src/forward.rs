//! Reaches an agent's debug address, by port-forward.

use std::{pin::pin, time::Duration};

use anyhow::{Context, anyhow, bail};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::{Request, StatusCode, body::Bytes, client::conn::http1, header::HOST};
use hyper_util::rt::TokioIo;
use kube::api::Portforwarder;
use stallscope_model::recording::MAX_BYTES;
use tokio::{
    io::DuplexStream,
    time::{sleep, timeout},
};

use crate::api::{Api, objects::Pod, root_cause};

/// An agent answers four questions at once, and refuses more.
const BUSY_PAUSE: Duration = Duration::from_millis(500);
/// The runtime's reason for closing a connection follows the close.
const REASON_TIME: Duration = Duration::from_secs(2);

/// The error for a question that an agent won't answer, though it may answer others.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refused(String);

/// One connection. It ends when this goes.
pub struct Tunnel {
    forwarder: Portforwarder,
    pub stream: DuplexStream,
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.forwarder.abort();
    }
}

impl Tunnel {
    pub async fn open(api: &Api, agent: &Pod, port: u16) -> anyhow::Result<Self> {
        let namespace = &agent.metadata.namespace;
        let pods =
            kube::Api::<k8s_openapi::api::core::v1::Pod>::namespaced(api.client.clone(), namespace);
        let opened = pods.portforward(&agent.metadata.name, &[port]).await;
        let doing = format!("forward a port to the pods in the namespace {namespace}");
        let mut forwarder = opened.map_err(|error| api.explain(&doing, error))?;
        let stream = forwarder.take_stream(port).context("the port wasn't forwarded")?;
        Ok(Self { forwarder, stream })
    }
}

async fn exchange(stream: &mut DuplexStream, path: &str) -> anyhow::Result<(StatusCode, Bytes)> {
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    let request = Request::get(path).header(HOST, "localhost").body(Empty::<Bytes>::new())?;
    let mut answer = pin!(async {
        let response = sender.send_request(request).await?;
        let status = response.status();
        let body = Limited::new(response.into_body(), MAX_BYTES as usize).collect().await;
        Ok((status, body.map_err(|error| anyhow!(error))?.to_bytes()))
    });
    tokio::select! {
        answer = &mut answer => answer,
        _ = connection => answer.await,
    }
}

async fn try_once(
    api: &Api,
    agent: &Pod,
    port: u16,
    path: &str,
) -> anyhow::Result<(StatusCode, Bytes)> {
    let mut tunnel = Tunnel::open(api, agent, port).await?;
    let reason = tunnel.forwarder.take_error(port).context("the port wasn't forwarded")?;
    let error = match exchange(&mut tunnel.stream, path).await {
        Ok(answer) => return Ok(answer),
        Err(error) => error,
    };
    match timeout(REASON_TIME, reason).await.ok().flatten() {
        Some(reason) if reason.to_lowercase().contains("connection refused") => bail!(
            "the agent doesn't listen on port {port}; if it isn't just starting, give the port of its http.debug_listen with --agent-port"
        ),
        reason => {
            bail!("the connection to the agent broke: {}", reason.unwrap_or(root_cause(&*error)))
        }
    }
}

/// The errors name neither the node nor the pod, so that those of many nodes make one line.
pub async fn get(api: &Api, agent: &Pod, port: u16, path: &str) -> anyhow::Result<Bytes> {
    let patiently = async {
        loop {
            match try_once(api, agent, port, path).await? {
                (StatusCode::TOO_MANY_REQUESTS, _) => sleep(BUSY_PAUSE).await,
                answer => return anyhow::Ok(answer),
            }
        }
    };
    let late = |_| {
        let time = humantime::format_duration(api.timeout);
        anyhow!("the agent didn't answer within {time}; check the node, or raise --request-timeout")
    };
    let (status, body) = timeout(api.timeout, patiently).await.map_err(late)??;
    let reason = || {
        let start = String::from_utf8_lossy(&body[..body.len().min(1000)]).into_owned();
        start.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    match status {
        StatusCode::OK => Ok(body),
        _ if status == StatusCode::NOT_FOUND || reason().contains("unknown field") => bail!(
            "the agent is older than this plugin, which is {}; upgrade the chart",
            env!("CARGO_PKG_VERSION")
        ),
        StatusCode::BAD_REQUEST => bail!(Refused(reason())),
        _ => bail!(reason()),
    }
}
