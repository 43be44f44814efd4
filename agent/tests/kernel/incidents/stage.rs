//! Real programs in cgroups of their own, on two CPUs and in a network namespace.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sys::signal::Signal;
use procfs::{CurrentSI, KernelStats};
use tempfile::TempDir;

use crate::support::cgroup::{Cgroup, Tree};
use crate::support::clock::{sleep, wait_until};
use crate::support::process::Logged;
use crate::support::programs::{Postgres, Services, folder, launch_as};
use crate::support::sys::Confinement;

pub struct Stage<'a> {
    services: &'a Services,
    pub postgres: Option<Postgres>,
    processes: Vec<Logged>,
    cgroups: Vec<Cgroup>,
    /// Of the server that was started last.
    pub port: u16,
    folder: TempDir,
    pub tree: Tree,
}

impl<'a> Stage<'a> {
    pub fn new(services: &'a Services) -> Result<Self> {
        let folder = folder()?;
        fs::create_dir(folder.path().join("files"))?;
        fs::create_dir(folder.path().join("mount"))?;
        fs::write(folder.path().join("files/index.html"), "text\n".repeat(4000))?;
        let tree = Tree::controlled_by("cpu")?.with("memory")?.with("io")?;
        let (processes, cgroups) = Default::default();
        Ok(Self { services, postgres: None, processes, cgroups, port: 0, folder, tree })
    }

    /// One level at a time, as a controller needs it.
    pub fn cgroup(&mut self, name: &str) -> Result<Cgroup> {
        let (first, rest) = name.split_once('/').unwrap_or((name, ""));
        let make = || match rest {
            "" => self.tree.child(first),
            _ => self.tree.child(first)?.child(rest),
        };
        let made = make();
        self.cgroups.push(make()?);
        made
    }

    /// As Kubernetes sets it for a request of so many CPUs on cgroup v1. The default is 1.
    pub fn request(&mut self, name: &str, cpus: f64) -> Result<()> {
        let cgroup = self.cgroup(name)?;
        cgroup.set_weight((cpus * if cgroup.controls().is_v2() { 100.0 } else { 1024.0 }) as u32)
    }

