//! When diagnoses held, as the agent judged at the time.

use std::{cmp::Reverse, net::SocketAddr, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{Identity, Span};

/// In one period. Past that, the shortest are dropped.
const MOST: usize = 10_000;

/// A workload's leading diagnosis, for as long as it held.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Diagnosed {
    pub workload: Identity,
    pub kind: Arc<str>,
    pub culprit: Option<Identity>,
    /// The same for all that have one root cause. It isn't for showing.
    pub root_cause: Arc<str>,
    /// Whether the verdict on that cause opened with this workload.
    pub is_first: bool,
    pub summary: Arc<str>,
    pub span: Span,
    /// Whether its root cause is the same thing from every node, as a peer is and a disk isn't.
    #[serde(default)]
    pub is_cause_shared: bool,
    /// The address at which its chain leaves the node.
    #[serde(default)]
    pub waits_at: Option<SocketAddr>,
    /// Whether it is enough to be why the workload answers slowly.
    #[serde(default)]
    pub explains_answers: bool,
    /// Only where several nodes' are together.
    #[serde(skip)]
    pub node: Option<Arc<str>>,
}

impl Diagnosed {
    /// A shorter pause doesn't end it, so that an agent's restart doesn't either.
    pub const LONGEST_PAUSE: Duration = Duration::from_secs(40);

    fn goes_on_as(&self, later: &Self) -> bool {
        later.span.start.since(self.span.end) <= Self::LONGEST_PAUSE
            && (&self.workload, &self.kind, &self.root_cause)
                == (&later.workload, &later.kind, &later.root_cause)
    }

    pub(crate) fn add_all(all: &mut Vec<Self>, later: &[Self]) {
        for next in later {
            match all.iter_mut().rfind(|earlier| earlier.goes_on_as(next)) {
                Some(earlier) => {
                    earlier.span.end = earlier.span.end.max(next.span.end);
                    earlier.is_first |= next.is_first;
                    earlier.explains_answers |= next.explains_answers;
                }
                None => all.push(next.clone()),
            }
        }
        if all.len() > MOST + MOST / 4 {
            all.sort_by_key(|one| Reverse(one.span.length()));
            all.truncate(MOST);
        }
    }
}
