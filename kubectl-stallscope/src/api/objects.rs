//! The few fields of Kubernetes objects that the plugin reads. A large cluster's whole objects would
//! take gigabytes.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use jiff::Timestamp;
use serde::Deserialize;
use stallscope_model::{Identity, Moment};

use super::Listed;

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub labels: BTreeMap<String, String>,
    owner_references: Vec<Reference>,
    creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
}

impl Metadata {
    pub fn created(&self) -> Moment {
        moment(self.creation_timestamp)
    }
}

fn moment(time: Option<Timestamp>) -> Moment {
    Moment::of_wall_time(time.unwrap_or_default().into())
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Reference {
    pub kind: String,
    pub name: String,
    controller: bool,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    r#type: String,
    status: String,
    pub message: String,
    last_transition_time: Option<Timestamp>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Metadata,
    pub spec: PodSpec,
    pub status: PodStatus,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub node_name: Option<Arc<str>>,
    pub host_network: bool,
    #[serde(rename = "hostPID")]
    pub host_pid: bool,
    containers: Vec<Container>,
    /// Only here does a DaemonSet's pod name its node, until it is scheduled.
    affinity: Affinity,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Affinity {
    node_affinity: serde_json::Value,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Container {
    ports: Vec<Port>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    container_port: u16,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: String,
    conditions: Vec<Condition>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    state: BTreeMap<String, ContainerState>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    reason: String,
}

impl Listed for Pod {
    const PLURAL: &str = "pods";
}

impl Pod {
    /// Its kind and name.
    pub fn controller(&self) -> Option<(&str, &str)> {
        let found = self.metadata.owner_references.iter().find(|owner| owner.controller)?;
        Some((&found.kind, &found.name))
    }

    /// The kind and name of what a person deployed, as agents name it.
    pub fn owner(&self) -> (&str, &str) {
        let Metadata { name, labels, .. } = &self.metadata;
        stallscope_model::Pod::owner_of(name, self.controller(), Some(labels))
    }

    pub fn identity(&self) -> Identity {
        let (kind, owner) = self.owner();
        let pod = stallscope_model::Pod {
            namespace: self.metadata.namespace.clone(),
            name: self.metadata.name.clone(),
            uid: None,
            owner: owner.into(),
            owner_kind: Some(kind.into()),
        };
        Identity::of_pod("", &Arc::new(pod))
    }

    /// Where it runs, or is meant to.
    pub fn node(&self) -> Option<Arc<str>> {
        let path = "/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms/0/matchFields/0/values/0";
        let meant = self.spec.affinity.node_affinity.pointer(path).and_then(|name| name.as_str());
        self.spec.node_name.clone().or(meant.map(Into::into))
    }

    /// One that has ended still shows the address that it had.
    pub fn has_ended(&self) -> bool {
        matches!(&*self.status.phase, "Succeeded" | "Failed")
    }

    /// Since when it has had its address. It gets a new one when its node reboots.
    pub fn addressed(&self) -> Moment {
        let mut all = self.status.conditions.iter();
        let sandbox =
            all.find(|one| one.r#type == "PodReadyToStartContainers" && one.status == "True");
        self.metadata.created().max(moment(sandbox.and_then(|one| one.last_transition_time)))
    }

    pub fn declares_port(&self, port: u16) -> bool {
        self.spec.containers.iter().flat_map(|one| &one.ports).any(|one| one.container_port == port)
    }

    /// Such as `CrashLoopBackOff`. `None` if a container of it runs.
    pub fn why_not_running(&self) -> Option<&str> {
        let states = || self.status.container_statuses.iter().flat_map(|one| &one.state);
        if states().any(|(state, _)| state == "running") {
            return None;
        }
        let mut conditions = self.status.conditions.iter();
        let unscheduled =
            conditions.find(|one| one.r#type == "PodScheduled" && one.status == "False");
        let reasons =
            states().map(|(_, state)| &state.reason).chain(unscheduled.map(|one| &one.message));
        Some(reasons.into_iter().find(|reason| !reason.is_empty()).unwrap_or(&self.status.phase))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Node {
    pub metadata: Metadata,
    status: NodeStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeStatus {
    conditions: Vec<Condition>,
}

impl Listed for Node {
    const PLURAL: &str = "nodes";
}

impl Node {
    pub fn is_down(&self) -> bool {
        self.status.conditions.iter().any(|one| one.r#type == "Ready" && one.status != "True")
    }

    /// Windows, Fargate and virtual nodes have no Linux kernel that an agent could look at.
    pub fn can_be_measured(&self) -> bool {
        let label = |name: &str| self.metadata.labels.get(name).map(String::as_str);
        label("kubernetes.io/os").is_none_or(|system| system == "linux")
            && label("eks.amazonaws.com/compute-type") != Some("fargate")
            && label("type") != Some("virtual-kubelet")
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Service {
    pub metadata: Metadata,
    spec: ServiceSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ServiceSpec {
    #[serde(rename = "clusterIPs")]
    cluster_ips: Vec<String>,
}

impl Listed for Service {
    const PLURAL: &str = "services";
}

impl Service {
    pub fn has_address(&self, address: IpAddr) -> bool {
        self.spec.cluster_ips.iter().any(|own| own.parse() == Ok(address))
    }
}

#[derive(Deserialize)]
pub struct EndpointSlice {
    endpoints: Option<Vec<Endpoint>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Endpoint {
    target_ref: Option<Reference>,
}

impl Listed for EndpointSlice {
    const GROUP: &str = "apis/discovery.k8s.io/v1";
    const PLURAL: &str = "endpointslices";
}

impl EndpointSlice {
    /// Those that aren't ready too, since a slow pod often isn't.
    pub fn pods(&self) -> impl Iterator<Item = &str> {
        let all = self.endpoints.iter().flatten().filter_map(|one| one.target_ref.as_ref());
        all.filter(|target| target.kind == "Pod").map(|target| &*target.name)
    }
}
