//! Finds the pods behind the addresses that workloads waited for, and follows chains to their nodes.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
};

use futures_util::{StreamExt, stream};
use stallscope_analysis::{
    cluster::{Addresses, name_peers},
    diagnosis::awaited_addresses,
};
use stallscope_model::{Backends, Level, Moment, Part, Period};
use tokio::sync::{Mutex, OnceCell};

use crate::{
    api::{
        Api,
        objects::{EndpointSlice, Pod, Service},
    },
    survey::{Question, Subject, Survey, about_each},
};

/// Each can have the API server go through all its pods.
const MAX_ADDRESSES: usize = 64;
const AT_ONCE: usize = 4;

/// The pods of a namespace that are behind one of its Services.
pub async fn pods_behind(
    api: &Api,
    namespace: &str,
    service: &str,
    all: &[Pod],
) -> anyhow::Result<Vec<Pod>> {
    let label = format!("kubernetes.io/service-name={service}");
    let slices: Vec<EndpointSlice> =
        api.list(Some(namespace), &[("labelSelector", &label)]).await?;
    let names: BTreeSet<_> = slices.iter().flat_map(EndpointSlice::pods).collect();
    Ok(all.iter().filter(|pod| names.contains(&*pod.metadata.name)).cloned().collect())
}

struct Found {
    pods: Vec<Pod>,
    is_service: bool,
    since: Moment,
}

#[derive(Default)]
pub struct Resolver {
    pub addresses: Addresses,
    tried: BTreeSet<SocketAddr>,
    services: OnceCell<Vec<Service>>,
    namespaces: Mutex<BTreeMap<String, Vec<Pod>>>,
}

impl Resolver {
    async fn find(&self, api: &Api, address: SocketAddr) -> anyhow::Result<Option<Found>> {
        let ip = address.ip().to_canonical();
        let mut pods: Vec<Pod> =
            api.list(None, &[("fieldSelector", &format!("status.podIP={ip}"))]).await?;
        // Pods on the host's network share its address with each other, and with its own services.
        pods.retain(|pod| {
            !pod.has_ended() && (!pod.spec.host_network || pod.declares_port(address.port()))
        });
        match &pods[..] {
            [] => {}
            [pod] => return Ok(Some(Found { since: pod.addressed(), pods, is_service: false })),
            _ => return Ok(None),
        }
        let services = self.services.get_or_try_init(|| api.list(None, &[])).await?;
        let Some(Service { metadata, .. }) = services.iter().find(|one| one.has_address(ip)) else {
            return Ok(None);
        };
        let namespace = &metadata.namespace;
        let mut namespaces = self.namespaces.lock().await;
        if !namespaces.contains_key(namespace) {
            namespaces.insert(namespace.clone(), api.list(Some(namespace), &[]).await?);
        }
        let pods = pods_behind(api, namespace, &metadata.name, &namespaces[namespace]).await?;
        Ok(Some(Found { pods, is_service: true, since: metadata.created() }))
    }

    /// Looks up those that are new. With `asks`, it also asks the nodes of their pods about them.
    pub async fn resolve(&mut self, survey: &mut Survey, awaited: Vec<SocketAddr>, asks: bool) {
        let mut counts = BTreeMap::<_, usize>::new();
        for address in awaited.into_iter().filter(|address| !self.tried.contains(address)) {
            *counts.entry(address).or_default() += 1;
        }
        let mut new: Vec<_> = counts.keys().copied().collect();
        new.sort_by_key(|address| Reverse(counts[address]));
        let room = MAX_ADDRESSES - self.tried.len();
        if new.len() > room {
            survey.note(format!(
                "only the {MAX_ADDRESSES} addresses that most workloads waited for were looked up"
            ));
            new.truncate(room);
        }
        self.tried.extend(&new);
        let find = async |address| (address, self.find(&survey.api, address).await);
        let all: Vec<_> = stream::iter(new).map(find).buffered(AT_ONCE).collect().await;
        let mut planned = Vec::new();
        for (address, found) in all {
            match found {
                Ok(found) => planned.extend(found.map(|found| (address, plan(survey, &found)))),
                Err(error) => survey.note(format!("peers on other nodes can't be named: {error}")),
            }
        }
        if asks {
            let questions =
                planned.iter().flat_map(|(_, (_, questions))| questions).cloned().collect();
            survey.ask(questions, true).await;
        }
        for (address, (backends, questions)) in planned {
            let is_complete = questions.iter().all(|(node, _)| survey.has_heard(node));
            self.addresses.insert(address, Backends { is_complete, ..backends });
        }
    }
}

/// Whom to ask about the pods behind an address.
fn plan(
    survey: &Survey,
    &Found { ref pods, is_service, since }: &Found,
) -> (Backends, Vec<Question>) {
    // After a rollout, the pods that answered then are gone, and can have been on any node.
    let were_others = is_service
        && survey.is_past
        && pods.iter().any(|pod| pod.metadata.created() > survey.start);
    let level = if were_others { Level::Owner } else { Level::Pod };
    let names: BTreeSet<_> = pods.iter().map(|pod| pod.identity().at(level).clone()).collect();
    let questions = if were_others {
        names.iter().flat_map(|owner| survey.everywhere(&Subject::of(owner, level))).collect()
    } else {
        about_each(pods, level)
    };
    (
        Backends {
            names: names.into_iter().collect(),
            level,
            is_service,
            since,
            is_complete: true,
        },
        questions,
    )
}

fn awaited(parts: &[Part]) -> Vec<SocketAddr> {
    parts.iter().flat_map(|part| awaited_addresses(&part.period)).collect()
}

/// Names the peers on other nodes. With `asks`, their nodes are asked, hop by hop; without, every
/// node's answer must be at hand.
pub async fn follow_chains(survey: &mut Survey, asks: bool) {
    let mut resolver = Resolver::default();
    let mut followed = 0;
    for _ in 0..Period::MAX_HOPS {
        let new = awaited(&survey.parts[followed..]);
        followed = survey.parts.len();
        resolver.resolve(survey, new, asks).await;
    }
    name_peers(&mut survey.parts, &resolver.addresses);
}
