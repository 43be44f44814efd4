//! Asks the running agent about the past.

use std::{
    error::Error,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use anyhow::{anyhow, bail};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::{Request, StatusCode, body::Bytes, header::AUTHORIZATION};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use jiff::Zoned;
use stallscope_analysis::times::Past;
use stallscope_collectors::platform::duration;
use stallscope_model::{Selector, recording::Recording};
use tokio::time::timeout;

use crate::{
    config::{Address, Config},
    usage_error::UsageError,
};

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_ANSWER_BYTES: usize = 256 << 20;

pub struct Agent<'a> {
    address: SocketAddr,
    token: Option<&'a str>,
}

impl<'a> Agent<'a> {
    /// The one that the user has `named`, or else the one of the config.
    pub fn new(named: Option<Address>, config: &'a Config) -> Result<Self, UsageError> {
        let Some(Address(mut address)) = named.or(config.http.debug_listen.0) else {
            return Err(UsageError(
                "http.debug_listen is off, so there is no agent to ask; name one with --agent"
                    .into(),
            ));
        };
        if address.ip().is_unspecified() {
            address.set_ip(if address.is_ipv4() {
                Ipv4Addr::LOCALHOST.into()
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
        }
        // Any user can listen on the usual port while no agent does, so it gets no token unasked.
        Ok(Self { address, token: config.http.debug_token.get().filter(|_| named.is_some()) })
    }

    pub async fn recording(
        &self,
        past: Past,
        target: Option<Selector>,
    ) -> anyhow::Result<Recording> {
        let mut query =
            past.query(&Zoned::now()).map_err(|reason| UsageError(format!("--{reason}")))?;
        query.extend(target.map(|selector| (selector.noun(), selector.to_string())));
        let answer = self.ask(&serde_urlencoded::to_string(query)?).await?;
        Recording::read(&answer[..])
            .map_err(|error| anyhow!("the answer of {} {error}", self.address))
    }

    async fn ask(&self, query: &str) -> anyhow::Result<Bytes> {
        let address = self.address;
        let url = format!("http://{address}/debug/recording?{query}");
        let (mut status, mut body) = self.get(&url, None).await?;
        if status == StatusCode::UNAUTHORIZED && self.token.is_some() {
            (status, body) = self.get(&url, self.token).await?;
        }
        let reason = String::from_utf8_lossy(&body[..body.len().min(1000)]).trim_end().to_owned();
        match status.as_u16() {
            200 => Ok(body),
            400 => Err(UsageError(reason).into()),
            401 | 403 | 429 | 503 => bail!("{reason}"),
            404 => bail!(
                "what listens on {address} makes no recordings; upgrade that agent and restart it, or check http.debug_listen"
            ),
            500 => bail!("the agent on {address} failed: {reason}"),
            _ => bail!(
                "what listens on {address} is not stallscope's debug address; check http.debug_listen"
            ),
        }
    }

    async fn get(&self, url: &str, token: Option<&str>) -> anyhow::Result<(StatusCode, Bytes)> {
        let address = self.address;
        let mut request = Request::get(url);
        if let Some(token) = token {
            request = request.header(AUTHORIZATION, format!("Bearer {token}"));
        }
        let request = request.body(Empty::<Bytes>::new())?;
        let exchange = async {
            let response = Client::builder(TokioExecutor::new()).build_http().request(request).await.map_err(|error| {
                let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
                let cause = causes.last().map(ToString::to_string).unwrap_or_default();
                match error.is_connect() {
                    true => anyhow!(
                        "no agent answers on {address}: {cause}\n  The past is known only to `stallscope run`. If its debug address \
                         is another, give it with --agent. If it has stopped, read its history.directory with --from."
                    ),
                    false => anyhow!(
                        "what listens on {address} is not stallscope's debug address, or speaks TLS to other machines: {cause}\n  \
                         Check http.debug_listen. explain speaks no TLS; ask on the node, through ssh -L, or with curl."
                    ),
                }
            })?;
            let status = response.status();
            let body = Limited::new(response.into_body(), MAX_ANSWER_BYTES).collect().await;
            let body = body.map_err(|_| {
                anyhow!("the answer of {address} was cut short; try again, or ask for less")
            })?;
            Ok((status, body.to_bytes()))
        };
        let late = |_| {
            anyhow!(
                "{address} hasn't answered within {}; try again, or ask for less",
                duration::format(TIMEOUT)
            )
        };
        timeout(TIMEOUT, exchange).await.map_err(late)?
    }
}
