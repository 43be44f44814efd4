//! The few fields of a pod that name it. The rest, with its secrets, is never kept.

use std::{borrow::Cow, sync::Arc};

use k8s_openapi::NamespaceResourceScope;
use kube::api::ObjectMeta;
use serde::Deserialize;
use stallscope_collectors::platform::workload::{Container, Listing};
use stallscope_model::Pod;

/// On a static pod's mirror in the API, the hash that stands for a UID on the node.
const MIRROR: &str = "kubernetes.io/config.mirror";

#[derive(Clone, Debug, Deserialize)]
pub struct ApiPod {
    pub metadata: ObjectMeta,
    #[serde(default)]
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
    ephemeral_container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    name: String,
    #[serde(rename = "containerID")]
    id: String,
    #[serde(rename = "lastState")]
    last: LastState,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct LastState {
    terminated: Terminated,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Terminated {
    #[serde(rename = "containerID")]
    id: String,
}

impl kube::Resource for ApiPod {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        "Pod".into()
    }

    fn group((): &()) -> Cow<'_, str> {
        "".into()
    }

    fn version((): &()) -> Cow<'_, str> {
        "v1".into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        "pods".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

impl ApiPod {
    pub fn listing(&self) -> Option<Listing> {
        let ObjectMeta { name, namespace, uid, annotations, .. } = &self.metadata;
        let name = name.as_ref()?;
        // Whoever makes a pod chooses its annotations, so this must not pass for another's UID.
        let hash = annotations.as_ref().and_then(|all| all.get(MIRROR));
        let key = hash.filter(|hash| !hash.contains('-')).or(uid.as_ref())?;
        let (owner_kind, owner) = self.owner(name);
        let pod = Pod {
            namespace: namespace.clone()?,
            name: name.clone(),
            uid: uid.clone(),
            owner: owner.into(),
            owner_kind: Some(owner_kind.into()),
        };
        let Status { init_container_statuses, container_statuses, ephemeral_container_statuses } =
            &self.status;
        let all = [init_container_statuses, container_statuses, ephemeral_container_statuses];
        let containers = all.into_iter().flatten().flat_map(|status| {
            [&status.id, &status.last.terminated.id].into_iter().filter_map(|id| {
                let container = Container::InPod { uid: key.clone(), name: status.name.clone() };
                Some((id.split_once("://")?.1.into(), container))
            })
        });
        Some(Listing { containers: containers.collect(), pods: vec![(key.clone(), Arc::new(pod))] })
    }

    fn owner<'a>(&'a self, name: &'a str) -> (&'a str, &'a str) {
        let mut owners = self.metadata.owner_references.iter().flatten();
        let controller = owners.find(|owner| owner.controller == Some(true));
        let controller = controller.map(|owner| (&*owner.kind, &*owner.name));
        Pod::owner_of(name, controller, self.metadata.labels.as_ref())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn listing(owner: Option<(&str, &str)>, mut metadata: Value, status: Value) -> Listing {
        let owners = owner.map(|(kind, name)| {
            json!([
                {"apiVersion": "v1", "kind": "ConfigMap", "name": "bystander", "uid": "0"},
                {"apiVersion": "v1", "kind": kind, "name": name, "uid": "1", "controller": true},
            ])
        });
        metadata["ownerReferences"] = owners.into();
        (metadata["name"], metadata["namespace"]) = ("etcd-node-1".into(), "shop".into());
        metadata["uid"] = "a-b".into();
        let pod = json!({"metadata": metadata, "spec": {"containers": []}, "status": status});
        serde_json::from_value::<ApiPod>(pod).unwrap().listing().unwrap()
    }

    #[test]
    fn the_owner_is_what_a_person_deployed() {
        let hashed = json!({"labels": {"pod-template-hash": "5dd5756b68"}});
        let rolled = json!({"labels": {"rollouts-pod-template-hash": "5dd5756b68"}});
        for (owner, metadata, expected) in [
            (Some(("ReplicaSet", "web-5dd5756b68")), hashed, "Deployment web"),
            (Some(("ReplicaSet", "web-5dd5756b68")), rolled, "Rollout web"),
            (Some(("ReplicaSet", "web-v2")), json!({}), "ReplicaSet web-v2"),
            (Some(("Job", "backup-29970720")), json!({}), "CronJob backup"),
            (Some(("Job", "migrate-7")), json!({}), "Job migrate-7"),
            (Some(("StatefulSet", "db")), json!({}), "StatefulSet db"),
            (Some(("Node", "node-1")), json!({}), "StaticPod etcd"),
            (None, json!({}), "Pod etcd-node-1"),
        ] {
            let (_, pod) = &listing(owner, metadata, json!({})).pods[0];
            assert_eq!(format!("{} {}", pod.owner_kind.as_ref().unwrap(), pod.owner), expected);
        }
    }

    #[test]
    fn a_static_pod_is_listed_under_its_hash_and_no_pod_under_another_s_uid() {
        for (annotation, key) in [("9d2f", "9d2f"), ("c-d", "a-b")] {
            let (listed, pod) =
                &listing(None, json!({"annotations": {MIRROR: annotation}}), json!({})).pods[0];
            assert_eq!((&**listed, pod.uid.as_deref()), (key, Some("a-b")));
        }
    }

    #[test]
    fn containers_of_every_kind_are_listed_with_their_last_life() {
        let status = json!({
            "initContainerStatuses": [{"name": "init", "containerID": "cri-o://1", "lastState": {}}],
            "containerStatuses": [
                {"name": "waiting"},
                {"name": "app", "containerID": "containerd://3", "lastState": {"terminated": {"containerID": "containerd://2"}}},
            ],
            "ephemeralContainerStatuses": [{"name": "debug", "containerID": "docker://4"}],
        });
        let expected =
            [("1", "init"), ("3", "app"), ("2", "app"), ("4", "debug")].map(|(id, name)| {
                (id.into(), Container::InPod { uid: "a-b".into(), name: name.into() })
            });
        assert_eq!(listing(None, json!({}), status).containers, expected);
    }
}
