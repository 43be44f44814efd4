//! A made-up minute on a node, as collectors would write it. Its times are exact in binary, so no
//! output depends on the order in which they are added.

use std::{
    sync::{Arc, OnceLock},
    time::{Duration, SystemTime},
};

use stallscope_collectors::{
    offcpu::metrics::{BLAME, RUNQUEUE_WAIT, STALL, SWITCHES},
    platform::{
        Attribute, Batch, BlameEntry, Event, ThreadFigures, WaitDetails, WorkloadTimes,
        workload::{
            Container, Directory, Listing, LiveCulprit, LiveThread, Namespaces, Scope, Source,
            Workload,
        },
    },
};
use stallscope_model::{
    Blame, CgroupPath, Clocks, Controls, Culprit, Exemplar, FoundMount, Frame, Frames, Histogram,
    Moment, Mount, NodeCpu, OpenWait, Pod, Quota, Sample, Span, Stack, Thread,
    ThreadState::{self, *},
};

use crate::{
    config,
    history::History,
    metrics::{self, Snapshot},
    store::Store,
    traces::{Correlator, Trace},
};

const POD: &str = "0f4c8a1e-7b3d-4e55-9a10-2c6d8e9f1b23";
const HOG_POD: &str = "11111111-7b3d-4e55-9a10-2c6d8e9f1b23";

pub fn at(seconds: f64) -> Moment {
    Moment::default() + Duration::from_secs_f64(seconds)
}

pub fn clocks() -> Clocks {
    Clocks {
        monotonic: at(160.0),
        wall: SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000),
    }
}

struct Node {
    /// Waits for a CPU, mostly behind `hog`.
    api: Arc<Workload>,
    hog: Arc<Workload>,
    /// Is held back by its parent's quota, for a quarter of the time.
    limited: Arc<Workload>,
    /// Has threads stuck on a mount.
    stuck: Arc<Workload>,
    /// Is healthy, and has a name that needs escaping.
    quiet: Arc<Workload>,
    /// Is outside the scope.
    outsider: Arc<Workload>,
}

fn node() -> Node {
    let directory = Directory::new(Namespaces::default());
    let mut listing = Listing::default();
    let mut paths = Vec::new();
    for (uid, id, class, namespace, owner) in
        [(POD, "a", "burstable", "shop", "api"), (HOG_POD, "b", "besteffort", "batch", "miner")]
    {
        let pod = Pod {
            namespace: namespace.into(),
            name: format!("{owner}-0"),
            uid: Some(uid.into()),
            owner: owner.into(),
            owner_kind: Some("StatefulSet".into()),
        };
        listing.pods.push((uid.into(), Arc::new(pod)));
        listing
            .containers
            .push((id.repeat(64), Container::InPod { uid: uid.into(), name: "app".into() }));
        paths.push(format!("/kubepods/{class}/pod{uid}/{}", id.repeat(64)));
    }
    directory.publish(Source::Api, listing);
    let root = Workload::root(directory);
    let workload = |path: &str| Workload::new(path, Some(Arc::clone(&root)), None);
    Node {
        api: workload(&paths[0]),
        hog: workload(&paths[1]),
        limited: workload("/limited/worker"),
        stuck: workload("/system.slice/backup.service"),
        quiet: workload("/quiet \"<b>\"\u{1b}[31m"),
        outsider: workload("/outside"),
    }
}

fn controls(node: &Node) -> Controls {
    let mut controls = Controls::default();
    let cgroups = [&node.api, &node.hog, &node.outsider]
        .map(|workload| CgroupPath::ancestors(&workload.path));
    controls.weights.extend(cgroups.into_iter().flatten().map(|cgroup| (cgroup.into(), None)));
    for (cgroup, weight) in [
        ("/kubepods", 79),
        ("/kubepods/burstable", 20),
        ("/kubepods/besteffort", 400),
        ("/outside", 100),
    ] {
        controls.weights.insert(cgroup.into(), Some(weight));
    }
    let quota = Quota { cpus: 0.25, period_seconds: 0.1, cgroup: "/limited".into() };
    controls.quotas.insert(Arc::clone(&node.limited.path), quota);
    controls
}

fn thread(workload: &Arc<Workload>, name: &str, tid: u32) -> LiveThread {
    Thread { tid, pid: tid / 10 * 10, name: name.into(), workload: Arc::clone(workload) }
}

fn stack(kernel: &[&str], user: &[&str]) -> Arc<Stack> {
    let frame = |is_kernel| move |&name: &&str| Frame { function: name.into(), is_kernel };
    let frames = kernel.iter().map(frame(true)).chain(user.iter().map(frame(false))).collect();
    let stack = Arc::<Stack>::default();
    stack.name(Frames { frames, is_incomplete: user.len() == 1 });
    stack
}

