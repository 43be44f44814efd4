use serde_json::Value;

use crate::{periods::*, server::Server, world::World};

/// The minute that was measured, in the zone of the tests.
pub const THEN: &str = "--at 2026-01-01T04:10";

pub struct Ran {
    pub status: Option<i32>,
    /// Both with each run of white space as one space.
    pub stdout: String,
    pub stderr: String,
}

impl Server {
    pub fn run(&self, words: &str) -> Ran {
        let output = self.plugin(words).output().unwrap();
        let text = |bytes: &[u8]| {
            String::from_utf8_lossy(bytes).split_whitespace().collect::<Vec<_>>().join(" ")
        };
        Ran {
            status: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    /// The nodes that have been asked since the last call.
    pub fn take_asked(&self) -> Vec<String> {
        let mut nodes: Vec<_> = self.log.lock().unwrap().drain(..).map(|(node, _)| node).collect();
        nodes.sort();
        nodes.dedup();
        nodes
    }
}

impl Ran {
    #[track_caller]
    pub fn says(&self, words: &str) -> &Self {
        assert!(self.stdout.contains(words), "no {words:?} in\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn notes(&self, words: &str) -> &Self {
        assert!(self.stderr.contains(words), "no {words:?} in\n{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn exits(&self, status: i32) -> &Self {
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.exits(0).stdout).unwrap()
    }
}

/// web, on `a`, calls api through its Service. Of api's pods, the one on `b` waits for db on `c`, which is
/// at its CPU limit. The other, on `d`, is well.
pub fn shop() -> World {
    let mut world = World::default();
    calls(world.measured("a"), "shop/web-0", "10.96.0.5:80", 0.3);
    calls(world.measured("b"), "shop/api-0", "10.0.3.7:5432", 0.3);
    is_throttled(world.measured("c"), "shop/db-0", 0.3);
    answers(world.measured("d"), "shop/api-1", 0.002);
    answers(world.measured("e"), "mail/smtp-0", 0.002);
    world.pod("shop/web-0", "a", "10.0.1.7");
    world.pod("shop/api-0", "b", "10.0.2.7");
    world.pod("shop/db-0", "c", "10.0.3.7");
    world.pod("shop/api-1", "d", "10.0.4.7");
    world.pod("mail/smtp-0", "e", "10.0.5.7");
    world.service("shop", "api", "10.96.0.5", &["api-0", "api-1"]);
    world
}

impl World {
    pub fn find_pod(&mut self, name: &str) -> &mut Value {
        let mut pods = self.objects.get_mut("pods").unwrap().iter_mut();
        pods.find(|pod| pod["metadata"]["name"] == name).unwrap()
    }

    pub fn delete_pod(&mut self, name: &str) {
        self.objects.get_mut("pods").unwrap().retain(|pod| pod["metadata"]["name"] != name);
    }
}
