//! Every kind of slow peer, and the healthy twins, staged at once before `explain` starts.

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::harness::{Recording, Test, case};
use crate::support::agent::Stallscope;
use crate::support::cgroup::Tree;
use crate::support::machine::{CAP_BPF, CAP_PERFMON};
use crate::support::network::Network;
use crate::support::report::{Diagnosis, Report, check_schema};
use crate::support::sys::Confinement;

pub fn tests() -> Vec<Test> {
    vec![
        case!(a_slow_peer_is_named_on_each_kind_of_socket),
        case!(of_several_peers_the_slow_one_is_named),
        case!(a_reply_that_was_awaited_before_the_agent_started_counts),
        case!(slow_and_dropped_lookups_name_the_resolver),
        case!(a_full_listen_queue_and_a_refusal_are_told_apart),
        case!(a_slow_command_is_named),
        case!(two_that_wait_for_each_other_are_a_cycle),
        case!(the_healthy_have_no_diagnosis),
    ]
}

/// Each with its cgroup, servers before their callers. `~` is a folder.
const PEERS: &[(&str, &str)] = &[
    ("quick", "--listen 127.0.0.1:1000"),
    ("slow4", "--listen 0.0.0.0:1001 --delay 400"),
    ("slow6", "--listen [::1]:1002 --delay 400"),
    ("slow-unix", "--listen ~/slow --delay 400"),
    ("silent", "--listen 127.0.0.1:1003 --delay 600000"),
    ("deaf", "--listen ~/deaf --deaf"),
    ("full", "--listen 127.0.0.1:1004 --backlog 1"),
    ("poll", "--listen 127.0.0.1:1005 --delay 1000"),
    ("files", "--listen 127.0.0.1:1006 --bytes 1000000 --spread 2000"),
    ("sink", "--listen 127.0.0.1:1007 --one-way"),
    ("quick-resolver", "--resolve 127.0.0.1:53"),
    ("slow-resolver", "--resolve 127.0.0.2:53 --delay 400"),
    ("dead-resolver", "--resolve 127.0.0.3:53 --delay 600000"),
    ("tcp4", "--listen 127.0.0.1:2000 --call 127.0.0.1:1001"),
    ("tcp6", "--listen [::]:2001 --call [::1]:1002 --fresh"),
    ("unix", "--listen ~/front --call ~/slow"),
    ("io_uring", "--listen 127.0.0.1:2002 --call 127.0.0.1:1001 --io-uring"),
    (
        "mixed",
        "--listen 127.0.0.1:2003 --call 127.0.0.1:1000 --call [::1]:1002 --call 127.0.0.1:1000",
    ),
    ("hung", "--listen 127.0.0.1:2004 --call 127.0.0.1:1003"),
    ("dns", "--listen 127.0.0.1:2005 --lookup 127.0.0.2:53"),
    ("musl", "--listen 127.0.0.1:2006 --lookup 127.0.0.3:53 --unconnected"),
    ("dropped", "--listen 127.0.0.1:2007 --call 127.0.0.1:1004"),
    ("refused", "--listen 127.0.0.1:2008 --call 127.0.0.1:9"),
    ("forks", "--listen 127.0.0.1:2009 --child 1"),
    ("ping", "--listen 127.0.0.1:2010 --call 127.0.0.1:2011 --serial"),
    ("pong", "--listen 127.0.0.1:2011 --call 127.0.0.1:2010"),
    (
        "healthy",
        "--listen 127.0.0.1:2012 --call 127.0.0.1:1000 --lookup 127.0.0.1:53 --watch 127.0.0.1:1003",
    ),
    ("slow-by-itself", "--listen 127.0.0.1:2013 --delay 400 --watch 127.0.0.1:1005"),
    ("forwards", "--listen 127.0.0.1:2014 --call 127.0.0.1:1007 --one-way"),
    ("unread", "--call ~/deaf"),
    ("pool", "--call 127.0.0.1:1000 --clients 4 --pause 600000"),
    ("pops", "--call 127.0.0.1:1003"),
    ("polls", "--call 127.0.0.1:1005 --pause 0"),
    ("downloads", "--call 127.0.0.1:1006 --bytes 1000000"),
    ("clients", "--call 127.0.0.1:2014 --one-way"),
    ("clients", "--call 127.0.0.1:2007 --clients 8"),
    ("clients", "--call ~/front"),
];
/// Each of these has one client.
const SERVED: [u16; 11] = [2000, 2001, 2002, 2003, 2004, 2005, 2006, 2008, 2009, 2010, 2012];

struct Run {
    scope: String,
    folder: String,
    report: Report,
}

