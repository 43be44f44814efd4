//! Names of pods, containers and units, and the settings that choose among them.

mod api;
mod commands;
mod series;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use crate::harness::Test;
use crate::support::agent::Stallscope;
use crate::support::cgroup::Tree;
use crate::support::pods::{Node, Pod};
use crate::support::scrape::Scrape;
use crate::support::workload::Workload;

const THREADS: &str = "stallscope_threads";
const BLAME: &str = "stallscope_runqueue_blame_seconds_total";
const WEB: &str = "web-5dd5756b68-x7k2p";

pub fn tests() -> Vec<Test> {
    let others = api::tests().into_iter().chain(commands::tests());
    others.map(Test::host_only).chain(series::tests()).collect()
}

/// `shop/WEB` shares a CPU with `batch/crunch-0`. It has a sidecar, a sandbox and a second replica.
struct Contest {
    _workloads: Vec<Workload>,
    web: Pod,
    node: Node,
    tree: Tree,
}

impl Contest {
    fn new() -> Result<Self> {
        let tree = Tree::new()?;
        let node = Node::new(&tree)?;
        let web = node.pod("shop", WEB)?;
        let workloads = vec![
            Workload::spinning(&web.container("app")?)?,
            Workload::asleep(&web.container("proxy")?, 2)?,
            Workload::asleep(&web.unnamed()?.cgroup, 1)?,
            Workload::asleep(&node.pod("shop", "web-5dd5756b68-b8n6w")?.container("app")?, 4)?,
            Workload::spinning(&node.pod("batch", "crunch-0")?.container("job")?)?,
        ];
        Ok(Self { _workloads: workloads, web, node, tree })
    }

    fn daemon(&self) -> Stallscope {
        self.node.shown_to(Stallscope::daemon(&self.tree).stackless_in_guests())
    }
}

/// Checks every workload's labels, in their alphabetical order, and its threads.
fn has_workloads(scrape: &Scrape, expected: &[&str]) -> Result<()> {
    let expected: BTreeSet<_> = expected.iter().map(ToString::to_string).collect();
    let found = workloads(scrape);
    ensure!(found == expected, "expected {expected:#?}, but found {found:#?}");
    Ok(())
}

fn workloads(scrape: &Scrape) -> BTreeSet<String> {
    let all = scrape.select(THREADS, &[]).map(|(series, threads)| {
        let labels = series.labels.iter().map(|(name, value)| format!("{name}={value} "));
        format!("{}{threads}", labels.collect::<String>())
    });
    all.collect()
}
