//! A pod, as the API server or the node's files describe it.

use std::{collections::BTreeMap, fmt, str::FromStr};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    /// As the API knows it. The node's files don't have that of a static pod.
    pub uid: Option<String>,
    /// The name of its Deployment, say; or its own, if nothing made it.
    pub owner: String,
    /// `None` if the owner is only a guess.
    pub owner_kind: Option<String>,
}

/// Kubernetes makes the ends of names from these, so that they spell no words.
const GENERATED: &str = "bcdfghjklmnpqrstvwxz2456789";
const LONGEST_NAME: usize = 63;

impl Pod {
    /// A pod of which only the name is known. Its owner is that, less what controllers add.
    pub fn guessed(namespace: &str, name: &str, uid: &str) -> Self {
        let is_static = !uid.contains('-');
        let generated = |name, lengths| without_end(name, lengths, |c| GENERATED.contains(c));
        let ordinal = |name| without_end(name, 1..=4, |c| c.is_ascii_digit());
        let owner = match generated(name, 5..=5) {
            _ if is_static => name,
            Some(set) => {
                let job = ordinal(set).and_then(Self::cron_job_of).or(Self::cron_job_of(set));
                job.or(generated(set, 6..=10)).unwrap_or(set)
            }
            // A name that was cut to fit loses the dash before its last five.
            None if name.len() == LONGEST_NAME => generated(name, 6..=15).unwrap_or(name),
            None => ordinal(name).unwrap_or(name),
        };
        Self {
            namespace: namespace.into(),
            name: name.into(),
            uid: (!is_static).then(|| uid.into()),
            owner: owner.into(),
            owner_kind: None,
        }
    }

    /// The kind and name of what a person deployed, from a pod's name, its controller's kind and name,
    /// and its labels. An owner's owner is told from the names that controllers give, since reading it
    /// would take a watch of the whole cluster's ReplicaSets and Jobs on every node.
    pub fn owner_of<'a>(
        name: &'a str,
        controller: Option<(&'a str, &'a str)>,
        labels: Option<&BTreeMap<String, String>>,
    ) -> (&'a str, &'a str) {
        let Some((kind, controller)) = controller else { return ("Pod", name) };
        let without = |name: &'a str, end: &str| name.strip_suffix(end)?.strip_suffix('-');
        let by_hash = |kind, label| Some((kind, without(controller, labels?.get(label)?)?));
        match kind {
            "ReplicaSet" => by_hash("Deployment", "pod-template-hash")
                .or_else(|| by_hash("Rollout", "rollouts-pod-template-hash")),
            "Job" => Self::cron_job_of(controller).map(|name| ("CronJob", name)),
            "Node" => Some(("StaticPod", without(name, controller).unwrap_or(name))),
            _ => None,
        }
        .unwrap_or((kind, controller))
    }

    /// A CronJob names each Job for itself and the minute since 1970: eight digits until 2160.
    fn cron_job_of(job: &str) -> Option<&str> {
        without_end(job, 8..=8, |c| c.is_ascii_digit()).filter(|name| {
            // Not a date, such as 20260131.
            job[name.len() + 1..] >= *"26000000"
        })
    }
}

fn without_end(
    name: &str,
    lengths: std::ops::RangeInclusive<usize>,
    allows: impl Fn(char) -> bool,
) -> Option<&str> {
    let (start, end) = name.rsplit_once('-')?;
    (!start.is_empty() && lengths.contains(&end.len()) && end.chars().all(allows)).then_some(start)
}

/// `NAMESPACE/NAME` or `NAME`, as users write that of a pod or of its owner.
#[derive(Clone, Debug)]
pub struct PodName {
    pub namespace: Option<String>,
    pub name: String,
}

impl PodName {
    pub fn is(&self, namespace: &str, name: &str) -> bool {
        self.name == name && self.namespace.as_ref().is_none_or(|own| own == namespace)
    }
}

impl FromStr for PodName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().split('/').collect::<Vec<_>>()[..] {
            [name] if !name.is_empty() => Ok(Self { namespace: None, name: name.into() }),
            [namespace, name] if !namespace.is_empty() && !name.is_empty() => {
                Ok(Self { namespace: Some(namespace.into()), name: name.into() })
            }
            _ => Err(format!("{text:?} is not NAME or NAMESPACE/NAME, such as default/web-0")),
        }
    }
}

impl fmt::Display for PodName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{namespace}/{}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_owner_is_guessed_from_what_controllers_add_to_its_name() {
        for (pod, owner) in [
            ("coredns-5dd5756b68-x7k2p", "coredns"),
            (
                "monitoring-kube-prometheus-stack-state-metrics-v2-5dd5756bx7k2p",
                "monitoring-kube-prometheus-stack-state-metrics-v2",
            ),
            ("kube-proxy-9zq4m", "kube-proxy"),
            ("postgres-15-0", "postgres-15"),
            ("backup-29970720-b8n6w", "backup"),
            ("backup-29970720-3-b8n6w", "backup"),
            ("import-20260131-b8n6w", "import-20260131"),
            ("redis-cache", "redis-cache"),
            ("-b8n6w", "-b8n6w"),
        ] {
            assert_eq!(Pod::guessed("shop", pod, "0-0").owner, owner);
        }
        assert_eq!(Pod::guessed("kube-system", "etcd-node-1", "9d2f").owner, "etcd-node-1");
    }
}
