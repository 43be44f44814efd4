//! Fuzzes what reads cgroups' paths and pods' names. An input is a name, a newline and a path.

use std::sync::Arc;

use stallscope_model::{CgroupPath, Level, Pod, PodName};

use super::{
    Container, Directory, Listing, Namespaces, Naming, Source,
    layout::{Mark, marks},
    to_text,
};

pub fn check(input: &[u8]) -> bool {
    let text = to_text(input);
    let Some((name, path)) = text.split_once('\n') else { return false };
    let owner = Pod::guessed("shop", name, "0-0").owner;
    assert!(name.starts_with(&owner) && owner.is_empty() == name.is_empty());
    if let Ok(parsed) = name.parse::<PodName>() {
        assert_eq!(parsed.to_string(), name.trim());
    }
    if let Ok(scope) = path.parse::<CgroupPath>() {
        let top = scope.as_str();
        assert!(top == "/" || top[1..].split('/').all(|step| !matches!(step, "" | "." | "..")));
        assert!(scope.contains(top) && scope.contains(&format!("{top}/a")));
        assert_eq!(scope.contains(&format!("{top}a")), top == "/");
    }
    assert_eq!(&*Naming::of_path(path).identity, path);

    let directory = Directory::new(Namespaces::default());
    directory.publish(Source::LogLinks, listing(name, path));
    let Some(Naming { identity, .. }) = Naming::look_up(path, &directory.known()) else {
        return false;
    };
    for level in [Level::Container, Level::Pod] {
        assert!(identity.at(level).cgroup().is_some_and(|top| is_above(top, path)));
    }
    true
}

fn is_above(top: &str, path: &str) -> bool {
    path.strip_prefix(top).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Checks each mark, and names it.
fn listing(name: &str, path: &str) -> Listing {
    let mut listing = Listing::default();
    for (top, mark) in marks(path) {
        assert!(is_above(top, path), "{top:?} in {path:?}");
        let step = top.rsplit('/').next().unwrap();
        match mark {
            Mark::Unit(unit) => assert_eq!(unit, step),
            Mark::Monitor => assert!(step.contains("conmon")),
            Mark::Pod(uid) => {
                assert!(top.contains("kubepods") && step.replace('_', "-").contains(&uid));
                assert_eq!(uid.chars().filter(char::is_ascii_hexdigit).count(), 32);
                listing.pods.push((uid.clone(), Arc::new(Pod::guessed("shop", name, &uid))));
            }
            Mark::Container(id) => {
                assert!(id.len() == 64 && step.contains(id));
                let container = match listing.pods.last() {
                    Some((uid, _)) => Container::InPod { uid: uid.clone(), name: "app".into() },
                    None => Container::Alone { engine: "docker", name: name.into() },
                };
                listing.containers.push((id.into(), container));
            }
        }
    }
    listing
}

pub fn seeds() -> Vec<Vec<u8>> {
    let (id, uid) = ("ab".repeat(32), "0f4c8a1e-7b3d-4e55-9a10-2c6d8e9f1b23");
    let slice = format!("kubepods-pod{}.slice", uid.replace('-', "_"));
    let seeds = [
        format!("web-5dd5756b68-x7k2p\n/kubepods/burstable/pod{uid}/{id}"),
        format!("backup-29970720-3-b8n6w\n/kubepods.slice/{slice}/crio-conmon-{id}.scope"),
        format!("db-0\n/system.slice/containerd.service/{slice}:cri-containerd:{id}"),
        format!("shop/web\n/system.slice/docker-{id}.scope/caf\u{e9}.service"),
    ];
    seeds.map(Vec::from).into()
}
