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
use stallscope_model::{Backends, Identity, Level, Moment, Part, Period};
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
    /// Their owners' other pods.
    siblings: Vec<Pod>,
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
            [pod] => {
                return Ok(Some(Found {
                    since: pod.addressed(),
                    pods,
                    siblings: Vec::new(),
                    is_service: false,
                }));
            }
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
        let owners: BTreeSet<_> = pods.iter().map(Pod::owner).collect();
        let behind: BTreeSet<_> = pods.iter().map(|pod| &pod.metadata.name).collect();
        let is_sibling = |pod: &&Pod| {
            owners.contains(&pod.owner())
                && !behind.contains(&pod.metadata.name)
                && !pod.has_ended()
        };
        let siblings = namespaces[namespace].iter().filter(is_sibling).cloned().collect();
        Ok(Some(Found { pods, siblings, is_service: true, since: metadata.created() }))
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
        let mut known = Vec::new();
        for (address, found) in all {
            match found {
                Ok(found) => known.extend(found.map(|found| (address, found))),
                Err(error) => survey.note(format!("peers on other nodes can't be named: {error}")),
            }
        }
        if asks {
            let questions = known.iter().flat_map(|(_, found)| found.questions(survey)).collect();
            survey.ask(questions, true).await;
        }
        // An agent that leaves a namespace out doesn't name its pods either.
        known.retain(|(_, found)| {
            !found.questions(survey).iter().any(|one| survey.was_refused(one))
        });
        self.addresses
            .extend(known.iter().map(|(address, found)| (*address, found.backends(survey))));
    }
}

impl Found {
    /// After a rollout or a scale-down, the pods that answered then are gone.
    fn level(&self, survey: &Survey) -> Level {
        if self.is_service && survey.may_have_had_others(&self.pods) {
            Level::Owner
        } else {
            Level::Pod
        }
    }

    fn names(&self, level: Level) -> Vec<Identity> {
        let names: BTreeSet<_> =
            self.pods.iter().map(|pod| pod.identity().at(level).clone()).collect();
        names.into_iter().collect()
    }

    fn questions(&self, survey: &Survey) -> Vec<Question> {
        let level = self.level(survey);
        let mut all = about_each(&self.pods, level);
        if level == Level::Owner {
            all.extend(
                self.names(level)
                    .iter()
                    .flat_map(|owner| survey.everywhere(&Subject::of(owner, level))),
            );
        }
        all
    }

    fn backends(&self, survey: &Survey) -> Backends {
        let Self { pods, siblings, is_service, since } = self;
        let level = self.level(survey);
        let mut nodes = pods
            .iter()
            .filter(|pod| pod.metadata.created() < survey.end)
            .flat_map(|pod| &pod.spec.node_name);
        let oldest = pods.iter().map(|pod| pod.metadata.created()).min().unwrap_or(Moment::MAX);
        Backends {
            names: self.names(level),
            level,
            excluded: siblings.iter().map(Pod::identity).collect(),
            pods: pods.len(),
            is_service: *is_service,
            since: *since,
            stable_since: oldest.max(*since),
            is_complete: nodes.all(|node| survey.has_heard(node)),
        }
    }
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
