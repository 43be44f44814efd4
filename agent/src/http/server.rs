//! Connections, bounded in number and time. The metrics address may face a network.

use std::{collections::VecDeque, convert::Infallible, sync::Arc, time::Duration};

use axum::{Router, serve::Listener};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    task::JoinHandle,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;
use tracing::{debug, warn};

use super::{auth::Credentials, metrics, outbox, tls, watched::Watched};
use crate::{cli::UsageError, config::Http, daemon::Daemon};

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// On each address, so that clients can't use up the descriptors that measuring needs.
const MAX_CONNECTIONS: usize = 128;
/// How long a connection may go without a request. It outlasts the usual scrape intervals.
const IDLE_TIME: Duration = Duration::from_secs(150);

pub struct Server {
    tls: Option<Watched<TlsAcceptor>>,
    credentials: Credentials,
}

impl Server {
    /// Reads the certificate and the secrets.
    pub fn new(http: &Http) -> Result<Self, UsageError> {
        let tls = tls::watch(http).map_err(UsageError)?;
        let credentials = Credentials::watch(http).map_err(UsageError)?;
        if tls.is_none() && !credentials.is_empty() && !http.listen.0.ip().is_loopback() {
            warn!(
                "scrapers' credentials will cross the network unencrypted; set http.tls_cert_file and http.tls_key_file"
            );
        }
        Ok(Self { tls, credentials })
    }

    pub async fn serve(self, listener: TcpListener, daemon: Arc<Daemon>) -> Infallible {
        accept(listener, self.tls, metrics::routes(daemon, self.credentials)).await
    }
}

pub async fn serve_debug(listener: TcpListener, daemon: Arc<Daemon>) -> Infallible {
    accept(listener, None, super::debug::routes(daemon)).await
}

async fn accept(
    mut listener: TcpListener,
    tls: Option<Watched<TlsAcceptor>>,
    routes: Router,
) -> Infallible {
    let mut connections = VecDeque::<JoinHandle<()>>::new();
    loop {
        // This one waits out errors, such as a lack of descriptors.
        let (stream, _) = Listener::accept(&mut listener).await;
        connections.retain(|connection| !connection.is_finished());
        // The oldest gives way. If the newest did, idle clients could lock out the rest.
        if connections.len() == MAX_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
            // Its descriptor is free only then.
            let _ = oldest.await;
        }
        connections.push_back(match &tls {
            Some(tls) => tokio::spawn(shake_hands(tls.get(), stream, routes.clone())),
            None => tokio::spawn(converse(stream, routes.clone())),
        });
    }
}

async fn shake_hands(tls: TlsAcceptor, stream: TcpStream, routes: Router) {
    // A handshake is several small writes.
    let _ = stream.set_nodelay(true);
    match timeout(HANDSHAKE_TIME, tls.accept(stream)).await.unwrap_or_else(|late| Err(late.into()))
    {
        Ok(stream) => converse(stream, routes).await,
        Err(error) => debug!("a TLS handshake failed: {error}"),
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin, routes: Router) {
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIME)
        .max_buf_size(outbox::CHUNK_BYTES)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes));
    if let Err(error) = connection.await {
        debug!("a connection ended: {error}");
    }
}
