//! The connection to a backend: direct, or through a proxy.

use std::{error::Error, time::Duration};

use http_body_util::Full;
use hyper::{
    Request, Response,
    body::{Bytes, Incoming},
    client::conn::http1,
    header::{HOST, PROXY_AUTHORIZATION},
};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::{
        legacy::{
            self,
            connect::{Connect, HttpConnector, proxy::Tunnel},
        },
        proxy::matcher::Intercept,
    },
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use rustls::ClientConfig;
use tokio::net::TcpStream;

use crate::config::otlp::{Protocol, Route};

pub type Failure = Box<dyn Error + Send + Sync>;
type Pool<C> = legacy::Client<HttpsConnector<C>, Full<Bytes>>;

pub enum Transport {
    Direct(Pool<HttpConnector>),
    Tunnel(Pool<Tunnel<HttpConnector>>),
    /// Plain HTTP is handed to the proxy, since most allow tunnels only to port 443.
    Forward(Intercept),
}

fn pool<C>(route: &Route, tls: ClientConfig, inner: C) -> Pool<C>
where
    HttpsConnector<C>: Connect + Clone,
{
    let is_grpc = route.protocol == Protocol::Grpc;
    let builder = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    let connector = match is_grpc {
        true => builder.enable_http2().wrap_connector(inner),
        false => builder.enable_http1().wrap_connector(inner),
    };
    legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .http2_only(is_grpc)
        .build(connector)
}

async fn forward(
    proxy: &Intercept,
    mut request: Request<Full<Bytes>>,
) -> Result<Response<Incoming>, Failure> {
    let host = request.uri().authority().map_or("", |authority| authority.as_str()).try_into()?;
    let headers = request.headers_mut();
    headers.entry(HOST).or_insert(host);
    headers.extend(proxy.basic_auth().map(|login| (PROXY_AUTHORIZATION, login.clone())));
    let name = proxy.uri().host().unwrap_or_default().trim_matches(['[', ']']);
    let stream = TcpStream::connect((name, proxy.uri().port_u16().unwrap_or(80))).await?;
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    // It ends with the response, or when the request is given up.
    tokio::spawn(connection);
    Ok(sender.send_request(request).await?)
}

impl Transport {
    pub fn new(route: &Route, tls: ClientConfig) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(Duration::from_secs(60)));
        match &route.proxy {
            None => Self::Direct(pool(route, tls, tcp)),
            Some(proxy) if route.needs_tunnel() => {
                let tunnel = Tunnel::new(proxy.uri().clone(), tcp);
                let tunnel =
                    proxy.basic_auth().cloned().into_iter().fold(tunnel, Tunnel::with_auth);
                Self::Tunnel(pool(route, tls, tunnel))
            }
            Some(proxy) => Self::Forward(proxy.clone()),
        }
    }

    pub async fn request(
        &self,
        request: Request<Full<Bytes>>,
    ) -> Result<Response<Incoming>, Failure> {
        Ok(match self {
            Self::Direct(pool) => pool.request(request).await?,
            Self::Tunnel(pool) => pool.request(request).await?,
            Self::Forward(proxy) => forward(proxy, request).await?,
        })
    }
}
