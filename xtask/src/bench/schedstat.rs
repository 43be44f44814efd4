//! The cost of one poll of `/proc/schedstat`, over generated files, beside a plain read of them.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use nix::time::{ClockId, clock_gettime};

use super::Options;
use super::summary::Summary;
use crate::process::{self, Owned};

const SIZES: [u64; 6] = [64, 128, 256, 512, 1024, 2048];
const POLLS: u32 = 20;

pub fn run(agent: &Path, options: &Options) -> Result<()> {
    println!("CPU time, as median (least-most) of {} rounds of {POLLS} polls", options.rounds);
    let row = |cells: [&str; 6]| {
        let [cpus, size, poll, each, read, ratio] = cells;
        println!("{cpus:>5}{size:>10}{poll:>22}{each:>20}{read:>20}{ratio:>20}");
    };
    row(["CPUs", "file KiB", "poll ms", "poll µs per CPU", "read ms", "poll / read"]);
    for cpus in SIZES {
        let root = tempfile::tempdir()?;
        let (file, text) = (root.path().join("schedstat"), generate(cpus)?);
        fs::write(&file, &text)?;
        let agent = Agent::start(agent, root.path())?;
        agent.poll(cpus)?;
        let mut rounds = Vec::new();
        for _ in 0..options.rounds {
            let before = agent.milliseconds()?;
            (0..POLLS).try_for_each(|_| agent.poll(cpus))?;
            let poll = (agent.milliseconds()? - before) / f64::from(POLLS);
            rounds.push((poll, plain_read(&file)?));
        }
        let column = |digits: usize, figure: &dyn Fn(f64, f64) -> f64| {
            let summary = Summary::of(rounds.iter().map(|&(poll, read)| figure(poll, read)));
            summary.map(|summary| format!("{summary:.digits$}")).unwrap_or_default()
        };
        row([
            &cpus.to_string(),
            &(text.len() / 1024).to_string(),
            &column(2, &|poll, _| poll),
            &column(1, &|poll, _| poll * 1e3 / cpus as f64),
            &column(2, &|_, read| read),
            &column(0, &|poll, read| poll / read),
        ]);
    }
    Ok(())
}

/// Version 17 with four levels. Counters have from one to ten digits, but for the seven that are always 0.
fn generate(cpus: u64) -> Result<String> {
    let mut text = "version 17\ntimestamp 4400000000\n".to_owned();
    for cpu in 0..cpus {
        let counter =
            |column: u64| (4_000_000_000 + cpu) / 10_u64.pow(((cpu + column) % 10) as u32);
        write!(text, "cpu{cpu} {} 0", counter(0))?;
        (1..5).try_for_each(|column| write!(text, " {}", counter(column)))?;
        writeln!(text, " 2045936778163039 343796328169361 4767485306")?;
        let levels = [("SMT", 2), ("MC", 16), ("PKG", cpus / 2), ("NUMA", cpus)];
        for (index, (name, width)) in levels.into_iter().enumerate() {
            let first = cpu / width * width;
            write!(text, "domain{index} {name} {}", mask(first..first + width, cpus))?;
            (0..36).try_for_each(|column| write!(text, " {}", counter(column)))?;
            writeln!(text, " 0 0 0 0 0 0 {} {} 0", counter(1), counter(2))?;
        }
    }
    Ok(text)
}

fn mask(span: Range<u64>, cpus: u64) -> String {
    let word = |index| {
        (0..32)
            .filter(|bit| span.contains(&(index * 32 + bit)))
            .map(|bit| 1_u32 << bit)
            .sum::<u32>()
    };
    let words: Vec<_> = (0..cpus / 32).rev().map(|index| format!("{:08x}", word(index))).collect();
    words.join(",")
}

/// Milliseconds of CPU time to read the file into a buffer that is already there.
fn plain_read(file: &Path) -> Result<f64> {
    let now = || clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map(std::time::Duration::from);
    let mut buffer = fs::read(file)?;
    let start = now()?;
    for _ in 0..POLLS {
        buffer.clear();
        File::open(file)?.read_to_end(&mut buffer)?;
    }
    Ok((now()? - start).as_secs_f64() * 1e3 / f64::from(POLLS))
}

/// The daemon with only this collector.
struct Agent {
    process: Owned,
    address: String,
}

impl Agent {
    fn start(binary: &Path, procfs: &Path) -> Result<Self> {
        let mut process = Owned::spawn(
            process::tied(binary)
                .args(["run", "--listen", "127.0.0.1:0"])
                .env("STALLSCOPE_HOST__PROCFS", procfs)
                .env("STALLSCOPE_HTTP__DEBUG_LISTEN", "127.0.0.1:0")
                .env("STALLSCOPE_COLLECTORS__OFFCPU__ENABLED", "false")
                .env("STALLSCOPE_COLLECTORS__PRESSURE__ENABLED", "false")
                .stderr(Stdio::piped()),
        )?;
        let mut address = None;
        for line in BufReader::new(process.stderr.as_mut().context("no stderr")?).lines() {
            let line = line?;
            if let Some((_, rest)) = line.split_once("listening on ") {
                address = Some(rest.trim().to_owned());
            } else if line.contains("collector is") && line.contains("schedstat") {
                break;
            }
        }
        Ok(Self { process, address: address.context("the agent didn't start")? })
    }

    /// A scrape, which makes the collector poll. It fails unless the whole file was read.
    fn poll(&self, cpus: u64) -> Result<()> {
        let mut stream = TcpStream::connect(&self.address)?;
        stream.write_all(b"GET /metrics HTTP/1.0\r\nHost: localhost\r\n\r\n")?;
        let mut response = String::new();
        stream.read_to_string(&mut response)?;
        let last = format!("_running_seconds_total{{cpu=\"{}\"}}", cpus - 1);
        for series in [&last, "_balance_attempts_total{domain=\"NUMA\""] {
            ensure!(response.contains(series), "the agent exported no {series}");
        }
        Ok(())
    }

    /// The CPU time of the collector's thread, which reads, parses, subtracts and stores.
    fn milliseconds(&self) -> Result<f64> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.process.id()))?;
        let is_collector = |thread: &PathBuf| {
            fs::read_to_string(thread.join("comm")).is_ok_and(|name| name == "schedstat\n")
        };
        let thread = threads.flatten().map(|entry| entry.path()).find(is_collector);
        let times =
            fs::read_to_string(thread.context("the collector has ended")?.join("schedstat"))
                .context("this benchmark needs a kernel with CONFIG_SCHED_INFO")?;
        Ok(times.split(' ').next().unwrap_or_default().parse::<f64>()? / 1e6)
    }
}
