use std::sync::Arc;

use stallscope_model::{Level, Moment, Pod};

use super::*;
use crate::platform::{
    clock,
    workload::{Directory, Listing, Namespaces, Source, Workload},
};

const UID: &str = "0f4c8a1e-7b3d-4e55-9a10-2c6d8e9f1b23";

struct Node {
    directory: Arc<Directory>,
    start: Moment,
    class: Arc<Workload>,
    pod: Arc<Workload>,
}

fn id(digit: char) -> String {
    digit.to_string().repeat(64)
}

impl Node {
    /// A node with the kubelet's links, on which a pod has just appeared.
    fn new(excluded: &[String]) -> Self {
        let (directory, start) = (Directory::new(Namespaces::new(&[], excluded)), clock::now());
        directory.publish(Source::LogLinks, Listing::default());
        let root = Workload::root(Arc::clone(&directory));
        let class = Workload::new("/kubepods", Some(root), None);
        let pod = Workload::new(&format!("/kubepods/pod{UID}"), Some(class.clone()), Some(start));
        Self { directory, start, class, pod }
    }

    fn container(&self, digit: char) -> Arc<Workload> {
        let path = format!("{}/{}", self.pod.path, id(digit));
        Workload::new(&path, Some(self.pod.clone()), Some(self.start))
    }

    /// Lists the pod, with the container `a`.
    fn publish(&self, source: Source) {
        let mut pod = Pod::guessed("shop", "web-5dd5756b68-x7k2p", UID);
        pod.owner_kind = (source == Source::Api).then(|| "Deployment".into());
        let container = Container::InPod { uid: UID.into(), name: "app".into() };
        let listing = Listing {
            pods: vec![(UID.into(), Arc::new(pod))],
            containers: vec![(id('a'), container)],
        };
        self.directory.publish(source, listing);
    }

    fn late(&self) -> Moment {
        self.start + 2 * NAME_TIMEOUT
    }
}

#[test]
fn a_new_container_waits_for_its_name_and_then_for_the_api_s_word_on_its_owner() {
    let node = Node::new(&[]);
    node.directory.publish(Source::Api, Listing::default());
    let app = node.container('a');
    assert!(app.naming(node.start).is_awaited);
    node.publish(Source::LogLinks);
    assert!(app.naming(node.start).is_awaited);
    assert!(!app.naming(node.late()).is_awaited);
    node.publish(Source::Api);
    let Naming { identity, is_awaited, .. } = app.naming(node.start);
    assert!(!is_awaited);
    assert_eq!(identity.label("owner_kind"), Some("Deployment"));
    assert_eq!(
        [Level::Container, Level::Pod, Level::Owner].map(|level| &**identity.at(level)),
        ["shop/web-5dd5756b68-x7k2p/app", "shop/web-5dd5756b68-x7k2p", "shop/web"]
    );
}

#[test]
fn nothing_waits_for_an_api_that_is_away() {
    let node = Node::new(&[]);
    node.directory.expect_api();
    node.publish(Source::LogLinks);
    let app = node.container('a');
    assert!(app.naming(node.start).is_awaited);
    node.directory.lose_api();
    let naming = app.naming(node.start);
    assert_eq!((naming.is_awaited, naming.identity.label("owner")), (false, Some("web")));
}

#[test]
fn a_sandbox_is_left_out_unless_it_goes_on_working() {
    let node = Node::new(&[]);
    node.publish(Source::LogLinks);
    let sandbox = node.container('b');
    sandbox.note_running(5.0, node.start, node.start + NAME_TIMEOUT);
    sandbox.note_running(0.1, node.start + NAME_TIMEOUT, node.late());
    assert_eq!(sandbox.naming(node.late()).visibility, Visibility::Quiet);
    sandbox.note_running(5.0, node.start + NAME_TIMEOUT, node.late());
    let naming = sandbox.naming(node.late());
    assert_eq!(
        (naming.visibility, &*naming.identity),
        (Visibility::Shown, "shop/web-5dd5756b68-x7k2p")
    );
}

#[test]
fn a_pod_that_might_be_excluded_is_hidden_until_it_is_known_not_to_be() {
    for (excluded, visibility) in [("sh*", Visibility::Hidden), ("bank", Visibility::Shown)] {
        let node = Node::new(&[excluded.into()]);
        let app = node.container('a');
        assert_eq!(app.naming(node.late()).visibility, Visibility::Hidden);
        node.publish(Source::LogLinks);
        assert_eq!(app.naming(node.late()).visibility, visibility);
        assert_eq!(node.class.naming(node.late()).visibility, Visibility::Shown);
    }
}

#[test]
fn a_brief_container_keeps_its_name_and_one_that_never_got_any_folds_out_of_its_pod() {
    let (node, min_age) = (Node::new(&[]), Duration::from_secs(2));
    let app = node.container('a');
    app.remove(node.start);
    assert_eq!(app.or_surviving_ancestor(min_age, node.start).path, app.path);
    assert_eq!(&*app.or_surviving_ancestor(min_age, node.late()).path, "/kubepods");
    node.publish(Source::LogLinks);
    assert_eq!(app.or_surviving_ancestor(min_age, node.late()).path, app.path);
}

#[test]
fn with_nothing_to_name_pods_their_paths_are_shown_at_once() {
    let root = Workload::root(Directory::new(Namespaces::default()));
    let (path, now) = (format!("/kubepods/pod{UID}/{}", id('a')), clock::now());
    let naming = Workload::new(&path, Some(root), Some(now)).naming(now);
    assert_eq!((naming.is_awaited, naming.visibility), (false, Visibility::Shown));
    assert_eq!(naming.identity.label("cgroup"), Some(&*path));
}

#[test]
fn monitors_and_units_inside_unnamed_pods_are_hidden_if_any_namespace_is() {
    for (excluded, standings) in [
        (&["bank".to_owned()][..], [Visibility::Hidden; 2]),
        (&[], [Visibility::Quiet, Visibility::Shown]),
    ] {
        let node = Node::new(excluded);
        let paths = [
            format!("/system.slice/crio-conmon-{}.scope", id('a')),
            format!("{}/system.slice/db.service", node.container('a').path),
        ];
        let workloads = paths.map(|path| Workload::new(&path, Some(node.class.clone()), None));
        assert_eq!(workloads.map(|workload| workload.naming(node.late()).visibility), standings);
    }
}
