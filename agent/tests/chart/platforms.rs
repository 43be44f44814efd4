//! The values files in `deploy/helm/platforms`, and what the chart makes for those platforms.

use std::fs;

use k8s_openapi::api::{
    apps::v1::DaemonSet,
    core::v1::{ConfigMap, ResourceQuota, ServiceAccount},
    rbac::v1::{ClusterRole, ClusterRoleBinding},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::support::*;

const SCC: &str = "SecurityContextConstraints";
const GKE: &str = "1.34.1-gke.1829001";

fn render(helm: &Helm, platform: &str, values: Value) -> Objects {
    let file = chart().join(format!("../platforms/{platform}.yaml"));
    let version = if platform == "gke" { GKE } else { "1.34.0" };
    helm.render_with(&["--kube-version", version, "--values", file.to_str().unwrap()], values)
}

/// Kubernetes's own types refuse a wrong value, and drop a field that they don't know.
fn assert_is<T: DeserializeOwned + Serialize>(object: &Value) {
    let typed: T = serde_json::from_value(object.clone()).unwrap();
    assert_eq!(&serde_json::to_value(typed).unwrap(), object);
}

#[test]
fn each_platform_gets_valid_objects_and_only_the_privileges_that_it_needs() {
    let Some(helm) = Helm::find() else { return };
    let usual = "BPF PERFMON SYS_RESOURCE SYSLOG";
    let platforms = [
        ("bottlerocket", usual, "RuntimeDefault", None),
        ("cri-o", usual, "Unconfined", None),
        ("gke", usual, "RuntimeDefault", Some("ResourceQuota")),
        ("openshift", usual, "Unconfined", Some(SCC)),
        ("talos", "BPF PERFMON SYSLOG", "RuntimeDefault", None),
    ];
    assert_eq!(fs::read_dir(chart().join("../platforms")).unwrap().count(), platforms.len());
    let by_default = helm.render(json!({}));
    for (platform, capabilities, seccomp, added_kind) in platforms {
        let objects = render(&helm, platform, json!({}));
        let mut kinds = by_default.kinds();
        kinds.extend(added_kind);
        kinds.sort_unstable();
        assert_eq!(objects.kinds(), kinds, "{platform}");

        let mut context = by_default.container()["securityContext"].clone();
        context["capabilities"]["add"] = capabilities.split(' ').collect();
        context["seccompProfile"]["type"] = json!(seccomp);
        assert_eq!(objects.container()["securityContext"], context, "{platform}");

        // The immutable systems among them keep only /var writable.
        let history = named(&objects.pod()["spec"]["volumes"], "history").unwrap();
        assert!(history["hostPath"]["path"].as_str().unwrap().starts_with("/var/"));

        for object in &objects.0 {
            match object["kind"].as_str() {
                Some("ClusterRole") => assert_is::<ClusterRole>(object),
                Some("ClusterRoleBinding") => assert_is::<ClusterRoleBinding>(object),
                Some("ConfigMap") => assert_is::<ConfigMap>(object),
                Some("DaemonSet") => assert_is::<DaemonSet>(object),
                Some("ResourceQuota") => assert_is::<ResourceQuota>(object),
                Some("ServiceAccount") => assert_is::<ServiceAccount>(object),
                _ => {}
            }
        }
    }
}

#[test]
fn openshifts_constraints_allow_what_the_pod_asks_for_and_no_more() {
    let Some(helm) = Helm::find() else { return };
    let seccomp = |profile: Value| json!({"securityContext": {"seccompProfile": profile}});
    let volumes = json!([{"name": "tls", "secret": {"secretName": "tls"}}]);
    for (values, profile) in [
        (json!({}), "unconfined"),
        (json!({"userSymbols": true, "extraVolumes": volumes}), "unconfined"),
        (json!({"securityContext": {"privileged": true}}), "unconfined"),
        (collectors(json!({"offcpu": {"enabled": false}})), "runtime/default"),
        (seccomp(json!({"type": "RuntimeDefault"})), "runtime/default"),
        (seccomp(json!({"type": "Localhost", "localhostProfile": "a.json"})), "localhost/a.json"),
    ] {
        let objects = render(&helm, "openshift", values.clone());
        let scc = objects.get(SCC);
        let pod = &objects.pod()["spec"];
        let context = &objects.container()["securityContext"];
        assert_eq!(scc["users"], json!(["system:serviceaccount:ops:stallscope"]));
        assert_eq!(scc["seccompProfiles"], json!([profile]), "{values}");
        assert_eq!(scc["allowedCapabilities"], context["capabilities"]["add"], "{values}");
        for (allowed, asked) in [
            ("allowHostPID", &pod["hostPID"]),
            ("allowHostIPC", &pod["hostIPC"]),
            ("allowHostNetwork", &pod["hostNetwork"]),
            ("allowPrivilegedContainer", &context["privileged"]),
            ("allowPrivilegeEscalation", &context["privileged"]),
            ("readOnlyRootFilesystem", &context["readOnlyRootFilesystem"]),
        ] {
            assert_eq!(scc[allowed], asked.as_bool().unwrap_or(false), "{allowed}: {values}");
        }
        for volume in pod["volumes"].as_array().unwrap() {
            let kind = volume.as_object().unwrap().keys().find(|key| *key != "name").unwrap();
            assert!(scc["volumes"].as_array().unwrap().contains(&json!(kind)), "{volume}");
        }
    }
}

#[test]
fn the_namespaces_default_account_is_never_given_the_constraints_unasked() {
    let Some(helm) = Helm::find() else { return };
    let off = json!({"create": false});
    let values = json!({"openshift": true, "rbac": off, "serviceAccount": off});
    let output = helm.run(&["template", "stallscope"], &values);
    assert!(String::from_utf8_lossy(&output.stderr).contains("serviceAccount.name"), "{output:?}");
}

#[test]
fn a_quota_is_made_only_on_gke_and_only_for_the_pods_system_class() {
    let Some(helm) = Helm::find() else { return };
    let objects = render(&helm, "gke", json!({}));
    let scope = &objects.get("ResourceQuota")["spec"]["scopeSelector"]["matchExpressions"][0];
    assert_eq!(scope["values"], json!([objects.pod()["spec"]["priorityClassName"]]));

    let critical = "system-node-critical";
    for (version, values) in [
        (GKE, json!({})),
        (GKE, json!({"priorityClassName": "high"})),
        (GKE, json!({"priorityClassName": critical, "rbac": {"create": false}})),
        ("1.34.0", json!({"priorityClassName": critical})),
    ] {
        assert!(!helm.render_for(version, values).kinds().contains(&"ResourceQuota"));
    }
}
