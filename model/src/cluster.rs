//! What the agents of several nodes measured in one stretch of time.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Identity, Level, Moment, Period, Selector, Span};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Cluster {
    pub parts: Vec<Part>,
    /// What is missing, such as a node that didn't answer.
    pub problems: Vec<String>,
}

/// One answer of one node, in wall time. Nodes' periods don't add up, since each has its own CPUs
/// and disks.
#[derive(Debug, Serialize, Deserialize)]
pub struct Part {
    pub node: Arc<str>,
    pub period: Period,
    /// Nobody asked about its workloads. It is there so that chains can be followed.
    pub is_context: bool,
}

impl Part {
    pub fn is_listed(&self) -> bool {
        !self.is_context && self.period.listed().next().is_some()
    }
}

impl Cluster {
    /// The parts that have workloads which were asked about.
    pub fn listed(&self) -> impl Iterator<Item = &Part> {
        self.parts.iter().filter(|part| part.is_listed())
    }

    /// Lists only what a user asked about. The other nodes' parts stay, as context.
    pub fn select(&mut self, selector: &Selector) {
        for part in &mut self.parts {
            part.is_context = !part.period.workloads.keys().any(|name| selector.contains(name));
            if !part.is_context {
                part.period.select(selector);
            }
        }
    }

    /// The time that the answers are about.
    pub fn span(&self) -> Option<Span> {
        let stretches = self.parts.iter().map(|part| Some(part.period.stretch.as_ref()?.span));
        stretches.fold(None, Span::union)
    }
}

/// The pods that can have answered at an address.
#[derive(Clone, Debug)]
pub struct Backends {
    /// Pods, or owners that stand for all their pods.
    pub names: Vec<Identity>,
    pub level: Level,
    /// Pods of those owners that aren't behind the address, such as a database's read replicas.
    pub excluded: Vec<Identity>,
    /// How many pods are behind it now.
    pub pods: usize,
    /// A Service's address doesn't tell which of its pods got a request.
    pub is_service: bool,
    /// The address may have been another's before then.
    pub since: Moment,
    /// When the oldest of its present pods got it. Before then, a name needs evidence.
    pub stable_since: Moment,
    /// Whether the nodes of its present pods were all heard.
    pub is_complete: bool,
}

impl Backends {
    pub fn contains(&self, workload: &Identity) -> bool {
        workload.pod().is_some()
            && self.names.contains(workload.at(self.level))
            && !self.excluded.contains(workload.at(Level::Pod))
    }
}