/// Each state has its seconds, and those of them that held the workload up.
fn times(
    batch: &mut Batch,
    workload: &Arc<Workload>,
    threads: u32,
    states: &[(ThreadState, f64, f64)],
) {
    figures(batch).workloads.push(WorkloadTimes {
        workload: Arc::clone(workload),
        is_context: false,
        threads,
        sleeps: 0,
        seconds: states.iter().map(|&(state, seconds, _)| (state, seconds)).collect(),
        held_up: states.iter().map(|&(state, _, held_up)| (state, held_up)).collect(),
    });
}

fn figures(batch: &mut Batch) -> &mut ThreadFigures {
    batch.threads.get_or_insert_default()
}

fn blame(
    batch: &mut Batch,
    victim: &Arc<Workload>,
    culprit: LiveCulprit,
    seconds: f64,
    held_up: f64,
) {
    let blame = Blame { state: Runqueue, culprit, resource: None, seconds, held_up };
    batch.blame.push(BlameEntry { victim: Arc::clone(victim), blame, metric: Some(&BLAME) });
}

fn stuck(batch: &mut Batch, thread: LiveThread, state: ThreadState, since: f64) {
    let seen = batch.end;
    let mount = Mount {
        path: "/mnt/archive".into(),
        file_system: "nfs4".into(),
        source: "filer:/archive".into(),
    };
    figures(batch).open_waits.push(OpenWait {
        thread,
        state,
        seen,
        age: seen.since(at(since)),
        predates_agent: since < 100.0,
        stack: Some(stack(
            &[if state == Io { "rpc_wait_bit_killable" } else { "locks_lock_inode_wait" }],
            &[],
        )),
        mount: (state == Io)
            .then(|| Arc::new(OnceLock::from(FoundMount { mount, daemon_cgroup: None }))),
    });
}

/// The nth of four, of 15 s each.
fn threads_batch(node: &Node, n: u32) -> Batch {
    let start = 100.0 + 15.0 * f64::from(n);
    let mut batch = Batch::new(at(start), at(start + 15.0));
    let Node { api, hog, limited, quiet, outsider, .. } = node;
    let workload = |culprit| Culprit::Workload(Arc::clone(culprit));

    times(
        &mut batch,
        api,
        4,
        &[(Running, 3.0, 0.0), (Runqueue, 9.0, 8.0), (Futex, 18.0, 0.0), (Poll, 30.0, 0.0)],
    );
    blame(&mut batch, api, workload(hog), 5.0, 5.0);
    blame(&mut batch, api, workload(outsider), 2.0, 2.0);
    blame(&mut batch, api, workload(api), 1.25, 1.0);
    blame(&mut batch, api, Culprit::Kernel, 0.5, 0.0);
    blame(&mut batch, api, Culprit::Idle, 0.25, 0.0);
    times(&mut batch, hog, 2, &[(Running, 20.0, 0.0), (Runqueue, 10.0, 6.0)]);
    blame(&mut batch, hog, workload(hog), 9.0, 6.0);
    blame(&mut batch, hog, Culprit::Other, 1.0, 0.0);
    if n == 1 {
        times(
            &mut batch,
            limited,
            1,
            &[(Running, 3.75, 0.0), (Throttled, 2.0, 2.0), (Sleep, 9.25, 0.0)],
        );
    } else {
        times(&mut batch, limited, 1, &[(Running, 3.0, 0.0), (Sleep, 12.0, 0.0)]);
    }
    times(
        &mut batch,
        &node.stuck,
        3,
        &[(Running, 0.5, 0.0), (Io, 29.5, 29.5), (FileLock, 15.0, 0.0)],
    );
    times(
        &mut batch,
        quiet,
        1,
        &[(Running, 1.0, 0.0), (Runqueue, 0.125, 0.0), (Socket, 13.875, 0.0)],
    );
    blame(&mut batch, quiet, workload(api), 0.125, 0.0);

    stuck(&mut batch, thread(&node.stuck, "rsync", 41), Io, 90.0);
    stuck(&mut batch, thread(&node.stuck, "flock", 43), FileLock, 101.0);
    if n < 2 {
        stuck(&mut batch, thread(&node.stuck, "tar", 42), Io, 104.0);
    }

    for (workload, state, seconds, stack, waker) in [
        (api, Runqueue, 8.5, stack(&["schedule"], &["render", "handle;request", "main"]), None),
        (
            api,
            Futex,
            17.0,
            stack(&["futex_wait"], &["pthread_mutex_lock"]),
            Some(thread(api, "holder", 12)),
        ),
        (api, Poll, 30.0, stack(&["ep_poll"], &["epoll_wait", "main"]), None),
        (hog, Runqueue, 9.5, Arc::default(), None),
        (quiet, Socket, 13.0, stack(&["tcp_recvmsg"], &["<T as Read>::read", "main"]), None),
    ] {
        let span = Span { start: batch.start, end: batch.end };
        figures(&mut batch).samples.push(Sample {
            doer: Default::default(),
            workload: Arc::clone(workload),
            state,
            stack,
            seconds,
            span,
            waker,
        });
    }
    if n == 2 {
        let stack = stack(&["nfs_wait_on_request"], &["write", "main"]);
        let workload = Arc::clone(&node.stuck);
        figures(&mut batch).samples.push(Sample {
            doer: Default::default(),
            workload,
            state: Io,
            stack,
            seconds: 32.0,
            span: Span { start: at(104.0), end: at(136.0) },
            waker: None,
        });
    }

    let mut waits = Histogram::default();
    [(0, 7), (40, 20), (66, 90)].into_iter().for_each(|(bucket, count)| waits.add(bucket, count));
    waits.sum = 9.0;
    batch.workload(&RUNQUEUE_WAIT, api, [], waits.clone());
    batch.node(&STALL, ["runqueue".into()], waits);
    batch.workload(&SWITCHES, api, ["involuntary".into()], 117.0);
    let figures = figures(&mut batch);
    figures.neighbours.push((Arc::clone(outsider), 1.75));
    figures.cpu = NodeCpu { busy: 29.0, steal: 0.25, interrupts: 3.625, idle: 1.0 };
    figures.unsampled = Duration::from_millis(if n == 3 { 7500 } else { 0 });
    figures.controls = controls(node);
    batch.dropped("offcpu", "waits_full", n.into());
    batch
}

