use std::io::Read;

use stallscope_collectors::{model::Moment, workload::CpuControls};

use super::{check, input};
use crate::{
    config,
    export::prometheus,
    history::Window,
    views::{
        Format, View,
        page::{Choice, Evidence, Order, Page},
    },
};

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

#[test]
fn explain_is_as_released() {
    let (_folder, host) = input::host();
    let controls = &CpuControls::new(&host);
    let period = input::history().since(Moment::default());
    let show =
        |format, states| View { format, states, controls, cgroup: None }.show(&period).unwrap();
    check("explain.txt", show(Format::Text, None));
    check("explain.json", show(Format::Json, None));
    check("explain.svg", show(Format::Svg, None));
    check("explain.folded", show(Format::Folded, None));
    let all = "all".parse().unwrap();
    check("explain-all.folded", show(Format::Folded, Some(&all)));
    let mut profile = Vec::new();
    flate2::read::GzDecoder::new(&show(Format::Pprof, None)[..]).read_to_end(&mut profile).unwrap();
    // Its last two fields are the time of day, and the duration.
    profile.drain(profile.len() - 17..profile.len() - 7);
    check("explain.pprof.pb", profile);
}

#[test]
fn the_page_is_as_released() {
    let (_folder, host) = input::host();
    for (name, workload) in [("page.json", None), ("page-workload.json", Some("shop/api-0/app"))] {
        let history = input::history();
        let evidence = Evidence {
            stretch: Some((input::at(100.0), input::at(160.0))),
            excerpt: history.excerpt(Window { from: Moment::default(), to: None }, workload),
            timeline: history.timeline(workload),
            pressure: input::pressure(),
            events: input::slow_events()
                .into_iter()
                .filter(|event| workload.is_none_or(|name| *event.workload == *name))
                .collect(),
        };
        let choice = Choice {
            workload: workload.map(Into::into),
            find: String::new(),
            order: Order::Time,
            states: None,
        };
        let page = Page::new(evidence, &choice, &CpuControls::new(&host), input::clocks());
        check(name, serde_json::to_string_pretty(&page).unwrap() + "\n");
    }
}
