//! The `stallscope` binary: its one-shot commands and its daemon.

use std::env;
use std::ffi::OsStr;
use std::fs::File;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use procfs::process::{Process, Stat, all_processes};

use super::cgroup::Cgroup;
use super::client;
use super::clock::{self, timed, wait_for, wait_for_start};
use super::machine;
use super::process::{Logged, Output};
use super::puppet;
use super::report::Report;
use super::scrape::Scrape;
use super::sys::{Confinement, NOBODY};

/// Loading their programs takes seconds there, so only their own tests do that.
const LEFT_OUT_IN_GUESTS: [&str; 4] = [
    "STALLSCOPE_COLLECTORS__SOCKETS__ENABLED",
    "STALLSCOPE_COLLECTORS__OFFCPU__DISKS",
    "STALLSCOPE_COLLECTORS__OFFCPU__MEMORY",
    "STALLSCOPE_COLLECTORS__OFFCPU__LOCKS",
];

/// A command line being put together.
#[derive(Default)]
pub struct Stallscope {
    args: Vec<std::ffi::OsString>,
    settings: Vec<(String, String)>,
    confinement: Confinement,
    /// A command that runs it.
    wrapper: &'static [&'static str],
}

impl Stallscope {
    pub fn command(args: &[&str]) -> Self {
        Self::default().args(args)
    }

    /// The daemon on free ports, watching only `scope`.
    pub fn daemon(scope: &Cgroup) -> Self {
        Self::node_wide_daemon().cgroup(scope)
    }

    /// Only for guests: elsewhere it would watch processes that are not the tests'.
    pub fn node_wide_daemon() -> Self {
        Self::command(&["run", "--listen", "127.0.0.1:0"])
    }

    pub fn args(mut self, args: &[impl AsRef<OsStr>]) -> Self {
        self.args.extend(args.iter().map(Into::into));
        self
    }

    /// Ends it with a command: a workload that carries out these orders.
    pub fn around(self, orders: &[&str]) -> Result<Self> {
        Ok(self.args(&["--"]).args(&[env::current_exe()?]).args(&[puppet::SUBCOMMAND]).args(orders))
    }

    pub fn cgroup(self, cgroup: &Cgroup) -> Self {
        self.args(&["--cgroup", &cgroup.path()])
    }

    /// Sets a config key, such as `metrics.min_age`, through the environment.
    pub fn set(mut self, key: &str, value: &str) -> Self {
        let variable = format!("STALLSCOPE_{}", key.replace('.', "__").to_uppercase());
        self.settings.push((variable, value.into()));
        self
    }

    /// For tests that look at no stack. Stacks and their symbols are half of a start in a guest.
    pub fn stackless_in_guests(self) -> Self {
        match machine::lab_series() {
            Some(_) => self.set("collectors.offcpu.stacks", "false"),
            None => self,
        }
    }

    /// As by default, also in guests.
    pub fn with_causes(self) -> Self {
        LEFT_OUT_IN_GUESTS[1..].iter().fold(self, |agent, name| agent.variable(name, "true"))
    }

    pub fn variable(mut self, name: &str, value: &str) -> Self {
        self.settings.push((name.into(), value.into()));
        self
    }

    pub fn confined(mut self, confinement: Confinement) -> Self {
        self.confinement = confinement;
        self
    }

