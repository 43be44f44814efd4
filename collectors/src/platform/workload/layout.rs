//! Reads pods, containers and systemd units out of a cgroup's path.

use stallscope_model::Identity;

/// What one step of a path stands for.
#[derive(Debug, PartialEq, Eq)]
pub enum Mark<'a> {
    /// Its UID or, for a static pod, the hash of its manifest.
    Pod(String),
    /// Its id, of 64 hex digits.
    Container(&'a str),
    Unit(&'a str),
    /// CRI-O's monitor of some pod's container, outside that pod's cgroup. It carries the pod's log.
    Monitor,
}

/// The steps that stand for something, outermost first, each with the path up to it.
pub fn marks(path: &str) -> Vec<(&str, Mark<'_>)> {
    let mut marks = Vec::new();
    let mut end = 0;
    let mut is_kubernetes = false;
    // A command's name is no path.
    for step in path.strip_prefix('/').into_iter().flat_map(|steps| steps.split('/')) {
        end += 1 + step.len();
        is_kubernetes |= step.contains("kubepods");
        let before = marks.len();
        // containerd without the systemd driver, under a kubelet with it, makes SLICE:RUNTIME:ID.
        for part in step.split(':') {
            let pod = pod_uid(part).filter(|_| is_kubernetes).map(Mark::Pod);
            let mark = pod.or_else(|| container_id(part).map(Mark::Container));
            marks.extend(mark.map(|mark| (&path[..end], mark)));
        }
        let is_in_pod = matches!(marks.last(), Some((_, Mark::Pod(_))));
        if marks.len() == before && !is_in_pod && is_unit(step) {
            let is_monitor = step.starts_with("crio-conmon-");
            marks.push((&path[..end], if is_monitor { Mark::Monitor } else { Mark::Unit(step) }));
        }
    }
    marks
}

/// From its path, if nothing names its pod. That of a static pod has only a hash.
pub fn pod_uid_of(workload: &Identity) -> Option<String> {
    if let Some(pod) = workload.pod() {
        return pod.uid.clone();
    }
    let mut uids = marks(workload.cgroup()?).into_iter().filter_map(|(_, mark)| match mark {
        Mark::Pod(uid) => Some(uid),
        _ => None,
    });
    uids.next_back().filter(|uid| uid.contains('-'))
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub fn is_container_id(text: &str) -> bool {
    text.len() == 64 && is_hex(text)
}

fn pod_uid(step: &str) -> Option<String> {
    let (_, uid) = step.trim_end_matches(".slice").rsplit_once("pod")?;
    let groups: Vec<_> = uid.split(['-', '_']).collect();
    let lengths: Vec<_> = groups.iter().map(|group| group.len()).collect();
    let is_uid = matches!(lengths[..], [32] | [8, 4, 4, 4, 12]);
    (is_uid && groups.iter().all(|group| is_hex(group))).then(|| groups.join("-"))
}

fn container_id(step: &str) -> Option<&str> {
    let name = step.trim_end_matches(".scope");
    let (runtime, id) = name.rsplit_once('-').unwrap_or(("", name));
    (is_container_id(id) && !runtime.ends_with("conmon")).then_some(id)
}

/// Slices hold no threads of their own.
fn is_unit(step: &str) -> bool {
    [".service", ".scope", ".socket", ".mount", ".swap"].iter().any(|kind| step.ends_with(kind))
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "0f4c8a1e-7b3d-4e55-9a10-2c6d8e9f1b23";
    const HASH: &str = "9d2f0c1ab4e84c7d8f3a5b6c7d8e9f01";

    /// Each mark, with how many steps lead to it.
    fn read(layout: &str) -> String {
        let id = "ab".repeat(32);
        let path = layout.replace("U_ID", &UID.replace('-', "_")).replace("UID", UID);
        let path = path.replace("HASH", HASH).replace("ID", &id);
        let marks = marks(&path).into_iter().map(|(top, mark)| {
            let mark = format!("{mark:?}").replace(UID, "UID").replace(HASH, "HASH");
            format!("{} {}", top.matches('/').count(), mark.replace(&id, "ID").replace('"', ""))
        });
        marks.collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn pods_are_found_under_every_runtime_and_driver() {
        let slice = "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podU_ID.slice";
        for (layout, expected) in [
            ("/kubepods/burstable/podUID/ID".into(), "3 Pod(UID), 4 Container(ID)"),
            ("/kubepods/podUID/ID".into(), "2 Pod(UID), 3 Container(ID)"),
            ("/kubepods/podUID/crio-ID".into(), "2 Pod(UID), 3 Container(ID)"),
            ("/kubepods/burstable/podHASH/ID".into(), "3 Pod(HASH), 4 Container(ID)"),
            (format!("{slice}/cri-containerd-ID.scope"), "3 Pod(UID), 4 Container(ID)"),
            (format!("{slice}/docker-ID.scope"), "3 Pod(UID), 4 Container(ID)"),
            (format!("{slice}/crio-ID.scope/container"), "3 Pod(UID), 4 Container(ID)"),
            (format!("{slice}/crio-conmon-ID.scope"), "3 Pod(UID)"),
            ("/system.slice/crio-conmon-ID.scope".into(), "2 Monitor"),
            (
                "/system.slice/containerd.service/kubepods-podU_ID.slice:cri-containerd:ID".into(),
                "2 Unit(containerd.service), 3 Pod(UID), 3 Container(ID)",
            ),
            (
                "/system.slice/docker-ID.scope/kubelet.slice/kubelet-kubepods.slice/\
                 kubelet-kubepods-podU_ID.slice/cri-containerd-ID.scope"
                    .into(),
                "2 Container(ID), 5 Pod(UID), 6 Container(ID)",
            ),
        ] {
            assert_eq!(read(&layout), expected, "{layout}");
        }
    }

    #[test]
    fn containers_and_units_are_found_outside_kubernetes() {
        for (layout, expected) in [
            ("/docker/ID", "2 Container(ID)"),
            ("/system.slice/docker-ID.scope", "2 Container(ID)"),
            ("/machine.slice/libpod-ID.scope/container", "2 Container(ID)"),
            ("/libpod_parent/libpod-ID", "2 Container(ID)"),
            ("/machine.slice/libpod-conmon-ID.scope", "2 Unit(libpod-conmon-ID.scope)"),
            ("/system.slice/db.service/workers", "2 Unit(db.service)"),
            ("/batch/podUID", ""),
            ("/kubepods/burstable", ""),
            ("/kubepods/pod\u{e9}/:/ID0", ""),
            ("/", ""),
            ("bin/caf\u{e9}.service", ""),
            ("\u{e9}\u{e9}\u{e9}\u{e9}\u{e9}\u{e9}/ab.service", ""),
        ] {
            assert_eq!(read(layout), expected, "{layout}");
        }
    }
}
