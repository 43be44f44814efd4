//! Files from real machines, which other projects published. They are not part of this
//! repository, so these tests report a skip unless they lie beside it.

use std::{
    fs,
    io::{self, Write},
    path::Path,
};

use crate::support::*;

fn sample(name: &str) -> Option<String> {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let folder = workspace.join("../shared/data/schedstat");
    if !folder.exists() {
        // Unlike `eprintln!`, this gets past the harness's capture.
        let _ = writeln!(io::stderr(), "skipped: the public sample {name} is not here");
        return None;
    }
    Some(fs::read_to_string(folder.join(name)).unwrap())
}

#[test]
fn eight_cpus_with_smt_read_as_their_columns_say() {
    let Some(text) = sample("v15-snap-8cpu-smt.txt") else { return };
    let column = |head: &str, index: usize| -> f64 {
        let lines = text.lines().filter(|line| line.starts_with(head));
        lines.map(|line| line.split(' ').nth(index).unwrap().parse::<f64>().unwrap()).sum()
    };
    let machine = Machine::new(&text);
    fs::remove_dir_all(machine.path("sys")).unwrap();
    let scrape = machine.start(&[]).scrape("degraded");
    assert_eq!(scrape.get("running_seconds", "cpu=7"), Some(column("cpu7", 7) / 1e9));
    for (labels, head, index) in
        [("domain=SPAN2,idle=idle", "domain0", 2), ("domain=SPAN8,idle=busy", "domain1", 10)]
    {
        assert_eq!(scrape.get("balance_attempts", labels), Some(column(head, index)));
    }
}

#[test]
fn wakeups_that_have_wrapped_are_counted_across_the_wrap() {
    let Some(text) = sample("v15-node_exporter-2cpu-wrapped.txt") else { return };
    let wakeups = text.lines().find_map(|line| line.strip_prefix("cpu1 ")?.split(' ').nth(4));
    let wakeups: u64 = wakeups.unwrap().parse().unwrap();
    let machine = Machine::new(&text);
    machine.write("earlier", text.replace(&format!(" {wakeups} "), " 4294967196 "));
    let report = machine.json(&["report", "earlier", SCHEDSTAT]);
    assert_eq!(report["cpus"][1]["ttwu_count"], wakeups + 100);
}
