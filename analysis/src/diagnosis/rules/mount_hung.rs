//! A remote or FUSE mount that doesn't answer, or a frozen file system.

use std::time::Duration;

use serde_json::json;
use stallscope_model::{Identity, OpenWait, Span, ThreadState};

use crate::{
    diagnosis::{
        case::Case,
        types::{Confidence, Diagnosis, Kind, Words},
    },
    text::{count, seconds},
};

/// A slow mount, and the freeze for a snapshot, are done sooner.
const HUNG_AFTER: Duration = Duration::from_secs(3);
/// A daemon that is at work gets this long, as for an upload when a file is closed.
const BUSY_HUNG_AFTER: Duration = Duration::from_secs(30);
const BUSY_CPUS: f64 = 0.01;
/// The starts of their types' names.
const REMOTE: [&str; 9] = ["fuse", "virtiofs", "nfs", "cifs", "smb", "ceph", "9p", "afs", "lustre"];
/// The starts of the names of functions that wait for their answers.
const REQUESTS: [&str; 6] = ["request_wait_answer", "fuse_", "nfs", "rpc_", "cifs_", "p9_"];

struct Hang<'a> {
    wait: &'a OpenWait,
    ongoing: bool,
    is_frozen: bool,
    confidence: Confidence,
}

impl<'a> Hang<'a> {
    fn of(wait: &'a OpenWait, ongoing: bool) -> Option<Self> {
        let frames = wait.stack.as_ref().and_then(|stack| stack.frames());
        let calls = |start: &str| {
            frames
                .iter()
                .flat_map(|stack| &stack.frames)
                .any(|frame| frame.function.starts_with(start))
        };
        // Cgroups use the same kind of lock, and so does whoever is still freezing.
        let is_frozen = calls("percpu_rwsem_wait")
            && (wait.mount().is_some() || calls("mnt_want_write") || calls("do_page_mkwrite"))
            && !["cgroup", "__cgroup", "percpu_down_write"].into_iter().any(calls);
        let is_remote = wait
            .mount()
            .is_some_and(|mount| REMOTE.iter().any(|start| mount.file_system.starts_with(start)));
        let confidence = match wait.state {
            _ if is_frozen => Confidence::Measured,
            _ if !is_remote => return None,
            ThreadState::Io => Confidence::Measured,
            // After a page fault, the mount is a good guess.
            ThreadState::Memory => Confidence::Likely,
            ThreadState::Kernel if REQUESTS.into_iter().any(calls) => Confidence::Likely,
            // It waits for a lock, whose holder may well be getting answers.
            ThreadState::Kernel => Confidence::Possible,
            _ => return None,
        };
        Some(Self { wait, ongoing, is_frozen, confidence })
    }
}

pub fn rule(case: &Case) -> Option<Diagnosis> {
    let Case { name, whole, .. } = *case;
    let open = whole.open_waits.iter().map(|wait| (wait, true));
    let waits = open.chain(whole.freed.iter().map(|wait| (wait, false)));
    let own = waits.filter(|(wait, _)| wait.thread.workload == *name);
    let mut hangs: Vec<_> = own.filter_map(|(wait, ongoing)| Hang::of(wait, ongoing)).collect();
    // A signal starts a wait anew, but a daemon that never runs answers nothing.
    let is_dead =
        |daemon: &Identity| whole.length() >= HUNG_AFTER && whole.cpus_used(daemon) == Some(0.0);
    let long = hangs.iter().filter(|hang| {
        hang.wait.age >= HUNG_AFTER || hang.wait.daemon(whole.workloads.keys()).is_some_and(is_dead)
    });
    let oldest = long
        .max_by_key(|hang| (hang.confidence != Confidence::Possible, hang.ongoing, hang.wait.age));
    let Hang { wait, ongoing, is_frozen, confidence } = *oldest?;
    hangs.retain(|hang| hang.wait.mount() == wait.mount() && hang.ongoing == ongoing);

    let daemon = wait.daemon(whole.workloads.keys());
    let daemon = daemon.filter(|daemon| !is_frozen && *daemon != name && &***daemon != "/");
    let is_at_work = daemon.is_some_and(|daemon| {
        let usage = &whole.workloads[daemon];
        case.threads(usage.running()) >= BUSY_CPUS && usage.held_up.total() < usage.running()
    });
    let may_answer = is_at_work && !wait.predates_agent && wait.age < BUSY_HUNG_AFTER;
    let confidence = if may_answer { Confidence::Possible } else { confidence };
    let stalled: f64 =
        hangs.iter().map(|hang| hang.wait.age.min(whole.length()).as_secs_f64()).sum();
    // With more than these waits account for, it began before they did.
    let is_start_known = !wait.predates_agent && case.usage.held_up[wait.state] < 1.25 * stalled;
    let when = case.during(Span { start: wait.start(), end: wait.seen }, is_start_known, ongoing);
    let mount = wait.mount();
    let path = mount.map_or("a file system", |mount| &mount.path);
    let verb = when.tense("waits", "waited");
    let cause = match (is_frozen, daemon) {
        (true, _) => format!("{verb} for {path}, which {} frozen", when.tense("is", "was")),
        (_, Some(daemon)) => format!(
            "{verb} for {path}, whose FUSE daemon in {daemon} {} answer",
            when.tense("doesn't", "didn't")
        ),
        (_, None) => {
            format!("{verb} for the mount {path}, which {} answer", when.tense("doesn't", "didn't"))
        }
    };
    let figures = format!(
        "{name} {} {} stuck there{}, for up to {}",
        when.tense("has", "had"),
        count(hangs.len(), "thread"),
        mount.map_or(String::new(), |mount| format!(
            " ({}, from {})",
            mount.file_system, mount.source
        )),
        seconds(wait.age.as_secs_f64()),
    );
    let remedy = match mount {
        _ if is_frozen => format!(
            "Look for a snapshot or backup that never finished, and thaw {path} with fsfreeze --unfreeze."
        ),
        Some(mount) if !mount.file_system.starts_with("fuse") => {
            format!("Check the server of {}, and the network to it.", mount.source)
        }
        _ => fuse_remedy(case, path, daemon),
    };
    Some(Diagnosis {
        confidence,
        culprit: daemon.cloned(),
        resource: mount.map(|mount| mount.path.clone()),
        evidence: json!({
            "stuck_threads": hangs.len(),
            "oldest_seconds": wait.age.as_secs_f64(),
            "file_system": mount.map(|mount| &mount.file_system),
            "source": mount.map(|mount| &mount.source),
            "frozen": is_frozen,
        }),
        when,
        ..case.diagnosis(Kind::MountHung, stalled, Words { cause, figures }, remedy)
    })
}

fn fuse_remedy(case: &Case, path: &str, daemon: Option<&Identity>) -> String {
    let seconds =
        daemon.and_then(|daemon| case.whole.workloads.get(daemon)).map(|usage| usage.seconds);
    let is_stopped =
        seconds.is_some_and(|seconds| seconds[ThreadState::Other] > seconds.total() / 2.0);
    match daemon {
        Some(daemon) if is_stopped => {
            format!("Resume or restart the daemon in {daemon}, which looks stopped or frozen.")
        }
        Some(daemon) => format!("Check the daemon in {daemon} and its backend, or restart it."),
        None => format!("Check or restart the FUSE daemon of {path}."),
    }
}
