//! How fast a synthetic `perf.data` is decoded and aggregated, beside perf on the same file.

#[path = "../../../agent/tests/lbr/synthetic.rs"]
#[expect(dead_code, reason = "the tests write more kinds of records")]
mod synthetic;

use std::fs;
use std::path::Path;
use std::process::Stdio;

use anyhow::{Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use serde_json::Value;

use self::synthetic::{ANY, BRANCH_STACK, PERIOD, Random, Recording};
use super::Options;
use super::summary::cell;
use crate::process;

const SAMPLES: u64 = 200_000;
const DEPTH: u64 = 32;
const CPUS: u64 = 8;
const PER_ROUND: u64 = 250;
/// The second is many times what the table of edges holds.
const DISTINCT_EDGES: [u64; 2] = [20_000, 2_000_000];
const PEER: &str = "perf script -F brstack";

/// Eight processes, each on its own CPU. Edges are drawn one by one, which caches like less than
/// the loops of a real program; the first few are drawn most.
fn generate(edges: u64) -> Vec<u8> {
    let (mut recording, mut random) = (Recording::new(&[(BRANCH_STACK | PERIOD, ANY)]), Random(1));
    let start = |library: u64| 0x7f00_0000_0000 + (library << 32);
    for (pid, library) in
        (1..=CPUS as u32).flat_map(|pid| (0..4).map(move |library| (pid, library)))
    {
        recording.map(1, pid, [start(library), 1 << 30, 0], &format!("/synthetic/lib{library}.so"));
    }
    for sample in 0..SAMPLES {
        let (round, cpu) = (sample / (PER_ROUND * CPUS), sample / PER_ROUND % CPUS);
        let entry = |_| {
            let limit = 1 + random.below(edges);
            let edge = random.below(limit);
            let from = start(edge % 4) + edge * 16;
            [from, from + 64, (1 + u64::from(random.below(20) > 0)) | random.below(40) << 4]
        };
        let time = 2 + (round * PER_ROUND + sample % PER_ROUND) * CPUS + cpu;
        recording.sample(0, time, 1 + cpu as u32, &(0..DEPTH).map(entry).collect::<Vec<_>>());
        if (sample + 1) % (PER_ROUND * CPUS) == 0 {
            recording.end_round();
        }
    }
    recording.file()
}

/// CPU time, which other work on the machine disturbs less. Each tool has one thread.
fn children_seconds() -> Result<f64> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    Ok((usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6)
}

pub fn run(agent: &Path, options: &Options) -> Result<()> {
    let perf = process::require("perf", "linux-perf")?;
    let tools = [
        (PEER, &*perf, "script -F brstack -i perf.data"),
        ("stallscope lbr report", agent, "lbr report perf.data"),
        ("stallscope lbr report --format brstack", agent, "lbr report --format brstack perf.data"),
    ];
    let (folder, entries) = (tempfile::tempdir()?, SAMPLES * DEPTH);
    let command = |program: &Path, line: &str| -> Result<_> {
        let mut command = process::tied(&std::path::absolute(program)?);
        command.args(line.split(' ')).current_dir(&folder).env("DEBUGINFOD_URLS", "");
        Ok(command)
    };
    for edges in DISTINCT_EDGES {
        fs::write(folder.path().join("perf.data"), generate(edges))?;
        let report = command(agent, "lbr report --json perf.data")?.output()?.stdout;
        let counted = &serde_json::from_slice::<Value>(&report)?["total"]["branches"];
        ensure!(*counted == entries, "the agent counted {counted} of {entries} entries");

        let mut seconds = vec![Vec::new(); tools.len()];
        for _ in 0..options.rounds {
            for ((name, program, line), seconds) in tools.iter().zip(&mut seconds) {
                let start = children_seconds()?;
                let status = command(program, line)?.stdout(Stdio::null()).status()?;
                ensure!(status.success(), "{name} ended with {status}");
                seconds.push(children_seconds()? - start);
            }
        }
        let rounds = options.rounds;
        println!(
            "\n{entries} synthetic entries from {edges} edges: median (lowest-highest) of {rounds} rounds"
        );
        println!("{:<40}{:<20}times as fast as perf", "", "million / CPU s");
        for ((name, ..), own) in tools.iter().zip(&seconds) {
            let rate = cell(own.iter().map(|seconds| entries as f64 / seconds / 1e6), 1);
            let ratio = cell(own.iter().zip(&seconds[0]).map(|(own, peer)| peer / own), 1);
            println!("{name:<40}{rate}{}", ratio.trim_end());
        }
    }
    Ok(())
}
