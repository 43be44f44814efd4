use std::io::Read;

use stallscope_analysis::render::{Format, page::Query, render};
use stallscope_model::{Moment, Period, recording::Recording};

use super::{check, input};
use crate::{config, export::prometheus, history::Window};

#[test]
fn metrics_are_as_released() {
    use prometheus::Format::*;
    for (name, format) in
        [("metrics.txt", Classic), ("openmetrics.txt", OpenMetrics), ("metrics.pb", Protobuf)]
    {
        let settings = config::Metrics::default();
        check(name, format.encode(&input::snapshot(), &settings, input::clocks()).unwrap());
    }
}

fn check_explain(period: &Period) {
    let show = |format, states| render(period, format, states).unwrap();
    check("explain.txt", show(Format::Text, None));
    check("explain.json", show(Format::Json, None));
    check("explain.svg", show(Format::Svg, None));
    check("explain.folded", show(Format::Folded, None));
    let all = "all".parse().unwrap();
    check("explain-all.folded", show(Format::Folded, Some(&all)));
    let mut profile = Vec::new();
    flate2::read::GzDecoder::new(&show(Format::Pprof, None)[..]).read_to_end(&mut profile).unwrap();
    // Its last two fields are the time of day, and the duration.
    let mut start = &profile.drain(profile.len() - 17..profile.len() - 7).collect::<Vec<_>>()[1..];
    assert_eq!(
        prost::encoding::decode_varint(&mut start).unwrap(),
        (1_800_000_000 - 60) * 1_000_000_000
    );
    check("explain.pprof.pb", profile);
}

fn period() -> Period {
    input::history().sum(Window::since(Moment::default()), |_| true)
}

#[test]
fn explain_is_as_released() {
    check_explain(&period());
}

#[test]
fn a_recording_gives_the_same_in_every_format() {
    let bytes = Recording::new(period(), None).into_bytes().unwrap();
    check_explain(&Recording::read(&bytes[..]).unwrap().period);
}

#[test]
fn the_page_is_as_released() {
    for (name, workload) in [("page.json", None), ("page-workload.json", Some("shop/api-0/app"))] {
        let query = Query { workload: workload.map(Into::into), ..Query::default() };
        let page = input::history().whole_page(&query, input::clocks());
        check(name, serde_json::to_string_pretty(&page).unwrap() + "\n");
    }
}
