use std::time::SystemTime;

use base64::{Engine, prelude::BASE64_STANDARD};
use hyper::{HeaderMap, StatusCode};
use opentelemetry_proto::tonic::{
    collector::{metrics::v1::ExportMetricsServiceRequest, trace::v1::ExportTraceServiceRequest},
    metrics::v1::metric::Data,
};
use prost::Message;
use stallscope_collectors::platform::{
    Event, clock,
    metric::{Kind, Metric, Subject, Unit},
    workload::Workload,
};
use stallscope_model::{Clocks, Frame, Frames, Histogram, Moment, Stack, Thread};

use super::{answer::Answer, *};
use crate::{
    config::{Config, otlp::Histograms},
    metrics::{Series, Snapshot},
    traces::{Correlator, Trace},
};

const GRPC_LIMIT: usize = 4 << 20;

static WAIT: Metric = Metric {
    name: "stallscope_wait_seconds",
    help: "",
    kind: Kind::Histogram,
    unit: Unit::Seconds,
    subject: Subject::Workload,
    labels: &[],
};

fn resources() -> Resources {
    Resources::new(&Config::default())
}

/// A trace of one span for each length, each of its own thread, in three workloads.
fn traces(milliseconds: impl IntoIterator<Item = u32>, stack: Option<Arc<Stack>>) -> Vec<Trace> {
    let events = milliseconds.into_iter().map(|tid| {
        let workload = Workload::new(&format!("/w{}", tid % 3), None, None);
        let thread = Thread { tid, pid: 1, name: "t".into(), workload };
        let end = Moment::default() + Duration::from_millis(tid.into());
        Event { stack: stack.clone(), ..Event::new("read", thread, Moment::default(), end) }
    });
    let mut correlator = Correlator::default();
    correlator.add(events.collect());
    correlator.take(clock::both(), true)
}

