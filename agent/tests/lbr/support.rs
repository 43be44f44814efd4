//! Runs the binary, and perf beside it, in a folder of their own.

use std::{
    collections::BTreeMap,
    env, fs,
    io::{self, Write},
    path::PathBuf,
    process::Command,
};

use serde_json::Value;
use tempfile::TempDir;

pub const DATA: &str = "perf.data";

pub fn report_skip(reason: &str) {
    // Unlike `eprintln!`, this gets past the harness's capture.
    let _ = writeln!(io::stderr(), "skipped: {reason}");
}

pub struct Folder(TempDir);

impl Folder {
    pub fn with(data: &[u8]) -> Self {
        let folder = Self(TempDir::new().unwrap());
        fs::write(folder.path(DATA), data).unwrap();
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn report(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_stallscope"));
        command.args(["lbr", "report"]).args(args).current_dir(&self.0).env_clear();
        command
    }

    /// Its stdout and stderr.
    pub fn run(&self, args: &[&str], status: i32) -> (String, String) {
        let output = self.report(args).output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|all| String::from_utf8(all).unwrap());
        assert_eq!(output.status.code(), Some(status), "{stderr}");
        (stdout, stderr)
    }

    pub fn json(&self, file: &str) -> Value {
        serde_json::from_str(&self.run(&[file, "--json", "--top", "1000"], 0).0).unwrap()
    }

    pub fn brstack(&self) -> String {
        self.run(&[DATA, "--format", "brstack"], 0).0
    }

    /// `None` without perf, which with `CI=true` is a failure.
    pub fn perf(&self, line: &str) -> Option<String> {
        let mut perf = Command::new("perf");
        // It keeps a cache of binaries in the home folder, and may ask a server for more.
        perf.args(line.split(' ')).env("HOME", self.0.path()).env("DEBUGINFOD_URLS", "");
        let Ok(output) = perf.current_dir(&self.0).output() else {
            assert!(env::var("CI").as_deref() != Ok("true"), "perf is not installed");
            report_skip("perf is not installed");
            return None;
        };
        assert!(
            output.status.success(),
            "perf {line}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Some(String::from_utf8(output.stdout).unwrap())
    }

    /// What `perf script` prints, without the field that versions after 6.1 add to each entry.
    pub fn brstack_by_perf(&self) -> Option<String> {
        let trim = |entry: &str| entry.split('/').take(7).collect::<Vec<_>>().join("/");
        let line = |line: &str| line.split(' ').map(trim).collect::<Vec<_>>().join(" ") + "\n";
        Some(self.perf(&format!("script -i {DATA} -F brstack"))?.lines().map(line).collect())
    }

    /// Checks every edge's counts against the offsets that perf finds.
    pub fn assert_edges_are_perfs(&self) {
        let Some(text) = self.perf(&format!("script -i {DATA} -F ip,dso,brstackoff")) else {
            return;
        };
        let mut expected: BTreeMap<[String; 2], [u64; 3]> = BTreeMap::new();
        for entry in text.split_whitespace().filter(|word| word.starts_with("0x")) {
            // OFFSET(FILE)/OFFSET(FILE)/VERDICT/-/-/CYCLES/
            let [from, to, flags] = entry.split(")/").collect::<Vec<_>>()[..] else {
                panic!("{entry}")
            };
            let ends = [from, to].map(|end| match end.split_once('(').unwrap() {
                (address, "[unknown]") => address.to_owned(),
                (offset, path) => {
                    let name = path.rsplit('/').next().unwrap().trim_matches(['[', ']']);
                    format!("[{name}]+{offset}")
                }
            });
            if ends != ["0x0", "0x0"] {
                let flags: Vec<_> = flags.split('/').collect();
                let [count, mispredicted, cycles] = expected.entry(ends).or_default();
                (*count, *mispredicted) = (*count + 1, *mispredicted + u64::from(flags[0] == "M"));
                *cycles = flags[3].parse::<u64>().unwrap().max(*cycles);
            }
        }
        let report = self.json(DATA);
        let edges = report["hottest"].as_array().unwrap();
        assert!(!edges.is_empty() && edges.len() == expected.len(), "{expected:?}\n{report:#}");
        for edge in edges {
            let ends = ["from", "to"].map(|end| edge[end].as_str().unwrap().to_owned());
            let [count, mispredicted, most_cycles] =
                *expected.get(&ends).unwrap_or_else(|| panic!("{edge}"));
            assert_eq!(edge["branches"], count, "{edge}");
            assert_eq!(edge["mispredicted"].as_u64().unwrap_or(0), mispredicted, "{edge}");
            let cycles = edge["mean_cycles"].as_f64();
            assert!(cycles.map_or(most_cycles == 0, |mean| mean <= most_cycles as f64), "{edge}");
        }
    }
}

#[track_caller]
pub fn assert_mentions(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}
