//! Watches this node's pods in the API server, and tells the directory of them.

mod pod;

use std::{collections::BTreeMap, env, io, pin::pin, sync::Arc, thread, time::Duration};

use anyhow::{Context, bail};
use futures_util::TryStreamExt;
use kube::{
    Api, Client,
    config::KubeConfigOptions,
    runtime::watcher::{self, Event, watcher},
};
use pod::ApiPod;
use stallscope_collectors::platform::{
    Services,
    workload::{Directory, Listing, Scope, Source},
};
use stallscope_model::Selector;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use crate::{config::Config, privileges};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// For each pod of the first list. A server that accepts a connection may still never answer.
const LIST_TIME: Duration = Duration::from_secs(60);
/// The server is asked to end each watch after this many seconds, so a longer silence is an outage.
const WATCH_SECONDS: u32 = 60;

/// What collectors share, with workloads named as the config says.
pub fn services(config: &Config, scope: Scope) -> io::Result<Services> {
    let needs_names = matches!(scope, Scope::Node | Scope::Cgroups(_));
    let mut services = Services::new(config.host.clone(), scope);
    services.directory = Directory::new(config.kubernetes.namespaces());
    if config.kubernetes.api && needs_names {
        let directory = Arc::clone(&services.directory);
        let node = config.kubernetes.node_name.clone();
        directory.expect_api();
        // A thread of its own, so that a long list holds up no scrape.
        let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        thread::Builder::new().name("kubernetes".into()).spawn(move || {
            let _ = privileges::keep_for_serving();
            tokio.block_on(follow(&directory, &node));
        })?;
    }
    Ok(services)
}

pub fn require_included(selector: &Selector, services: &Services) -> Result<(), String> {
    match selector.namespace() {
        Some(name) if !services.directory.namespaces.contains(name) => Err(format!(
            "the namespace {name} is left out by kubernetes.include_namespaces or exclude_namespaces"
        )),
        _ => Ok(()),
    }
}

/// To follow the message that a target isn't here.
pub fn hint(selector: &Selector) -> &'static str {
    match selector {
        Selector::Pod(_) | Selector::Owner(_) => " `kubectl get pod -o wide` shows a pod's node.",
        _ => "",
    }
}

/// Each try begins with a list, since a watch that merely resumes doesn't show that it is back.
async fn follow(directory: &Directory, node: &str) {
    let mut pause = FIRST_PAUSE;
    let mut told = String::new();
    loop {
        let began = Instant::now();
        if let Err(error) = watch(directory, node).await {
            let cause = error.to_string();
            if directory.is_api_up() == Some(true) || cause != told {
                warn!(
                    remedy = "Check that the API server is within reach, and that the agent may list and watch pods; or set kubernetes.api = false.",
                    "naming pods from the node's files, without the Kubernetes API: {cause}"
                );
            }
            told = cause;
            directory.lose_api();
        }
        if began.elapsed() > LONGEST_PAUSE {
            pause = FIRST_PAUSE;
        }
        // Every node loses the server at the same instant.
        sleep(pause.mul_f64(0.5 + fastrand::f64())).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

/// Never `~/.kube/config`, which is a person's, and may be for another cluster.
async fn client() -> anyhow::Result<Client> {
    let mut config = match env::var_os("KUBECONFIG") {
        Some(_) => kube::Config::from_kubeconfig(&KubeConfigOptions::default()).await?,
        None => kube::Config::incluster()
            .or_else(|error| bail!("there is neither a KUBECONFIG nor a pod's token: {error}"))?,
    };
    config.read_timeout = Some(Duration::from_secs((WATCH_SECONDS + 15).into()));
    Ok(Client::try_from(config)?)
}

/// Ends without an error when the server only asks for a fresh list.
async fn watch(directory: &Directory, node: &str) -> anyhow::Result<()> {
    // From the server's cache, which has an index of pods by node.
    let settings = watcher::Config::default()
        .fields(&format!("spec.nodeName={node}"))
        .any_semantic()
        .timeout(WATCH_SECONDS);
    let mut events = pin!(watcher(Api::<ApiPod>::all(client().await?), settings));
    let mut pods = BTreeMap::new();
    let mut is_listed = false;
    loop {
        let limit = if is_listed { Duration::MAX } else { LIST_TIME };
        let event = timeout(limit, events.try_next()).await.context("the server doesn't answer")?;
        let has_changed = match event {
            Ok(Some(Event::Init)) => {
                pods = BTreeMap::new();
                is_listed = false;
                false
            }
            Ok(Some(Event::InitApply(pod) | Event::Apply(pod))) => {
                let listing = pod.listing().unwrap_or_default();
                pods.insert(pod.metadata.uid, listing.clone()) != Some(listing)
            }
            Ok(Some(Event::Delete(pod))) => pods.remove(&pod.metadata.uid).is_some(),
            Ok(Some(Event::InitDone)) => {
                is_listed = true;
                if directory.is_api_up() == Some(false) {
                    info!("watching the pods of node {node}, which has {}", pods.len());
                }
                true
            }
            Err(watcher::Error::WatchError(status)) if status.code == 410 => return Ok(()),
            Ok(None) => return Ok(()),
            Err(error) => return Err(error.into()),
        };
        if is_listed && has_changed {
            let all = Listing {
                pods: pods.values().flat_map(|one: &Listing| one.pods.clone()).collect(),
                containers: pods.values().flat_map(|one| one.containers.clone()).collect(),
            };
            directory.publish(Source::Api, all);
        }
    }
}