fn headers(pairs: &[(&'static str, &str)]) -> HeaderMap {
    pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

#[test]
fn a_full_queue_loses_the_shortest_stalls() {
    let mut queue = Queue::new(2);
    assert_eq!(queue.extend(traces([300, 100], None)), 0);
    assert_eq!(queue.extend(traces([200, 900, 150], None)), 3);
    let sent: Vec<_> = queue.next_batch().iter().map(|t| t.spans[0].event.thread.tid).collect();
    assert_eq!(sent, [900, 300]);
}

#[test]
fn the_cgroup_path_gives_the_pod_and_the_container() {
    let id = "ab".repeat(32);
    let outer = "cd".repeat(32);
    let uid = "01234567-89ab-cdef-0123-456789abcdef";
    let (escaped, hash) = (uid.replace('-', "_"), uid.replace('-', ""));
    let slice =
        format!("/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{escaped}.slice");
    for (path, has_pod, has_container) in [
        (format!("/kubepods/burstable/pod{uid}/{id}"), true, true),
        (format!("{slice}/cri-containerd-{id}.scope"), true, true),
        (format!("{slice}/crio-{id}.scope/container"), true, true),
        (format!("{slice}/crio-conmon-{id}.scope"), true, false),
        (format!("/docker/{outer}/kubepods/pod{uid}"), true, false),
        (format!("/kubepods/pod{hash}/{id}"), false, true),
        (format!("/machine.slice/libpod-{id}.scope"), false, true),
        ("/system.slice/podman.service".into(), false, false),
    ] {
        let found = resources().life(&Workload::new(&path, None, None).identity());
        assert_eq!(found.get("k8s.pod.uid").map(|uid| &**uid), has_pod.then_some(uid), "{path}");
        assert_eq!(found.get("container.id"), has_container.then_some(&id), "{path}");
        assert_eq!(found["service.name"], format!("stallscope{path}"));
    }
}

#[tokio::test]
async fn spans_with_huge_stacks_are_split_under_the_grpc_limit() {
    let stack = Arc::<Stack>::default();
    let frame = Frame { function: "é".repeat(999).into(), is_kernel: false };
    stack.name(Frames { frames: vec![frame; 100], is_incomplete: false });
    let requests = spans::encode(&traces(1..=500, Some(stack)), &resources()).await.unwrap();
    assert!(requests.iter().map(|request| request.body.len()).sum::<usize>() > GRPC_LIMIT);
    for request in &requests {
        assert!(request.body.len() < GRPC_LIMIT);
        let all = ExportTraceServiceRequest::decode(&*request.body).unwrap().resource_spans;
        let spans = all.iter().flat_map(|resource| &resource.scope_spans[0].spans);
        assert_eq!(spans.count() as u64, request.items);
    }
    assert_eq!(requests.iter().map(|request| request.items).sum::<u64>(), 500);
}

#[test]
fn histograms_keep_their_bounds_and_start_and_are_split_under_the_grpc_limit() {
    let mut histogram = Histogram::default();
    // Up to 1 µs; up to 0.5 s; up to 1 s.
    [(0, 7), (76, 2), (80, 3)].into_iter().for_each(|(n, count)| histogram.add(n, count));
    let clocks = Clocks {
        monotonic: Moment::from_nanos(50),
        wall: SystemTime::UNIX_EPOCH + Duration::from_nanos(1050),
    };
    let mut snapshot = Snapshot::default();
    for n in 0..4000 {
        let path = format!("/{n:0300}");
        let (workload, labels) = (Some(path.as_str().into()), vec![("cgroup", path.into())]);
        let (value, start) = (histogram.clone().into(), Moment::from_nanos(20));
        snapshot.push(&WAIT, Series { workload, labels, value, start });
    }
    let form = metrics::Form {
        clocks,
        now: clocks.monotonic,
        histograms: Histograms::Exponential,
        deltas: None,
    };
    let requests = metrics::encode(&snapshot, &resources(), form);
    assert!(requests.iter().map(|request| request.body.len()).sum::<usize>() > GRPC_LIMIT);
    assert!(requests.iter().all(|request| request.body.len() < GRPC_LIMIT));
    let decode = |request: &Request| ExportMetricsServiceRequest::decode(&*request.body).unwrap();
    let all: Vec<_> =
        requests.iter().flat_map(|request| decode(request).resource_metrics).collect();
    assert_eq!(all.len(), 4000);

    let metric = &all[0].scope_metrics[0].metrics[0];
    assert_eq!((&*metric.name, &*metric.unit), ("stallscope.wait", "s"));
    let Some(Data::ExponentialHistogram(data)) = &metric.data else { panic!("{metric:?}") };
    let point = &data.data_points[0];
    assert_eq!((point.count, point.zero_count, point.start_time_unix_nano), (12, 0, 1020));
    let buckets = point.positive.as_ref().unwrap();
    let expected = [(1.0 / 1_048_576.0, 7), (0.5, 2), (1.0, 3)];
    let upper = |index: i32| (f64::from(index + 1) / f64::from(1 << point.scale)).exp2();
    let used = (buckets.offset..).zip(&buckets.bucket_counts).filter(|(_, count)| **count > 0);
    assert_eq!(used.map(|(i, count)| (upper(i), *count)).collect::<Vec<_>>(), expected);

    let requests = metrics::encode(
        &snapshot,
        &resources(),
        metrics::Form { histograms: Histograms::Explicit, ..form },
    );
    let metric = decode(&requests[0]).resource_metrics[0].scope_metrics[0].metrics[0].clone();
    let Some(Data::Histogram(data)) = &metric.data else { panic!("{metric:?}") };
    let point = &data.data_points[0];
    let buckets = point.explicit_bounds.iter().copied().zip(point.bucket_counts.iter().copied());
    assert_eq!(buckets.filter(|&(_, count)| count > 0).collect::<Vec<_>>(), expected);
}

#[test]
fn start_times_move_only_when_the_clock_is_stepped() {
    let (old, minute) = (clock::both(), Duration::from_secs(60));
    let later = |wall| Clocks { monotonic: old.monotonic + minute, wall };
    assert_eq!(metrics::steady(old, later(old.wall + minute + POLL)).wall, old.wall);
    assert_eq!(metrics::steady(old, later(old.wall - minute)).wall, old.wall - minute);
}

#[test]
fn only_the_statuses_that_the_specification_lists_are_retried() {
    let is_retried = |answer| matches!(answer, Answer::Retry { .. });
    let http = |&code: &u16| is_retried(answer::http(code.try_into().unwrap(), &headers(&[]), b""));
    assert_eq!((200..600).filter(http).collect::<Vec<_>>(), [429, 502, 503, 504]);
    let grpc = |code: &u32| {
        is_retried(answer::grpc(
            StatusCode::OK,
            &headers(&[("grpc-status", &code.to_string())]),
            b"",
        ))
    };
    assert_eq!((0..=16).filter(grpc).collect::<Vec<_>>(), [1, 4, 10, 11, 14, 15]);
}

#[test]
fn a_backend_can_name_its_pause_in_seconds_as_a_date_or_in_retry_info() {
    let pause = |answer| match answer {
        Answer::Retry { after: Some(after), .. } => after.as_secs(),
        other => panic!("{other:?}"),
    };
    let http = |after: &str| {
        pause(answer::http(StatusCode::TOO_MANY_REQUESTS, &headers(&[("retry-after", after)]), b""))
    };
    assert_eq!(http("7"), 7);
    let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(1000));
    assert!((900..=1000).contains(&http(&date)));
    let status =
        b"\x08\x08\x1a\x30\x0a\x28type.googleapis.com/google.rpc.RetryInfo\x12\x04\x0a\x02\x08\x09";
    let details = BASE64_STANDARD.encode(status);
    let trailers = headers(&[("grpc-status", "8"), ("grpc-status-details-bin", &details)]);
    assert_eq!(pause(answer::grpc(StatusCode::OK, &trailers, b"")), 9);
}

#[test]
fn a_web_page_is_no_acknowledgement() {
    let html = headers(&[("content-type", "text/html")]);
    for read in [answer::http, answer::grpc] {
        assert!(matches!(read(StatusCode::OK, &html, b"<!doctype html>"), Answer::Refused(_)));
    }
}
