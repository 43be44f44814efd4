//! Follows a culprit that has a diagnosis of its own.

use stallscope_model::Period;

use super::types::Diagnosis;

/// Adds the chain, and the summary and remedy that follow from it. `victims` led to this hop.
pub fn follow<'a>(
    own: &Diagnosis,
    leading: &dyn Fn(&Diagnosis) -> Option<&'a Diagnosis>,
    victims: &[&Diagnosis],
) -> Diagnosis {
    let mut hop = own.clone();
    let path = [victims, &[own]].concat();
    if let Some(culprit) = &own.culprit {
        // Every node has a cgroup of the same path for its kubelet.
        let is_culprit = |victim: &&Diagnosis| {
            victim.workload == *culprit && (culprit.pod().is_some() || victim.node == own.node)
        };
        hop.cycle = path.iter().any(is_culprit);
        let next = leading(own);
        let next = next.filter(|_| !hop.cycle && path.len() < Period::MAX_HOPS);
        hop.next = next.map(|next| follow(next, leading, &path).into());
    }
    let root = hop.root();
    let subject = if root.workload == own.workload { "it" } else { &root.workload };
    let is_in_cycle =
        hop.chain().any(|last| last.cycle && last.culprit.as_ref() == Some(&own.workload));
    let cycle = if is_in_cycle {
        "; they hold each other up, in a cycle"
    } else if root.cycle && root.kind.is_of_calls() {
        "; those hold each other up, in a cycle"
    } else {
        ""
    };
    let summary = format!(
        "{} {} slow because {subject} {}{cycle}.",
        own.workload,
        own.when.tense("is", "was"),
        root.words.cause,
    );
    let remedy = match &root.culprit {
        Some(first) if root.cycle && root.kind.is_of_calls() => format!(
            "Break the cycle: don't have {} call {first} while {first} waits for an answer, or give that call a timeout.",
            root.workload
        ),
        _ => root.remedy.clone(),
    };
    Diagnosis { summary, remedy, ..hop }
}
