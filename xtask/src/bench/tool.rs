//! Starting the agent or a peer, and knowing when it has attached.

use std::collections::BTreeSet;
use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tempfile::NamedTempFile;

use super::bpf_stats::Held;
use super::cgroup::Cgroup;
use crate::process::{self, Owned};

const START_DEADLINE: Duration = Duration::from_secs(30);

pub struct Tool {
    pub name: &'static str,
    pub kind: Kind,
    pub program: PathBuf,
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    /// The programs whose time counts, if not all do.
    pub counted: &'static [&'static str],
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Ready when `/readyz` says so.
    Agent,
    /// Ready when all its programs are attached.
    Peer,
}

/// A tool that runs until this is dropped.
pub struct Running {
    process: Owned,
    stderr: NamedTempFile,
    pub time_to_ready: Duration,
}

impl Tool {
    /// The daemon, watching only `cgroup`, with some config keys set.
    pub fn agent(
        name: &'static str,
        binary: &Path,
        cgroup: &Cgroup,
        settings: &[(&str, &str)],
    ) -> Self {
        let args = [
            "run",
            "--listen",
            "127.0.0.1:0",
            "--debug-listen",
            "127.0.0.1:0",
            "--cgroup",
            &cgroup.path,
        ];
        let variable = |&(key, value): &(&str, &str)| {
            (format!("STALLSCOPE_{}", key.replace('.', "__").to_uppercase()), value.to_owned())
        };
        // Shedding would flatter it.
        let settings = [("overhead.budget_percent", "0")].iter().chain(settings);
        let (args, env) = (args.map(str::to_owned).into(), settings.map(variable).collect());
        Self { name, kind: Kind::Agent, program: binary.to_owned(), args, env, counted: &[] }
    }

    /// A program of libbpf-tools.
    pub fn peer(name: &'static str, args: &[&str]) -> Result<Self> {
        let (program, args) =
            (process::require(name, "libbpf-tools")?, args.iter().map(|&arg| arg.into()));
        Ok(Self {
            name,
            kind: Kind::Peer,
            program,
            args: args.collect(),
            env: Vec::new(),
            counted: &[],
        })
    }

    pub fn start(&self) -> Result<Running> {
        let stderr = NamedTempFile::new()?;
        let process = Owned::spawn(
            process::tied(&self.program)
                .args(&self.args)
                .envs(self.env.clone())
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(stderr.reopen()?),
        )?;
        let mut running = Running { process, stderr, time_to_ready: Duration::ZERO };
        let started = Instant::now();
        loop {
            sleep(Duration::from_millis(if self.kind == Kind::Agent { 10 } else { 100 }));
            if let Some(status) = running.process.try_wait()? {
                bail!("it ended ({status})\n{}", running.log());
            }
            if running.is_ready(self.kind) {
                running.time_to_ready = started.elapsed();
                return Ok(running);
            }
            ensure!(
                started.elapsed() < START_DEADLINE,
                "it was not ready after {START_DEADLINE:?}\n{}",
                running.log()
            );
        }
    }
}

impl Running {
    pub fn programs(&self) -> Result<BTreeSet<u32>> {
        Ok(Held::by(self.process.id())?.loaded)
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.stderr).unwrap_or_default()
    }

    /// The body of the agent's answer, if its status is 200.
    pub fn get(&self, path: &str) -> Result<String> {
        Ok(String::from_utf8(self.request(path, "")?)?)
    }

    /// Each of the `headers` ends its line.
    pub fn request(&self, path: &str, headers: &str) -> Result<Vec<u8>> {
        let address = self.address("listening on ")?;
        let mut stream = TcpStream::connect(address)?;
        stream.set_read_timeout(Some(START_DEADLINE))?;
        stream.write_all(format!("GET {path} HTTP/1.0\r\n{headers}\r\n").as_bytes())?;
        let mut head = Vec::new();
        stream.read_to_end(&mut head)?;
        let end =
            head.windows(4).position(|bytes| bytes == b"\r\n\r\n").context("no HTTP answer")?;
        let (body, head) = (head.split_off(end + 4), String::from_utf8_lossy(&head));
        ensure!(head.split(' ').nth(1) == Some("200"), "{path} answered {head}");
        Ok(body)
    }

    fn address(&self, marker: &str) -> Result<SocketAddr> {
        address_after(marker, &self.log()).context("it has not logged its address")
    }

    pub fn debug_address(&self) -> Result<SocketAddr> {
        self.address("debug routes on ")
    }

    /// The most that it has had resident.
    pub fn peak_bytes(&self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
        Ok(1024.0 * total(&status.replace(" kB", ""), "VmHWM:"))
    }

    /// The memory of it and its helpers, with the pages that they share counted once, and without BPF maps.
    pub fn unshared_bytes(&self) -> Result<f64> {
        let own = self.process.id();
        let mut kibibytes = 0.0;
        for process in fs::read_dir("/proc")? {
            let process = process?.path();
            let status = fs::read_to_string(process.join("status")).unwrap_or_default();
            if !["\nPid:", "\nPPid:"].iter().any(|key| status.contains(&format!("{key}\t{own}\n")))
            {
                continue;
            }
            let mut is_map = false;
            for line in fs::read_to_string(process.join("smaps"))?.lines() {
                if !line.starts_with(char::is_uppercase) {
                    is_map = line.ends_with("anon_inode:bpf-map");
                } else if !is_map {
                    kibibytes += total(line.trim_end_matches(" kB"), "Pss:");
                }
            }
        }
        Ok(1024.0 * kibibytes)
    }

    fn is_ready(&self, kind: Kind) -> bool {
        match kind {
            Kind::Agent => self.get("/readyz").is_ok(),
            Kind::Peer => Held::by(self.process.id())
                .is_ok_and(|held| !held.linked.is_empty() && held.linked == held.loaded),
        }
    }
}

fn address_after(marker: &str, log: &str) -> Option<SocketAddr> {
    let (_, rest) = log.split_once(marker)?;
    let rest = rest.trim_start_matches("http://");
    let end = rest.find(|c: char| !c.is_ascii_digit() && c != '.' && c != ':')?;
    rest[..end].trim_end_matches(['.', ':']).parse().ok()
}

/// The sum of the series in a scrape whose lines start with this.
pub fn total(scrape: &str, start: &str) -> f64 {
    let lines = scrape.lines().filter(|line| line.starts_with(start));
    lines.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum()
}