static RUN: Recording<Run> = Recording::of(|| {
    let (tree, network, sockets) = (Tree::new()?, Network::new()?, TempDir::new()?);
    let folder = sockets.path().display().to_string();
    let clients = SERVED.into_iter().chain([2013]).map(|port| format!("--call 127.0.0.1:{port}"));
    let all = PEERS.iter().map(|&(name, arguments)| (name, arguments.replace('~', &folder)));
    let all = all.chain(clients.map(|arguments| ("clients", arguments)));
    let _peers: Vec<_> = all
        .map(|(name, arguments)| network.peer(&tree.child(name)?, &arguments))
        .collect::<Result<_>>()?;
    let explain = Stallscope::command(&["explain", "--json", "--duration", "6s"])
        .set("scope.cgroups", &tree.path())
        .stackless_in_guests()
        .set("collectors.sockets.enabled", "true");
    // What the chart grants. Where there is no fentry, it grants more.
    let least = Confinement::User { capabilities: &[CAP_BPF, CAP_PERFMON], memlock: u64::MAX };
    let explain = if cfg!(target_arch = "x86_64") { explain.confined(least) } else { explain };
    let output = explain.output()?;
    check_schema(&output.exits(0)?.json()?)?;
    ensure!(!output.stderr.contains("socket"), "{}", output.stderr);
    Ok(Run { scope: tree.path(), folder, report: Report::parse(&output.stdout)? })
});

/// Its first about peers. An emulated guest can be short of CPU as well.
fn diagnosis(name: &str) -> Result<Option<&'static Diagnosis>> {
    let run = RUN.get()?;
    let all = &run.report.row(&format!("{}/{name}", run.scope))?.diagnoses;
    Ok(all.iter().find(|one| !one.kind.starts_with("cpu_")))
}

fn has(
    name: &str,
    kind: &str,
    culprit: Option<&str>,
    resource: &str,
) -> Result<&'static Diagnosis> {
    let run = RUN.get()?;
    let found = diagnosis(name)?.with_context(|| format!("{name} has no diagnosis"))?;
    let culprit = culprit.map(|culprit| format!("{}/{culprit}", run.scope));
    let expected = (kind, &culprit, &Some(resource.replace('~', &run.folder)));
    ensure!((&*found.kind, &found.culprit, &found.resource) == expected, "{name}: {found:#?}");
    ensure!(found.confidence != "possible", "{name}: {found:#?}");
    Ok(found)
}

fn a_slow_peer_is_named_on_each_kind_of_socket() -> Result<()> {
    has("tcp4", "slow_peer", Some("slow4"), "127.0.0.1:1001")?;
    has("tcp6", "slow_peer", Some("slow6"), "[::1]:1002")?;
    has("unix", "slow_peer", Some("slow-unix"), "~/slow")?;
    has("io_uring", "slow_peer", Some("slow4"), "127.0.0.1:1001").map(drop)
}

fn of_several_peers_the_slow_one_is_named() -> Result<()> {
    has("mixed", "slow_peer", Some("slow6"), "[::1]:1002").map(drop)
}

fn a_reply_that_was_awaited_before_the_agent_started_counts() -> Result<()> {
    has("hung", "slow_peer", Some("silent"), "127.0.0.1:1003")?;
    has("unread", "slow_peer", Some("deaf"), "~/deaf").map(drop)
}

fn slow_and_dropped_lookups_name_the_resolver() -> Result<()> {
    has("dns", "dns", Some("slow-resolver"), "127.0.0.2:53")?;
    has("musl", "dns", Some("dead-resolver"), "127.0.0.3:53").map(drop)
}

fn a_full_listen_queue_and_a_refusal_are_told_apart() -> Result<()> {
    let dropped = has("dropped", "connect", Some("full"), "127.0.0.1:1004")?;
    ensure!(dropped.summary.contains("listen queue"), "{dropped:#?}");
    let refused = has("refused", "connect", None, "127.0.0.1:9")?;
    ensure!(refused.summary.contains("is refused"), "{refused:#?}");
    Ok(())
}

fn a_slow_command_is_named() -> Result<()> {
    has("forks", "child", None, "sleep").map(drop)
}

fn two_that_wait_for_each_other_are_a_cycle() -> Result<()> {
    let found = has("ping", "slow_peer", Some("pong"), "127.0.0.1:2011")?;
    ensure!(found.summary.contains("in a cycle"), "{found:#?}");
    Ok(())
}

fn the_healthy_have_no_diagnosis() -> Result<()> {
    let servers =
        ["quick", "slow4", "poll", "files", "sink", "healthy", "slow-by-itself", "forwards"];
    for name in servers.into_iter().chain(["pool", "pops", "polls", "downloads"]) {
        let found = diagnosis(name)?;
        ensure!(found.is_none(), "{name}: {found:#?}");
    }
    Ok(())
}
