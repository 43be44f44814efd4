//! Recordings from real Intel and AMD CPUs, which google/perf_data_converter published. They are
//! not part of this repository, so these tests report a skip unless they lie beside it, or in
//! `$STALLSCOPE_LBR_SAMPLES`.

use std::{env, fs, path::Path};

use serde_json::Value;

use crate::support::*;

fn check(
    name: &str,
    samples: usize,
    depth: usize,
    empty: usize,
    mispredicted: u64,
) -> Option<Value> {
    let beside = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/data/lbr");
    let named = env::var_os("STALLSCOPE_LBR_SAMPLES").map(Into::into);
    let Some(folder) = named.or_else(|| Some(beside()).filter(|folder| folder.exists())) else {
        report_skip(&format!("the public sample {name} is not here"));
        return None;
    };
    let folder = Folder::with(&fs::read(folder.join(name)).unwrap());
    let lines = folder.brstack();
    let depths: Vec<_> = lines.lines().map(|line| line.split_whitespace().count()).collect();
    assert_eq!(depths, vec![depth; samples]);
    folder.brstack_by_perf().inspect(|by_perf| assert_eq!(&lines, by_perf));
    folder.assert_edges_are_perfs();

    let total = folder.json(DATA)["total"].take();
    assert_eq!(total["samples"], samples);
    assert_eq!(total["branches"], samples * depth - empty);
    assert_eq!(total["mispredicted"], mispredicted);
    Some(total)
}

#[test]
fn an_intel_recording_reads_as_perf_reads_it() {
    let Some(total) = check("perf.data.branch-4.14", 13, 32, 29, 21) else { return };
    assert!(total["mean_cycles"].is_f64());
}

#[test]
fn an_amd_recording_reads_as_perf_reads_it_and_has_no_cycles() {
    let Some(total) = check("perf.data.branch_stack_spec", 8, 16, 0, 9) else { return };
    assert!(total["mean_cycles"].is_null());
}
