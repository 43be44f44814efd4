//! The chart's other options.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

fn files(folder: &str) -> Vec<String> {
    let entries = fs::read_dir(chart().join(folder)).unwrap();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths.iter().map(|path| fs::read_to_string(path).unwrap()).collect()
}

#[test]
fn helm_lint_passes() {
    let Some(helm) = Helm::find() else { return };
    for values in [json!({}), everything()] {
        let output = helm.run(&["lint", "--strict"], &values);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    }
}

#[test]
fn the_image_is_this_version_unless_a_digest_pins_it() {
    let Some(helm) = Helm::find() else { return };
    let version = env!("CARGO_PKG_VERSION");
    let objects = helm.render(json!({}));
    assert_eq!(objects.container()["image"], format!("stallscope:{version}"));
    assert_eq!(
        objects.pod()["metadata"]["labels"]["helm.sh/chart"],
        format!("stallscope-{version}")
    );

    let digest = format!("sha256:{}", "0f".repeat(32));
    let objects =
        helm.render(json!({"image": {"repository": "a/b", "tag": "1", "digest": digest}}));
    assert_eq!(objects.container()["image"], format!("a/b@{digest}"));
}

#[test]
fn dashboards_and_rules_arrive_as_they_are_in_their_files() {
    let Some(helm) = Helm::find() else { return };
    let objects = helm.render(everything());
    let maps = objects.0.iter().filter(|map| map["metadata"]["labels"]["grafana_dashboard"] == "1");
    let boards = maps.flat_map(|map| map["data"].as_object().unwrap().values());
    let boards: Vec<_> = boards.map(|board| board.as_str().unwrap()).collect();
    assert!(!boards.is_empty() && boards == files("dashboards"));

    let groups = |text: &String| serde_saphyr::from_str::<Value>(text).unwrap()["groups"].take();
    let groups = files("rules").iter().map(groups).collect::<Vec<_>>();
    let groups: Vec<_> = groups.iter().flat_map(|list| list.as_array().unwrap()).collect();
    assert_eq!(objects.get("PrometheusRule")["spec"]["groups"], json!(groups));
}

#[test]
fn extra_labels_are_added_and_leave_the_selector_matching() {
    let Some(helm) = Helm::find() else { return };
    let labels = json!({"release": "prom", "app.kubernetes.io/name": "other"});
    let objects = helm
        .render(json!({"podLabels": labels, "podMonitor": {"enabled": true, "labels": labels}}));
    let (pod, monitor) = (&objects.pod()["metadata"]["labels"], objects.get("PodMonitor"));
    assert_eq!(pod["release"], "prom");
    assert_eq!(monitor["metadata"]["labels"]["release"], "prom");
    for (name, value) in monitor["spec"]["selector"]["matchLabels"].as_object().unwrap() {
        assert_eq!(&pod[name], value);
    }
}

#[test]
fn with_a_certificate_probes_and_scrapes_use_https() {
    let Some(helm) = Helm::find() else { return };
    let tls = json!({"serverName": "stallscope"});
    let objects = helm.render(json!({
        "config": {"http": {"tls_cert_file": "/tls/tls.crt", "tls_key_file": "/tls/tls.key"}},
        "podMonitor": {"enabled": true, "endpoint": {"tlsConfig": tls}},
    }));
    for probe in ["startupProbe", "readinessProbe", "livenessProbe"] {
        assert_eq!(objects.container()[probe]["httpGet"]["scheme"], "HTTPS");
    }
    let endpoint = &objects.get("PodMonitor")["spec"]["podMetricsEndpoints"][0];
    assert_eq!((&endpoint["scheme"], &endpoint["tlsConfig"]), (&json!("https"), &tls));
}

#[test]
fn the_field_for_native_histograms_is_left_out_unless_it_is_asked_for() {
    let Some(helm) = Helm::find() else { return };
    for (is_on, field) in [(false, None), (true, Some(&json!(true)))] {
        let objects =
            helm.render(json!({"podMonitor": {"enabled": true, "scrapeNativeHistograms": is_on}}));
        assert_eq!(objects.get("PodMonitor")["spec"].get("scrapeNativeHistograms"), field);
    }
}

#[test]
fn otlp_headers_come_from_a_secret() {
    let Some(helm) = Helm::find() else { return };
    let objects = helm.render(json!({"otlp": {"headersSecret": {"name": "backend"}}}));
    let variable = named(&objects.container()["env"], "OTEL_EXPORTER_OTLP_HEADERS").unwrap();
    assert_eq!(variable["valueFrom"]["secretKeyRef"], json!({"name": "backend", "key": "headers"}));
}

#[test]
fn a_network_policy_limits_egress_only_when_given_rules() {
    let Some(helm) = Helm::find() else { return };
    let policy = |values| helm.render(values).get("NetworkPolicy")["spec"].clone();
    assert_eq!(policy(everything())["policyTypes"], json!(["Ingress"]));

    let (from, egress) = (json!([{"podSelector": {}}]), json!([{"ports": [{"port": 443}]}]));
    let strict =
        policy(json!({"networkPolicy": {"enabled": true, "from": from, "egress": egress}}));
    assert_eq!(strict["policyTypes"], json!(["Ingress", "Egress"]));
    assert_eq!(strict["ingress"], json!([{"ports": [{"port": 9747}], "from": from}]));
    assert_eq!(strict["egress"], egress);
}

#[test]
fn the_plugins_roles_are_made_only_for_named_subjects() {
    let Some(helm) = Helm::find() else { return };
    assert!(!helm.render(json!({})).kinds().contains(&"Role"));
    let subjects = json!([{"kind": "Group", "name": "on-call"}]);
    let objects = helm.render(json!({"plugin": {"subjects": subjects}, "rbac": {"create": false}}));
    let of_kind = |kind: &str| objects.0.iter().find(|object| object["kind"] == kind).unwrap();
    for kind in ["Role", "ClusterRole"] {
        let binding = of_kind(&format!("{kind}Binding"));
        assert_eq!(binding["roleRef"]["name"], of_kind(kind)["metadata"]["name"]);
        assert_eq!(binding["subjects"], subjects);
    }
    // A port may be forwarded only to the agents.
    assert_eq!(of_kind("Role")["metadata"]["namespace"], "ops");
    let rules = of_kind("ClusterRole")["rules"].as_array().unwrap();
    assert!(rules.iter().all(|rule| rule["verbs"] == json!(["list"])));
}
