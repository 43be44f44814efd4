//! The plugin's time and memory against 50 and 500 stand-in agents.

#[path = "../tests/plugin/periods.rs"]
mod periods;
#[path = "../tests/plugin/server.rs"]
mod server;
#[expect(dead_code, reason = "only the tests have agents that fail")]
#[path = "../tests/plugin/world.rs"]
mod world;

use std::{
    fs,
    process::Stdio,
    thread::sleep,
    time::{Duration, Instant},
};

use self::{periods::*, server::Server, world::World};

const PODS: usize = 100;
const ROUNDS: usize = 3;
/// Each request to an agent takes two of these.
const ROUND_TRIP: Duration = Duration::from_millis(50);

/// On each node, so many `victims` wait for one database that is at its CPU limit.
fn world(nodes: usize, victims: usize) -> World {
    let mut world = World { delay: ROUND_TRIP, ..World::default() };
    for node in 0..nodes {
        let name = format!("node-{node}");
        (0..PODS).for_each(|pod| {
            answers(world.measured(&name), &format!("calm/app{pod}-{node}"), 0.002)
        });
        (0..victims).for_each(|pod| {
            calls(world.measured(&name), &format!("shop/api{pod}-{node}"), "10.96.0.5:5432", 0.3)
        });
        world.pod(&format!("shop/api0-{node}"), &name, "");
    }
    is_throttled(world.measured("database"), "shop/db-0", 0.3);
    world.pod("shop/db-0", "database", "10.0.3.7");
    world.service("shop", "db", "10.96.0.5", &["db-0"]);
    world
}

/// Seconds, and the most resident memory in MB.
fn measure(server: &Server, words: &str, expected: &str) -> [f64; 2] {
    let output = server.folder.path().join("output");
    let started = Instant::now();
    let mut command = server.plugin(words);
    let mut plugin =
        command.stdout(fs::File::create(&output).unwrap()).stderr(Stdio::null()).spawn().unwrap();
    let mut peak = 0.0;
    while plugin.try_wait().unwrap().is_none() {
        let status =
            fs::read_to_string(format!("/proc/{}/status", plugin.id())).unwrap_or_default();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        peak =
            line.and_then(|line| line.trim_end_matches("kB").trim().parse().ok()).unwrap_or(peak);
        sleep(Duration::from_millis(2));
    }
    let seconds = started.elapsed().as_secs_f64();
    let text = fs::read_to_string(output).unwrap().replace('\n', " ");
    assert!(text.contains(expected) && server.log.lock().unwrap().drain(..).count() > 1, "{text}");
    [seconds, peak * 1024.0 / 1e6]
}

fn main() {
    println!("{:28}{:>8}{:>18}{:>18}{:>16}", "", "Victims", "50 nodes", "500 nodes", "Ratio");
    for victims in [1, PODS] {
        let servers = [50, 500].map(|nodes| Server::start(world(nodes, victims)));
        for (words, expected) in [
            ("explain api0 --since 8h", "share one root cause"),
            ("top", "shop/db-0/app is at its"),
            ("incidents", "Also shop/api"),
            ("doctor", "1 nodes."),
        ] {
            let [small, large] = servers.each_ref().map(|server| {
                let mut rounds = [(); ROUNDS].map(|()| measure(server, words, expected));
                rounds.sort_by(|a, b| a[0].total_cmp(&b[0]));
                rounds[ROUNDS / 2]
            });
            let cell =
                |[seconds, megabytes]: [f64; 2]| format!("{seconds:.1} s, {megabytes:.0} MB");
            let ratio = format!("{:.1}, {:.1}", large[0] / small[0], large[1] / small[1]);
            println!("{words:28}{victims:>8}{:>18}{:>18}{ratio:>16}", cell(small), cell(large));
        }
    }
}
