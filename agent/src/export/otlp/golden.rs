//! The payloads of the fixed input, byte for byte.

use super::{Request, Resources, metrics, spans};
use crate::{
    config::{Config, otlp::Histograms},
    golden::{check, input},
};

fn resources() -> Resources {
    let mut config = Config::default();
    config.kubernetes.node_name = "node-1".into();
    Resources::new(&config)
}

fn joined(requests: Vec<Request>) -> Vec<u8> {
    requests.into_iter().flat_map(|request| request.body).collect()
}

#[test]
fn metrics_are_as_released() {
    let clocks = input::clocks();
    let requests = metrics::encode(
        &input::snapshot(),
        &resources(),
        metrics::Form {
            clocks,
            now: clocks.monotonic,
            histograms: Histograms::Exponential,
            deltas: None,
        },
    );
    check("otlp-metrics.pb", joined(requests));
}

#[tokio::test]
async fn spans_are_as_released() {
    use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
    use prost::Message;

    let payload = joined(spans::encode(&input::traces(), &resources()).await.unwrap());
    let mut request = ExportTraceServiceRequest::decode(&*payload).unwrap();
    // The SDK keeps these in a hash map.
    for resource in request.resource_spans.iter_mut().filter_map(|spans| spans.resource.as_mut()) {
        resource.attributes.sort_by(|a, b| a.key.cmp(&b.key));
    }
    check("otlp-spans.pb", request.encode_to_vec());
}