fn pressure_batch(n: u32) -> Batch {
    let start = 100.0 + 15.0 * f64::from(n);
    let mut batch = Batch::new(at(start), at(start + 15.0));
    let metric =
        metrics::all().find(|metric| metric.name == "stallscope_pressure_seconds_total").unwrap();
    batch.node(metric, ["cpu".into(), "some".into()], 11.0);
    batch.node(metric, ["io".into(), "some".into()], 14.5);
    batch.pressure = Some([(Runqueue, 11.0), (Io, 14.5)].into_iter().collect());
    batch
}

/// A wait for a CPU; and a failed call, with a wait for a lock inside it.
fn events(node: &Node) -> Vec<Event> {
    let mut queued = Event::new("runqueue", thread(&node.api, "worker", 11), at(120.0), at(120.25));
    let culprit = Some(Culprit::Workload(node.hog.identity()));
    queued.wait = Some(WaitDetails { state: Runqueue, culprit, waker: None });
    let preempted = Event {
        name: "preempted".into(),
        stack: Some(stack(&["schedule"], &["render"])),
        is_placeholder: true,
        ..queued.clone()
    };

    let mut call = Event::new("flock", thread(&node.quiet, "cron", 51), at(140.0), at(142.0));
    call.attributes = vec![("stallscope.syscall.arg.fd".into(), Attribute::text("3"))];
    call.failure = Some("EINTR".into());
    let mut locked = Event::new("file_lock", call.thread.clone(), at(140.5), at(141.5));
    let waker = Some(thread(&node.stuck, "tar", 42));
    locked.wait = Some(WaitDetails { state: FileLock, culprit: None, waker });
    vec![preempted, queued, call, locked]
}

pub fn snapshot() -> Snapshot {
    let node = node();
    let mut store = Store::new(config::Metrics::default(), Scope::Node);
    for n in 0..4 {
        store.write("pressure", pressure_batch(n));
        store.write("offcpu", threads_batch(&node, n));
    }
    let exemplar =
        Exemplar { seconds: 0.25, time: clocks().wall, trace_id: [1; 16], span_id: [2; 8] };
    store.add_exemplar(&STALL, &node.api, vec!["runqueue".into()], exemplar);
    store.export(Snapshot::default())
}

pub fn history() -> History {
    let node = node();
    let mut history = History::new(100);
    for batch in (0..4).flat_map(|n| [pressure_batch(n), threads_batch(&node, n)]) {
        history.add(&batch.increment(Duration::ZERO, clocks()).unwrap());
    }
    history.add_events(traces().iter().filter_map(Trace::summary).collect(), at(160.0));
    history
}

/// With their random ids replaced by their positions.
pub fn traces() -> Vec<Trace> {
    let mut correlator = Correlator::default();
    correlator.add(events(&node()));
    let mut traces = correlator.take(clocks(), true);
    traces.sort_by_key(|trace| trace.spans[0].start);
    for (number, trace) in (1..).zip(&mut traces) {
        trace.id = [number; 16];
        let ids: Vec<_> = trace.spans.iter().map(|span| span.id).collect();
        let position = |id| [ids.iter().position(|&known| known == id).unwrap() as u8 + 1; 8];
        for span in &mut trace.spans {
            span.id = position(span.id);
            span.parent = span.parent.map(position);
        }
    }
    traces
}
