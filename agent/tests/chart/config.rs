//! From values to the settings that the agent runs with.

use std::{fs, path::Path, process::Command};

use serde_json::{Value, json};

use crate::support::*;

/// What the real binary makes of the rendered file.
fn in_effect(objects: &Objects) -> Value {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, objects.get("ConfigMap")["data"]["config.toml"].as_str().unwrap()).unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_stallscope"))
        .arg("check-config")
        .arg(file.path())
        .env_clear()
        .env("STALLSCOPE_KUBERNETES__NODE_NAME", "node-1")
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    toml::from_slice(&output.stdout).unwrap()
}

#[test]
fn by_default_only_metrics_leave_the_pod() {
    let Some(helm) = Helm::find() else { return };
    let config = in_effect(&helm.render(json!({})));
    assert_eq!(config["http"]["listen"], "[::]:9747");
    assert_eq!(config["http"]["debug_listen"], "127.0.0.1:9748");
    assert_eq!(config["kubernetes"]["api"], true);
    assert_eq!(config["collectors"]["offcpu"]["user_stacks"], false);
}

#[test]
fn the_history_is_on_the_node_unless_it_is_turned_off() {
    let Some(helm) = Helm::find() else { return };
    let objects = helm.render(json!({"history": {"hostPath": "/data/"}}));
    let mount = named(&objects.container()["volumeMounts"], "history").unwrap();
    let directory = format!("{}/history", mount["mountPath"].as_str().unwrap());
    assert_eq!(in_effect(&objects)["history"]["directory"], directory);
    let volume = &named(&objects.pod()["spec"]["volumes"], "history").unwrap()["hostPath"];
    assert!(volume["path"].as_str().unwrap().starts_with("/data/"), "{volume}");

    let objects = helm.render(json!({"history": {"enabled": false}}));
    assert_eq!(in_effect(&objects)["history"]["directory"], "off");
    assert!(!objects.pod().to_string().contains("history"));
}

#[test]
fn numbers_and_awkward_text_reach_the_agent_unchanged() {
    let Some(helm) = Helm::find() else { return };
    let text = "key=a \"b\" \\ <é> # {{ .Values }} $(X) '{workload}'";
    let config = in_effect(&helm.render(json!({
        "port": 19000,
        "ipv6": false,
        "config": {
            "metrics": {"max_series": 1_000_000, "level": "owner"},
            "otlp": {"resource_attributes": [text]},
            "kubernetes": {"exclude_namespaces": ["kube-*", "no"]},
            "collectors": {"offcpu": {"stacks": false}},
        },
    })));
    assert_eq!(config["http"]["listen"], "0.0.0.0:19000");
    assert_eq!(config["metrics"]["max_series"], 1_000_000);
    assert_eq!(config["metrics"]["level"], "owner");
    assert_eq!(config["otlp"]["resource_attributes"][0], text);
    assert_eq!(config["kubernetes"]["exclude_namespaces"], json!(["kube-*", "no"]));
    assert_eq!(config["collectors"]["offcpu"]["stacks"], false);
}

#[test]
fn every_key_of_the_example_config_can_be_set_but_the_charts_own() {
    let Some(helm) = Helm::find() else { return };
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("../config.example.toml");
    let mut config: Value = toml::from_slice(&fs::read(example).unwrap()).unwrap();
    for (section, key) in [
        ("/history", "directory"),
        ("/host", "rootfs"),
        ("/http", "debug_token"),
        ("/http", "listen"),
        ("/kubernetes", "api"),
        ("/kubernetes", "node_name"),
        ("/collectors/offcpu", "user_stacks"),
        ("/otlp", "headers"),
    ] {
        config.pointer_mut(section).unwrap().as_object_mut().unwrap().remove(key).unwrap();
    }
    // The example has the agent's defaults, so the chart's must be the same.
    let by_default = in_effect(&helm.render(json!({})));
    assert_eq!(in_effect(&helm.render(json!({"config": config}))), by_default);
}

#[test]
fn only_a_change_of_settings_changes_the_checksum() {
    let Some(helm) = Helm::find() else { return };
    let checksum =
        |values| helm.render(values).pod()["metadata"]["annotations"]["checksum/config"].clone();
    let usual = checksum(json!({}));
    assert_eq!(checksum(everything()), usual);
    assert_ne!(checksum(json!({"config": {"log": {"level": "debug"}}})), usual);
}

#[test]
fn a_mistake_in_the_values_is_refused_by_name() {
    let Some(helm) = Helm::find() else { return };
    for (values, hint) in [
        (json!({"podMonitr": {}}), "podMonitr"),
        (json!({"port": 80}), "port"),
        (json!({"image": {"digest": "abc"}}), "digest"),
        (json!({"extraCapabilities": ["CAP_SYS_ADMIN"]}), "extraCapabilities"),
        (json!({"podMonitor": {"interval": "soon"}}), "interval"),
        (json!({"config": {"metrics": {"level": "node"}}}), "level"),
        (collectors(json!({"sycalls": {"enabled": true}})), "sycalls"),
        // A template would take this for true.
        (collectors(json!({"syscalls": {"enabled": "false"}})), "enabled"),
        (collectors(json!({"offcpu": {"user_stacks": true}})), "set userSymbols"),
        (json!({"config": {"otlp": {"headers": ["a=b"]}}}), "otlp.headersSecret"),
        (json!({"config": {"http": {"debug_token": "a"}}}), "from a Secret"),
    ] {
        let output = helm.run(&["template", "stallscope"], &values);
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains(hint), "{values}: {message}");
    }
}
