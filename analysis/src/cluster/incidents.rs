//! Puts the diagnoses that agents made by themselves on one timeline.

use std::{collections::BTreeSet, net::SocketAddr, sync::Arc};

use rustc_hash::FxHashMap;
use stallscope_model::{Backends, Cluster, Diagnosed, Level, Period, Span, Stretch};

/// A period for [`crate::incidents::list`]. Who waited for a peer on another node gets that peer's
/// root cause, if it had just one at the time.
pub fn merge_diagnosed(cluster: &Cluster, addresses: &FxHashMap<SocketAddr, Backends>) -> Period {
    let mut all = Vec::new();
    for part in &cluster.parts {
        all.extend(part.period.diagnosed.iter().map(|one| Diagnosed {
            node: Some(Arc::clone(&part.node)),
            root_cause: match one.is_cause_shared {
                true => Arc::clone(&one.root_cause),
                false => format!("{} {}", part.node, one.root_cause).into(),
            },
            ..one.clone()
        }));
    }
    let behind = |backends: &Backends| -> Vec<_> {
        let is_cause = |one: &Diagnosed| one.explains_answers && backends.contains(&one.workload);
        (0..all.len()).filter(|&at| is_cause(&all[at])).collect()
    };
    let complete = addresses.iter().filter(|(_, backends)| backends.is_complete);
    let causes: FxHashMap<_, _> =
        complete.map(|(address, one)| (address, (one, behind(one)))).collect();
    for _ in 0..Period::MAX_HOPS {
        for victim in 0..all.len() {
            let Diagnosed { span, waits_at, node, .. } = &all[victim];
            let found = waits_at.and_then(|address| causes.get(&address));
            let Some((backends, peers)) = found.filter(|(one, _)| one.since < span.end) else {
                continue;
            };
            let peers = peers.iter().map(|&at| &all[at]);
            let coincides = |peer: &&Diagnosed| {
                peer.node != *node && peer.span.overlap(*span) >= span.length() / 2
            };
            let (pods, roots): (BTreeSet<_>, BTreeSet<_>) = peers
                .filter(coincides)
                .map(|peer| (peer.workload.at(Level::Pod).clone(), Arc::clone(&peer.root_cause)))
                .unzip();
            // Among many pods, one always has some trouble.
            if let (Some(root), 1, true) =
                (roots.first(), roots.len(), 2 * pods.len() >= backends.pods)
            {
                all[victim].root_cause = Arc::clone(root);
                all[victim].is_first = false;
            }
        }
    }
    // Nodes answer one after another, and what held when the first did still goes on.
    let ends = cluster.parts.iter().filter_map(|part| Some(part.period.stretch.as_ref()?.span.end));
    let stretch = cluster.span().zip(ends.min()).map(|(span, end)| Stretch {
        span: Span { end, ..span },
        unmeasured: Vec::new(),
        problems: Vec::new(),
    });
    Period { diagnosed: all, stretch, ..Period::default() }
}
