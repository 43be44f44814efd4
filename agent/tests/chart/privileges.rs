//! What the pod is allowed, for each choice of collectors.

use serde_json::{Value, json};

use crate::support::*;

fn only(name: &str, settings: Value) -> Value {
    let mut values = collectors(json!({"offcpu": {"enabled": false}}));
    values["config"]["collectors"][name] = settings;
    values["raiseMemlock"] = json!(false);
    values
}

fn funclat(mechanism: &str) -> Value {
    only("funclat", json!({"functions": ["vfs_read"], "mechanism": mechanism}))
}

#[test]
fn capabilities_and_tracefs_follow_from_the_collectors() {
    let Some(helm) = Helm::find() else { return };
    let absent = None;
    let read_only = Some(true);
    let writable = Some(false);
    let on = json!({"enabled": true});
    let ptrace = "BPF PERFMON SYS_RESOURCE SYSLOG SYS_PTRACE DAC_READ_SEARCH CHECKPOINT_RESTORE";
    for (values, capabilities, tracefs, is_unconfined) in [
        (json!({}), "BPF PERFMON SYS_RESOURCE SYSLOG", absent, false),
        (collectors(json!({"offcpu": {"enabled": false}})), "", absent, false),
        (only("offcpu", json!({"stacks": false})), "BPF PERFMON", absent, false),
        (only("syscalls", on.clone()), "BPF PERFMON", read_only, false),
        (only("lbr", on), "BPF PERFMON SYSLOG", absent, false),
        (funclat("fexit"), "BPF PERFMON SYSLOG", read_only, false),
        (funclat("auto"), "BPF PERFMON SYSLOG", writable, true),
        (only("funclat", json!({"enabled": false, "functions": ["vfs_read"]})), "", absent, false),
        (json!({"userSymbols": true}), ptrace, absent, true),
        (
            json!({"raiseMemlock": false, "extraCapabilities": ["BPF", "SYS_ADMIN"]}),
            "BPF PERFMON SYSLOG SYS_ADMIN",
            absent,
            false,
        ),
    ] {
        let objects = helm.render(values.clone());
        let context = &objects.container()["securityContext"];
        let added: Vec<_> = capabilities.split_whitespace().collect();
        assert_eq!(context["capabilities"], json!({"drop": ["ALL"], "add": added}), "{values}");
        assert_eq!(context["appArmorProfile"]["type"] == "Unconfined", is_unconfined, "{values}");
        assert_eq!(context["seccompProfile"]["type"], "RuntimeDefault");
        assert_eq!(context["privileged"], false);
        assert_eq!(context["readOnlyRootFilesystem"], true);

        let mounts = &objects.container()["volumeMounts"];
        let mode = named(mounts, "tracefs").map(|mount| mount["readOnly"] == true);
        assert_eq!(mode, tracefs, "{values}");
        let is_for_reading =
            |mount: &&Value| mount["name"] != "tracefs" && mount["name"] != "history";
        for mount in mounts.as_array().unwrap().iter().filter(is_for_reading) {
            assert_eq!(mount["readOnly"], true, "{mount}");
        }
    }
}

#[test]
fn an_old_cluster_gets_no_field_that_it_lacks() {
    let Some(helm) = Helm::find() else { return };
    let objects = helm.render_for("1.29.4-eks-036c24b", funclat("kretprobe"));
    let annotation = "container.apparmor.security.beta.kubernetes.io/stallscope";
    assert_eq!(objects.pod()["metadata"]["annotations"][annotation], "unconfined");
    let pod = objects.pod().to_string();
    assert!(!pod.contains("appArmorProfile") && !pod.contains("recursiveReadOnly"), "{pod}");
}

#[test]
fn a_users_security_context_is_merged_over_the_charts() {
    let Some(helm) = Helm::find() else { return };
    let own = json!({"readOnlyRootFilesystem": false, "seLinuxOptions": {"type": "spc_t"}});
    let objects = helm.render(json!({"securityContext": own}));
    let context = &objects.container()["securityContext"];
    assert_eq!(context["readOnlyRootFilesystem"], false);
    assert_eq!(context["seLinuxOptions"]["type"], "spc_t");
    assert_eq!(context["capabilities"]["drop"], json!(["ALL"]));
}

#[test]
fn a_security_context_cannot_take_away_capabilities_or_contradict_itself() {
    let Some(helm) = Helm::find() else { return };
    let own = json!({"securityContext": {"capabilities": {"add": ["NET_ADMIN"]}}});
    let output = helm.run(&["template", "stallscope"], &own);
    assert!(String::from_utf8_lossy(&output.stderr).contains("extraCapabilities"), "{output:?}");
    let objects = helm.render(json!({"securityContext": {"privileged": true}}));
    assert!(objects.container()["securityContext"]["allowPrivilegeEscalation"].is_null());
}

#[test]
fn without_the_api_there_is_no_role_and_no_token() {
    let Some(helm) = Helm::find() else { return };
    let objects = helm.render(json!({"kubernetesApi": {"enabled": false}}));
    assert_eq!(objects.kinds(), ["ConfigMap", "DaemonSet", "ServiceAccount"]);
    assert_eq!(objects.pod()["spec"]["automountServiceAccountToken"], false);
}

#[test]
fn users_can_bring_their_own_account_and_role() {
    let Some(helm) = Helm::find() else { return };
    let account = json!({"create": false, "name": "watcher"});
    let objects = helm.render(json!({"rbac": {"create": false}, "serviceAccount": account}));
    assert_eq!(objects.kinds(), ["ConfigMap", "DaemonSet"]);
    assert_eq!(objects.pod()["spec"]["serviceAccountName"], "watcher");
    assert_eq!(objects.pod()["spec"]["automountServiceAccountToken"], true);
}

#[test]
fn the_namespaces_default_account_is_never_given_the_role_unasked() {
    let Some(helm) = Helm::find() else { return };
    let output =
        helm.run(&["template", "stallscope"], &json!({"serviceAccount": {"create": false}}));
    assert!(String::from_utf8_lossy(&output.stderr).contains("serviceAccount.name"), "{output:?}");
}
