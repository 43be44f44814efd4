//! Connections, bounded in number and time. The metrics address may face a network.

use std::{collections::VecDeque, convert::Infallible, future::pending, sync::Arc, time::Duration};

use axum::{Extension, Router, serve::Listener};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use stallscope_model::recording::Recording;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    task::JoinHandle,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;
use tracing::{debug, warn};

use super::{
    access::{Access, Client},
    auth::Credentials,
    debug, metrics, outbox, page,
    peer::Ends,
    tls,
    watched::Watched,
};
use crate::{config::Http, daemon::Daemon, usage_error::UsageError};

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// On each address, so that clients can't use up the descriptors that measuring needs.
const MAX_CONNECTIONS: usize = 128;
/// How long a connection may go without a request. It outlasts the usual scrape intervals.
const IDLE_TIME: Duration = Duration::from_secs(150);

pub struct Server {
    tls: Option<Watched<TlsAcceptor>>,
    credentials: Arc<Credentials>,
    access: Arc<Access>,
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
        if http.debug_listen.0.is_some_and(|address| !address.0.ip().is_loopback()) {
            if http.debug_token.get().is_none() {
                warn!(
                    "the debug address will refuse other machines and containers; set http.debug_token to let them in"
                );
            } else if tls.is_none() {
                warn!(
                    "the debug token and stacks will cross the network unencrypted; set http.tls_cert_file and http.tls_key_file"
                );
            }
        }
        Ok(Self { tls, credentials: credentials.into(), access: Access::new(http)?.into() })
    }

    pub async fn serve(&self, listener: TcpListener, daemon: Arc<Daemon>) -> Infallible {
        let routes = metrics::routes(daemon, Arc::clone(&self.credentials));
        accept(listener, |_| (self.tls.as_ref().map(Watched::get), routes.clone())).await
    }

    /// Only what leaves the machine is encrypted, so that local tools need no certificate.
    pub async fn serve_debug(
        &self,
        listener: Option<TcpListener>,
        daemon: Arc<Daemon>,
    ) -> Infallible {
        let Some(listener) = listener else { return pending().await };
        let routes = debug::routes(daemon, Arc::clone(&self.access));
        accept(listener, |ends| {
            let tls = self.tls.as_ref().filter(|_| !ends.are_local()).map(Watched::get);
            (tls, for_client(&routes, ends))
        })
        .await
    }
}

/// Shows a recording to this user and to root, as its file is shown.
pub async fn serve_recording(
    listener: TcpListener,
    recording: Recording,
) -> anyhow::Result<Infallible> {
    let routes =
        debug::guard(page::of_recording(recording)?, Access::new(&Http::default())?.into());
    Ok(accept(listener, |ends| (None, for_client(&routes, ends))).await)
}

fn for_client(routes: &Router, ends: Ends) -> Router {
    Router::new().fallback_service(routes.clone()).layer(Extension(Client::new(ends)))
}

/// `prepare` says how a connection is served.
async fn accept(
    mut listener: TcpListener,
    prepare: impl Fn(Ends) -> (Option<TlsAcceptor>, Router),
) -> Infallible {
    let mut connections = VecDeque::<JoinHandle<()>>::new();
    loop {
        // This one waits out errors, such as a lack of descriptors.
        let (stream, peer) = Listener::accept(&mut listener).await;
        let Ok(own) = stream.local_addr() else { continue };
        connections.retain(|connection| !connection.is_finished());
        // The oldest gives way. If the newest did, idle clients could lock out the rest.
        if connections.len() == MAX_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
            // Its descriptor is free only then.
            let _ = oldest.await;
        }
        connections.push_back(match prepare(Ends { own, peer }) {
            (Some(tls), routes) => tokio::spawn(shake_hands(tls, stream, routes)),
            (None, routes) => tokio::spawn(converse(stream, routes)),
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