    pub fn through(mut self, wrapper: &'static [&'static str]) -> Self {
        self.wrapper = wrapper;
        self
    }

    pub fn binary() -> PathBuf {
        env::var_os("STALLSCOPE_BIN")
            .unwrap_or_else(|| env!("CARGO_BIN_EXE_stallscope").into())
            .into()
    }

    pub fn spawn(self) -> Result<Logged> {
        let path = Self::binary();
        let binary = File::open(&path).with_context(|| format!("opening {}", path.display()))?;
        // Another user may not be able to search the folders above the binary.
        let mut command = match self.confinement {
            Confinement::User { .. } => {
                Command::new(format!("/proc/self/fd/{}", binary.as_raw_fd()))
            }
            _ => Command::new(self.wrapper.first().map_or(path.as_os_str(), OsStr::new)),
        };
        match self.wrapper.split_first() {
            Some((_, words)) => command.args(words).arg(&path),
            None => command.arg0("stallscope"),
        };
        command
            .args(self.args)
            .stdin(Stdio::null())
            .env_clear()
            .env("STALLSCOPE_HTTP__DEBUG_LISTEN", "127.0.0.1:0")
            // Tests make storms, and in a guest everything is dear.
            .env("STALLSCOPE_OVERHEAD__BUDGET_PERCENT", "0")
            .envs(
                LEFT_OUT_IN_GUESTS
                    .map(|name| (name, "false"))
                    .into_iter()
                    .filter(|_| machine::lab_series().is_some()),
            )
            // The user as whom tests ask it.
            .env("SUDO_UID", NOBODY.to_string())
            .envs(self.settings);
        Logged::spawn(&mut command, self.confinement)
    }

    pub fn output(self) -> Result<Output> {
        self.spawn()?.finish()
    }

    /// Starts the daemon, and requires that it measures.
    pub fn start(self) -> Result<Agent> {
        let agent = self.start_in_any_state()?;
        let scrape = agent.scrape()?;
        let state = scrape.collector_state("offcpu")?;
        ensure!(
            matches!(state, "running" | "degraded"),
            "the offcpu collector is {state}; {}",
            agent.process.log_for_report()
        );
        let failed = scrape.value("stallscope_collector_state", &[("state", "failed")]);
        ensure!(
            failed.unwrap_or(0.0) == 0.0,
            "a collector failed; {}",
            agent.process.log_for_report()
        );
        Ok(agent)
    }

    pub fn start_in_any_state(self) -> Result<Agent> {
        let mut process = self.spawn()?;
        let address = process.wait_for_address("listening on ")?;
        wait_for_start("/readyz", || Ok(client::get(address, "/readyz")?.status == 200))
            .with_context(|| process.log_for_report())?;
        Ok(Agent { process, address })
    }
}

/// A daemon that is ready.
pub struct Agent {
    pub process: Logged,
    pub address: SocketAddr,
}

impl Agent {
    pub fn scrape(&self) -> Result<Scrape> {
        let (response, at) = timed(|| client::get(self.address, "/metrics"))
            .with_context(|| self.process.log_for_report())?;
        Scrape::parse(response.text()?, at)
    }

    /// Waits until a helper has read the kernel's symbols, before which spans go out without stacks.
    pub fn wait_for_symbols(&self) -> Result<()> {
        let is_done = |process: &Process| {
            let is_idle_child =
                |stat: Stat| stat.ppid == self.process.pid().as_raw() && stat.state == 'S';
            process.stat().is_ok_and(is_idle_child)
                && process.io().is_ok_and(|io| io.rchar > 1 << 20)
        };
        wait_for_start("the kernel's symbols", || {
            clock::sleep(0.2);
            Ok(all_processes()?.flatten().any(|process| is_done(&process)))
        })
    }

    pub fn debug_address(&self) -> Result<SocketAddr> {
        self.process.address_in_log("debug routes on ")
    }

    pub fn debug(&self, path: &str) -> Result<client::Response> {
        client::get(self.debug_address()?, path)
    }

    /// What it finds in the next few seconds.
    pub fn look(&self, seconds: u32) -> Result<Report> {
        Report::parse(self.debug(&format!("/debug/explain?format=json&seconds={seconds}"))?.text()?)
    }

    /// `explain --since`, as the user who started it through sudo.
    pub fn recall(&self, args: &[&str]) -> Result<Output> {
        let explain = Stallscope::command(&["explain", "--since", "5m"]).args(args);
        let explain = explain.set("http.debug_listen", &self.debug_address()?.to_string());
        let output = explain.confined(Confinement::UNPRIVILEGED).output()?;
        output.exits(0)?;
        Ok(output)
    }

    pub fn scrape_until(&self, what: &str, holds: impl Fn(&Scrape) -> bool) -> Result<Scrape> {
        let mut last = String::new();
        wait_for(what, || {
            let scrape = self.scrape()?;
            last.clone_from(&scrape.text);
            Ok(holds(&scrape).then_some(scrape))
        })
        .with_context(|| format!("last scrape:\n{last}"))
    }

    /// Two scrapes a second apart.
    pub fn measure(&self) -> Result<Window> {
        let first = self.scrape()?;
        clock::sleep_past(first.at, 1.0);
        Ok(Window { first, last: self.scrape()? })
    }
}

/// Two scrapes of one agent.
pub struct Window {
    pub first: Scrape,
    pub last: Scrape,
}

impl Window {
    /// Checks that the workload's states add up to `threads` times the window's length.
    pub fn conserves(&self, cgroup: &str, threads: u32) -> Result<()> {
        self.last.since(&self.first).conserves(cgroup, threads)
    }
}