    pub fn limit(&mut self, name: &str, cpus: f64) -> Result<()> {
        self.cgroup(name)?.set_quota(cpus)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn run_as(&mut self, user: Confinement, cgroup: &str, command: &str) -> Result<()> {
        let script =
            format!("cd '{}' && PORT={} && {command}", self.folder.path().display(), self.port);
        let process = launch_as(user, &self.cgroup(cgroup)?, Path::new("sh"), &["-c", &script])?;
        self.processes.push(process);
        Ok(())
    }

    /// A shell command, in the stage's folder and with `$PORT`.
    pub fn run(&mut self, cgroup: &str, command: &str) -> Result<()> {
        self.run_as(Confinement::UNPRIVILEGED, cgroup, command)
    }

    /// Starts a server on a new `$PORT`.
    pub fn serve(&mut self, cgroup: &str, command: &str) -> Result<()> {
        self.port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        self.run(cgroup, command)?;
        wait_until(
            "a server to listen",
            || Ok(TcpStream::connect(("127.0.0.1", self.port)).is_ok()),
        )
        .with_context(|| self.processes.last().map(Logged::log_for_report).unwrap_or_default())
    }

    /// Sends the last server this many HTTP requests a second.
    pub fn load(&mut self, rate: u32) -> Result<()> {
        self.run(
            "clients",
            &format!("exec {} load 127.0.0.1:$PORT {rate}", self.services.program().display()),
        )
    }

    /// Loads the servers at these ports at these rates, and then with as much more as takes this
    /// share of two CPUs. What a request costs differs between machines.
    pub fn fill(&mut self, share: f64, rates: &[(u16, u32)]) -> Result<()> {
        let mut load = |times: f64| {
            rates.iter().try_for_each(|&(port, rate)| {
                self.port = port;
                self.load((times * f64::from(rate)).max(1.0) as u32)
            })
        };
        let busy = || {
            let time = KernelStats::current()?.total;
            anyhow::Ok(time.user_ms() + time.system_ms() + time.softirq_ms().unwrap_or_default())
        };
        load(1.0)?;
        sleep(0.5);
        let before = busy()?;
        sleep(2.0);
        let cpus = (busy()? - before) as f64 / 2000.0;
        load(2.0 * share / cpus - 1.0)
    }

    pub fn go(&mut self, cgroup: &str, max_procs: u32, milliseconds: u32) -> Result<()> {
        let program = self.services.program();
        self.run(
            cgroup,
            &format!("GOMAXPROCS={max_procs} exec {} work {milliseconds}", program.display()),
        )?;
        self.port = self
            .processes
            .last_mut()
            .context("no process")?
            .wait_for_address("listening on ")?
            .port();
        Ok(())
    }

    /// The Go service on a new `$PORT`, with these steps.
    pub fn service(&mut self, cgroup: &str, steps: &str) -> Result<()> {
        self.service_on("127.0.0.1", cgroup, steps)
    }

    pub fn service_on(&mut self, host: &str, cgroup: &str, steps: &str) -> Result<()> {
        let program = self.services.program();
        self.serve(cgroup, &format!("LISTEN={host}:$PORT exec {} serve {steps}", program.display()))
    }

    /// With the stage's own, in the scoreboard's mount namespace.
    pub fn replace_resolv_conf(&self) -> Result<()> {
        let own = self.path("resolv.conf");
        Ok(mount(Some(&own), "/etc/resolv.conf", None::<&str>, MsFlags::MS_BIND, None::<&str>)?)
    }

    /// Of the server that was started last.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// Replaces a file at once, so that nobody reads half of it.
    pub fn write(&self, name: &str, content: &str) -> Result<()> {
        fs::write(self.path("new"), content)?;
        Ok(fs::rename(self.path("new"), self.path(name))?)
    }

    pub fn java(&mut self, rate: u32) -> Result<()> {
        self.java_calling("", rate)
    }

    pub fn java_calling(&mut self, url: &str, rate: u32) -> Result<()> {
        fs::write(self.path("Service.java"), include_str!("sources/Service.java"))?;
        self.serve("victim", &format!("exec java Service.java $PORT {url}"))?;
        self.load(rate)?;
        // Its compilers are busy at first.
        sleep(2.0);
        Ok(())
    }

    pub fn node(&mut self, cgroup: &str) -> Result<()> {
        let answer = "(_, reply) => reply.end(crypto.pbkdf2Sync('a', 'b', 4000, 32, 'sha256'))";
        self.serve(
            cgroup,
            &format!("exec node -e \"http.createServer({answer}).listen($PORT, '127.0.0.1')\""),
        )
    }

    pub fn redis(&mut self) -> Result<()> {
        self.serve("victim", "exec redis-server --port $PORT --bind 127.0.0.1 --save ''")?;
        self.run("clients", "exec redis-benchmark -p $PORT -c 8 -n 100000000 -q -t lrange_300")
    }

    /// It serves the files of a folder, compressed.
    pub fn nginx(&mut self, root: &str) -> Result<()> {
        self.nginx_with(&format!("root {root};"))
    }

    /// It passes requests on to the last server.
    pub fn proxy(&mut self) -> Result<()> {
        self.nginx_with(&format!("location / {{ proxy_pass http://{}; }}", self.address()))
    }

    pub fn nginx_with(&mut self, directives: &str) -> Result<()> {
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path .;"));
        let http = format!(
            "access_log off; gzip on; {} server {{ listen 127.0.0.1:$PORT; {directives} }}",
            temporary.concat()
        );
        let config =
            format!("daemon off; pid pid; worker_processes 2; events {{}} http {{ {http} }}");
        self.serve(
            "victim",
            &format!("echo \"{config}\" >nginx.conf && exec nginx -e stderr -p . -c nginx.conf"),
        )
    }

    pub fn postgres(&mut self, cgroup: &str) -> Result<()> {
        self.postgres = Some(Postgres::start(&self.cgroup(cgroup)?)?);
        Ok(())
    }

    /// Without `sql`, pgbench's own transactions.
    pub fn pgbench(&mut self, sql: Option<&str>, args: &[&str]) -> Result<()> {
        let clients = self.cgroup("clients")?;
        let postgres = self.postgres.as_ref().context("no Postgres")?;
        self.processes.push(match sql {
            Some(sql) => postgres.repeat(&clients, sql, args)?,
            None => postgres.bench(&clients, args)?,
        });
        Ok(())
    }

    /// Compiles one file again and again, with so many jobs.
    pub fn make(&mut self, cgroup: &str, jobs: u32) -> Result<()> {
        let function = |n| {
            format!(
                "int f{n}(int *a, int n) {{ int s = 0; while (n--) s += a[n] % {n}; return s; }}\n"
            )
        };
        fs::write(self.path("unit.c"), (2..150).map(function).collect::<String>())?;
        let rules =
            "all: $(addsuffix .o,$(shell seq 2000))\n%.o:\n\tTMPDIR=. cc -O2 -c unit.c -o $@\n";
        fs::write(self.path("Makefile"), rules)?;
        self.run(cgroup, &format!("exec make -s -j{jobs}"))
    }

    /// Shows `files` as `mount`, through a FUSE daemon in the cgroup `culprit`.
    pub fn bindfs(&mut self) -> Result<()> {
        self.run_as(Confinement::None, "culprit", "exec bindfs -f files mount")?;
        wait_until("bindfs to mount", || Ok(self.path("mount/index.html").exists()))
    }

    /// Signals every process in one of its cgroups.
    pub fn signal(&mut self, cgroup: &str, signal: Signal) -> Result<()> {
        self.cgroup(cgroup)?.signal_all(signal).map(drop)
    }
}

impl Drop for Stage<'_> {
    fn drop(&mut self) {
        // A hung mount or a tight limit would hold up the others' end.
        let _ = umount2(&self.path("mount"), MntFlags::MNT_FORCE | MntFlags::MNT_DETACH);
        if self.path("resolv.conf").exists() {
            let _ = umount2("/etc/resolv.conf", MntFlags::MNT_DETACH);
        }
        self.cgroups.iter().for_each(|cgroup| drop(cgroup.set_quota(2.0)));
        self.postgres = None;
        for cgroup in &self.cgroups {
            let _ = cgroup.kill_all();
        }
    }
}
