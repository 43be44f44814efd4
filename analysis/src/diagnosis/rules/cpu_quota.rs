//! A CPU limit, or the kernel's limit on real-time threads.

use serde_json::json;
use stallscope_model::ThreadState::{Running, Runqueue, Throttled};

use crate::{
    diagnosis::{
        case::Case,
        settings,
        types::{Confidence, Diagnosis, Kind, Words},
    },
    ratio, text,
};

/// Threads that are held up on average.
const FLOOR: f64 = 0.04;
/// Of its time with work to do.
const SHARE: f64 = 0.15;

pub fn rule(case: &Case) -> Option<Diagnosis> {
    let Case { name, usage, whole, .. } = *case;
    let held_up = usage.held_up[Throttled];
    let is_felt = ratio(held_up, usage.seconds.active()) >= SHARE || case.slows_answers(held_up);
    if !case.reaches(held_up, FLOOR) || !is_felt {
        return None;
    }
    let own_cgroup = whole.controls.cgroup_of(name);
    let quota = [case.figures, whole]
        .into_iter()
        .find_map(|period| period.controls.quotas.get(own_cgroup?));
    let used = case.threads(usage.running());
    let wanted =
        case.threads(usage.seconds[Running] + usage.seconds[Runqueue] + usage.seconds[Throttled]);
    let is = case.when().tense("is", "was");
    let mut figures = format!("{name} {is} held back for {}", case.share_in_words(Throttled));
    let (cause, remedy) = match quota {
        Some(quota) => {
            let limit = settings::limit(name, &quota.cgroup, &whole.controls);
            let is_shared = own_cgroup != Some(&quota.cgroup);
            let cause = match is_shared {
                true => format!("{is} at the limit of {:.2} CPUs on {}", quota.cpus, place(case, &quota.cgroup)),
                false => format!("{is} at its limit of {:.2} CPUs", quota.cpus),
            };
            figures += &format!(". It used {used:.2} CPUs, and {wanted:.1} of its threads wanted one");
            let others = if is_shared && used < quota.cpus / 2.0 {
                ", or limit the others that use it up".into()
            } else if wanted > 2.0 * quota.cpus.max(1.0) {
                format!(", or lower {} to fit it", settings::parallelism(name, whole))
            } else {
                String::new()
            };
            (cause, format!("Raise {limit}{others}."))
        }
        None => (
            format!("{is} throttled, though no CPU limit was found on its cgroup"),
            "If its threads are real-time, have them sleep more or raise kernel.sched_rt_runtime_us; if they have deadlines, raise their runtime.".into(),
        ),
    };
    Some(Diagnosis {
        confidence: if quota.is_some() { Confidence::Measured } else { Confidence::Likely },
        resource: quota.map(|quota| quota.cgroup.clone()),
        evidence: json!({
            "share": case.share(Throttled),
            "usual_share": case.usual_share(Throttled),
            "cpus_used": used,
            "runnable_threads": wanted,
            "limit_cpus": quota.map(|quota| quota.cpus),
            "period_seconds": quota.map(|quota| quota.period_seconds),
        }),
        // Each new period of the limit releases all its threads at once.
        shadows: &[Kind::CpuOwnThreads],
        ..case.diagnosis(Kind::CpuQuota, held_up, Words { cause, figures }, remedy)
    })
}

fn place<'a>(case: &Case, cgroup: &'a str) -> &'a str {
    text::place(cgroup, case.name).unwrap_or(cgroup)
}
