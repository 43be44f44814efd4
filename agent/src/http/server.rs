//! Connections to the metrics address, which may face a network.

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

use super::{auth::Credentials, metrics, tls, watched::Watched};
use crate::{cli::UsageError, config::Http, daemon::Daemon};

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const MAX_HANDSHAKES: usize = 128;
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

    pub async fn serve(self, mut listener: TcpListener, daemon: Arc<Daemon>) -> Infallible {
        let routes = metrics::routes(daemon, self.credentials);
        let mut handshakes = VecDeque::<JoinHandle<()>>::new();
        loop {
            // This one waits out errors, such as a lack of descriptors.
            let (stream, _) = Listener::accept(&mut listener).await;
            let Some(tls) = &self.tls else {
                tokio::spawn(converse(stream, routes.clone()));
                continue;
            };
            handshakes.retain(|handshake| !handshake.is_finished());
            // The oldest gives way. If the newest did, idle clients could lock out the rest.
            if handshakes.len() == MAX_HANDSHAKES
                && let Some(oldest) = handshakes.pop_front()
            {
                oldest.abort();
            }
            handshakes.push_back(tokio::spawn(shake_hands(tls.get(), stream, routes.clone())));
        }
    }
}

async fn shake_hands(tls: TlsAcceptor, stream: TcpStream, routes: Router) {
    // A handshake is several small writes.
    let _ = stream.set_nodelay(true);
    match timeout(HANDSHAKE_TIME, tls.accept(stream)).await.unwrap_or_else(|late| Err(late.into()))
    {
        Ok(stream) => drop(tokio::spawn(converse(stream, routes))),
        Err(error) => debug!("a TLS handshake failed: {error}"),
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin, routes: Router) {
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIME)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes));
    if let Err(error) = connection.await {
        debug!("a connection to the metrics address ended: {error}");
    }
}
