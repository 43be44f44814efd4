//! A made-up machine, and the binary running on it.

use std::{
    fs::{self, File},
    io::{Read, Write},
    net::TcpStream,
    path::PathBuf,
    process::{Child, Command},
    thread,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{SIGTERM, kill},
    unistd::Pid,
};
use serde_json::Value;
use tempfile::TempDir;

pub const SCHEDSTAT: &str = "proc/schedstat";
pub const SYSCTL: &str = "proc/sys/kernel/sched_schedstats";

/// A CPU line whose counters are multiples of `n`.
pub fn cpu(id: u32, n: u64) -> String {
    let columns = [1, 0, 200, 50, 80, 60, 2_000_000_000, 500_000_000, 150];
    format!("cpu{id}{}\n", columns.map(|step| format!(" {}", step * n)).concat())
}

/// A domain line with `100 * n` busy, `1000 * n` idle and `10 * n` newidle attempts, laid out as the
/// kernel's `sched-stats.rst` has it for each version.
pub fn domain(version: u32, index: u32, name: &str, mask: &str, n: u64) -> String {
    let imbalance: &[u64] = if version >= 17 { &[11, 12, 13, 14] } else { &[50] };
    let group = |attempts: u64| [&[attempts, attempts - 6, 2], imbalance, &[8, 1, 3, 4]].concat();
    let order = if version == 15 { [1000, 100, 10] } else { [100, 1000, 10] };
    let columns = [order.map(group).concat(), vec![7, 2, 5, 0, 0, 0, 0, 0, 0, 20, 9, 0]].concat();
    let numbers: String = columns.iter().map(|step| format!(" {}", step * n)).collect();
    let name = if version >= 17 { format!(" {name}") } else { String::new() };
    format!("domain{index}{name} {mask}{numbers}\n")
}

pub fn header(version: u32, n: u64) -> String {
    format!("version {version}\ntimestamp {}\n", 4_300_000_000 + 1000 * n)
}

/// The file of two cores with two threads each, after `n` periods of 1,000 jiffies.
pub fn four_cpus(version: u32, n: u64) -> String {
    let lines = |id| {
        let core = if id < 2 { "3" } else { "c" };
        cpu(id, n) + &domain(version, 0, "SMT", core, n) + &domain(version, 1, "MC", "f", n)
    };
    header(version, n) + &(0..4).map(lines).collect::<String>()
}

pub struct Machine(TempDir);

impl Machine {
    /// It has the topology of [`four_cpus`], and its sysctl is on.
    pub fn new(schedstat: &str) -> Self {
        let machine = Self(TempDir::new().unwrap());
        machine.write(SCHEDSTAT, schedstat);
        machine.write(SYSCTL, "1\n");
        for (id, core) in ["3", "3", "c", "c"].iter().enumerate() {
            let folder = format!("sys/devices/system/cpu/cpu{id}");
            machine.write(&format!("{folder}/topology/thread_siblings"), core);
            machine.write(&format!("{folder}/cache/index0/shared_cpu_map"), core);
            machine.write(&format!("{folder}/cache/index3/shared_cpu_map"), "f");
        }
        machine
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path("draft"), contents).unwrap();
        fs::rename(self.path("draft"), self.path(name)).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn stallscope(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_stallscope"));
        command
            .args(args)
            .current_dir(&self.0)
            .env("STALLSCOPE_HOST__PROCFS", self.path("proc"))
            .env("STALLSCOPE_HOST__SYSFS", self.path("sys"))
            .env("STALLSCOPE_HTTP__DEBUG_LISTEN", "127.0.0.1:0")
            .env("STALLSCOPE_COLLECTORS__OFFCPU__ENABLED", "false");
        command
    }

    /// Runs `stallscope schedstat`, requires the status, and returns stdout and stderr.
    pub fn run(&self, args: &[&str], status: i32) -> (String, String) {
        let output = self.stallscope(&["schedstat"]).args(args).output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|b| String::from_utf8(b).unwrap());
        assert_eq!(output.status.code(), Some(status), "{args:?}\n{stdout}{stderr}");
        (stdout, stderr)
    }

    pub fn json(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.run(&[args, &["--json"]].concat(), 0).0).unwrap()
    }

    /// Starts the daemon with these keys of `[collectors.schedstat]` set to true.
    pub fn start(&self, keys: &[&str]) -> Agent {
        let mut command = self.stallscope(&["run", "--listen", "127.0.0.1:0"]);
        for key in keys {
            command
                .env(format!("STALLSCOPE_COLLECTORS__SCHEDSTAT__{}", key.to_uppercase()), "true");
        }
        let log = self.path("log");
        let agent =
            Agent { child: command.stderr(File::create(&log).unwrap()).spawn().unwrap(), log };
        wait_until(|| agent.get("/readyz").is_some());
        agent
    }
}

pub fn wait_until(holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "waited for a minute");
        thread::sleep(Duration::from_millis(10));
    }
}

pub fn terminate(child: &mut Child) {
    kill(Pid::from_raw(child.id() as i32), SIGTERM).unwrap();
    assert!(child.wait().unwrap().success());
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

pub struct Agent {
    pub child: Child,
    log: PathBuf,
}

impl Agent {
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    fn get(&self, path: &str) -> Option<String> {
        let log = self.log();
        let mut stream =
            TcpStream::connect(log.split_once("listening on ")?.1.split_once('\n')?.0).ok()?;
        write!(stream, "GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n").ok()?;
        let mut response = String::new();
        stream.read_to_string(&mut response).ok()?;
        (response.split(' ').nth(1) == Some("200")).then_some(response)
    }

    /// Scrapes, and requires the schedstat collector's state.
    #[track_caller]
    pub fn scrape(&self, state: &str) -> Scrape {
        let scrape = self.scrape_in_any_state();
        assert_has(&scrape.0, &format!("{{collector=\"schedstat\",state=\"{state}\"}} 1"));
        scrape
    }

    pub fn scrape_in_any_state(&self) -> Scrape {
        Scrape(self.get("/metrics").unwrap())
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Scrape(pub String);

impl Scrape {
    /// The value of `stallscope_schedstat_NAME_total`, with labels written as `a=b,c=d`.
    pub fn get(&self, name: &str, labels: &str) -> Option<f64> {
        let series = format!("stallscope_schedstat_{name}_total{{{labels}}} ");
        self.0.lines().find_map(|line| line.replace('"', "").strip_prefix(&series)?.parse().ok())
    }

    pub fn families(&self) -> usize {
        self.0.matches("# TYPE stallscope_schedstat_").count()
    }
}
