//! Finds the agents' pods.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::bail;
use stallscope_analysis::text::list;

use crate::{
    api::{Api, Forbidden, objects::Pod},
    options::Options,
};

/// Where the manual installs them.
const USUAL_NAMESPACE: &str = "stallscope";

pub struct Agents(BTreeMap<Arc<str>, Pod>);

impl Agents {
    pub async fn find(api: &Api, options: &Options) -> anyhow::Result<Self> {
        let selector = &options.agent_selector;
        let filter = [("labelSelector", &**selector)];
        let mut pods: Vec<Pod> = match api.list(options.agent_namespace.as_deref(), &filter).await {
            Err(error) if error.is::<Forbidden>() && options.agent_namespace.is_none() => {
                api.list(Some(USUAL_NAMESPACE), &filter).await.map_err(|_| error)?
            }
            listed => listed?,
        };
        // Anyone can give a pod those labels, and could then name any culprit. Few may use hostPID.
        pods.retain(|pod| pod.spec.host_pid);
        let namespaces: BTreeSet<_> = pods.iter().map(|pod| &pod.metadata.namespace).collect();
        match Vec::from_iter(namespaces)[..] {
            [] => bail!(
                "the cluster has no agent: no pod with hostPID has the labels {selector}\n  Install the Helm chart, or check --context, --agent-namespace and --agent-selector."
            ),
            [_] => {}
            ref several => bail!(
                "there are agents in the namespaces {}\n  Choose one with --agent-namespace.",
                list(several, 5)
            ),
        }
        // During a rollout a node can have two, and the last one wins.
        pods.sort_by_key(|pod| {
            (pod.why_not_running().is_none(), pod.metadata.deletion_timestamp.is_none())
        });
        Ok(Self(pods.into_iter().filter_map(|pod| Some((pod.node()?, pod))).collect()))
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Arc<str>> {
        self.0.keys()
    }

    /// The error is the same for all nodes that have the same trouble.
    pub fn on(&self, node: &str) -> anyhow::Result<&Pod> {
        let Some(pod) = self.0.get(node) else {
            bail!("there is no agent; check the chart's tolerations, nodeSelector and affinity");
        };
        match pod.why_not_running() {
            Some(reason) => bail!(
                "the agent isn't running ({reason}); see `kubectl -n {} describe pods`",
                pod.metadata.namespace
            ),
            None => Ok(pod),
        }
    }
}
