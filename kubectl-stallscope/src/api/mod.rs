//! The Kubernetes API server.

pub mod objects;

use std::{error::Error, time::Duration};

use anyhow::{Context, anyhow};
use hyper::Request;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::time::timeout;

use crate::options::Options;

pub struct Api {
    pub client: Client,
    /// That of `-n`, or else the context's.
    pub namespace: String,
    pub timeout: Duration,
    server: String,
}

/// The error for a missing right.
#[derive(Debug, thiserror::Error)]
#[error("you may not {0}; the chart's plugin.subjects grants that")]
pub struct Forbidden(String);

/// A kind of object that can be listed.
pub trait Listed: DeserializeOwned {
    const GROUP: &str = "api/v1";
    const PLURAL: &str;
}

#[derive(Deserialize)]
struct Page<T> {
    #[serde(default)]
    metadata: PageMetadata,
    items: Option<Vec<T>>,
}

#[derive(Default, Deserialize)]
struct PageMetadata {
    #[serde(default, rename = "continue")]
    next: String,
}

/// Libraries wrap a cause in several layers that each repeat it.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}

pub fn kubeconfig(options: &Options) -> anyhow::Result<Kubeconfig> {
    let read = options.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from);
    read.map_err(|error| anyhow!("{error}\n  Name a kubeconfig with --kubeconfig or KUBECONFIG."))
}

impl Api {
    pub async fn connect(options: &Options) -> anyhow::Result<Self> {
        let chosen = KubeConfigOptions { context: options.context.clone(), ..Default::default() };
        let mut config = match kubeconfig(options) {
            Ok(file) => Config::from_custom_kubeconfig(file, &chosen).await.map_err(|error| {
                anyhow!("{error}\n  `kubectl config get-contexts` lists those for --context.")
            })?,
            Err(error) if options.kubeconfig.is_some() || options.context.is_some() => {
                return Err(error);
            }
            // As kubectl does in a pod.
            Err(error) => Config::incluster().map_err(|_| error)?,
        };
        if options.impersonate.is_some() {
            config.auth_info.impersonate = options.impersonate.clone();
        }
        Ok(Self {
            namespace: options.namespace.clone().unwrap_or(config.default_namespace.clone()),
            timeout: options.request_timeout,
            server: config.cluster_url.to_string(),
            client: Client::try_from(config).context("can't use the kubeconfig's credentials")?,
        })
    }

    /// Without a namespace, in all. `filter` has `labelSelector` or `fieldSelector`.
    pub async fn list<T: Listed>(
        &self,
        namespace: Option<&str>,
        filter: &[(&str, &str)],
    ) -> anyhow::Result<Vec<T>> {
        let place = namespace.map(|name| format!("namespaces/{name}/")).unwrap_or_default();
        let doing = match namespace {
            Some(name) => format!("list {} in the namespace {name}", T::PLURAL),
            None => format!("list the cluster's {}", T::PLURAL),
        };
        let mut all = Vec::new();
        let mut next = String::new();
        loop {
            let query = serde_urlencoded::to_string(
                [filter, &[("limit", "500"), ("continue", &next)]].concat(),
            )?;
            let request = Request::get(format!("/{}/{place}{}?{query}", T::GROUP, T::PLURAL));
            let page: Page<T> =
                self.call(&doing, self.client.request(request.body(Vec::new())?)).await?;
            all.extend(page.items.into_iter().flatten());
            next = page.metadata.next;
            if next.is_empty() {
                return Ok(all);
            }
        }
    }

    /// `doing` completes "you may not ...".
    async fn call<T>(
        &self,
        doing: &str,
        request: impl Future<Output = kube::Result<T>>,
    ) -> anyhow::Result<T> {
        let server = &self.server;
        let late =
            |_| anyhow!("the API server {server} hasn't answered in time; raise --request-timeout");
        timeout(self.timeout, request)
            .await
            .map_err(late)?
            .map_err(|error| self.explain(doing, error))
    }

    pub fn explain(&self, doing: &str, error: kube::Error) -> anyhow::Error {
        let server = &self.server;
        match error {
            kube::Error::Api(status) => match status.code {
                401 => {
                    anyhow!("the API server {server} doesn't accept your credentials; log in again")
                }
                403 => Forbidden(doing.into()).into(),
                _ => anyhow!("can't {doing}: {}", status.message),
            },
            kube::Error::Auth(error) => anyhow!("can't get your credentials: {error}"),
            other => anyhow!("can't {doing} at {server}: {}", root_cause(&other)),
        }
    }
}
