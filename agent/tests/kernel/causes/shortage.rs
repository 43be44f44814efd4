//! A node that runs short of memory, as the daemon sees it.

use anyhow::{Context, Result, ensure};

use crate::harness::{Test, case};
use crate::support::agent::Stallscope;
use crate::support::cgroup::Tree;
use crate::support::clock::{sleep, wait_for_start};
use crate::support::disks::Disk;

use crate::support::toil;

pub fn tests() -> Vec<Test> {
    vec![case!(the_neighbour_that_grew_is_blamed).thorough()]
}

fn the_neighbour_that_grew_is_blamed() -> Result<()> {
    let tree = Tree::controlled_by("memory")?;
    let (victim, grower) = (tree.child("victim")?, tree.child("grower")?);
    let disk = Disk::new(8.0, 8, false)?;
    disk.tune("read_ahead_kb", "1024")?;
    let daemon = Stallscope::daemon(&tree).stackless_in_guests().with_causes();
    let agent = daemon.set("metrics.min_age", "0s").start()?;
    // Enough is left for the guest to stay responsive, and too little for the reader.
    let _grower = toil::start(&grower, "grow 128")?;
    let _reader = toil::start(&victim, &format!("read in-order {} 384", disk.path()))?;
    let (victim, grower) = (victim.path(), grower.path());
    let labels = [("cgroup", &*victim), ("kind", "memory_node"), ("culprit", &grower)];
    let counted = wait_for_start("the diagnosis", || {
        sleep(2.0);
        Ok(agent.scrape()?.value("stallscope_diagnosed_seconds_total", &labels).is_some())
    });
    counted.with_context(|| agent.process.log_for_report())?;
    let log = agent.process.stderr()?;
    ensure!(log.contains(&format!("short of memory, of which {grower} has taken")), "{log}");
    Ok(())
}
