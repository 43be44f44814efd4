//! Real servers, each with a client that keeps one CPU full and times every request.

use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use super::cgroup::Cgroup;
use super::load::pin_thread;
use crate::process::{self, CommandExt, Owned};

const CONNECTIONS: usize = 8;
const ROWS: u32 = 10_000;
/// Postgres's last message of each answer.
const READY: &[u8] = b"Z\0\0\0\x05I";
const VALUE: &str = "some-thirty-bytes-of-a-value";

/// A server and its client share one CPU. Waking an idle one would be most of the noise.
pub struct Server {
    pub name: &'static str,
    pub cpu: usize,
    connections: Vec<TcpStream>,
    /// Sent in turn, and how each answer ends.
    requests: Vec<Vec<u8>>,
    ending: &'static [u8],
    process: Owned,
    _folder: TempDir,
}

pub struct Window {
    pub per_second: f64,
    pub p99: Duration,
}

fn exchange(connection: &mut TcpStream, request: &[u8], ending: &[u8]) -> Result<Vec<u8>> {
    connection.write_all(request)?;
    receive(connection, ending)
}

fn receive(connection: &mut TcpStream, ending: &[u8]) -> Result<Vec<u8>> {
    let (mut answer, mut buffer) = (Vec::new(), [0; 1024]);
    while !answer.ends_with(ending) {
        let length = connection.read(&mut buffer)?;
        ensure!(length > 0, "the server hung up: {}", String::from_utf8_lossy(&answer));
        answer.extend(&buffer[..length]);
    }
    Ok(answer)
}

/// One of Postgres's messages.
fn message(kind: &str, body: &str) -> Vec<u8> {
    [kind.as_bytes(), &(body.len() as u32 + 4).to_be_bytes(), body.as_bytes()].concat()
}

/// Postgres refuses to run as root.
fn as_nobody(program: &Path) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--reuid=65534", "--regid=65534", "--clear-groups", "--pdeathsig=KILL"]);
    command.arg(program).current_dir("/");
    command
}

fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?)
}

impl Server {
    pub fn redis(cgroup: &Cgroup, cpu: usize) -> Result<Self> {
        let address = free_address()?;
        let mut command = process::tied(&process::require("redis-server", "redis-server")?);
        command.args(["--bind", "127.0.0.1", "--save", "", "--port", &address.port().to_string()]);
        let greeting = format!("SET key {VALUE}\r\n");
        let protocol = (greeting.as_bytes(), vec![b"GET key\r\n".into()], &b"\r\n"[..]);
        Self::start("Redis", (command, TempDir::new()?), (cgroup, cpu, address), protocol)?
            .checked()
    }

    pub fn postgres(cgroup: &Cgroup, cpu: usize) -> Result<Self> {
        let versions =
            fs::read_dir("/usr/lib/postgresql").context("install Debian's postgresql")?;
        let programs = versions.flatten().map(|version| version.path().join("bin")).max();
        let programs = programs.context("install Debian's postgresql")?;
        let (folder, address) = (TempDir::new()?, free_address()?);
        fs::set_permissions(&folder, Permissions::from_mode(0o777))?;
        let data = folder.path().join("data");
        as_nobody(&programs.join("initdb"))
            .args(["--no-sync", "--username=postgres"])
            .arg(&data)
            .read()?;
        let mut command = as_nobody(&programs.join("postgres"));
        command.arg("-D").arg(&data).args([
            "-k",
            "",
            "-h",
            "127.0.0.1",
            "-c",
            "autovacuum=off",
            "-p",
        ]);
        command.arg(address.port().to_string());
        let query = |text: &str| message("Q", &format!("{text}\0"));
        let requests = (1..=ROWS)
            .map(|id| query(&format!("SELECT v FROM t WHERE id = {}", id * 7919 % ROWS + 1)));
        let protocol =
            (&message("", "\0\x03\0\0user\0postgres\0\0")[..], requests.collect(), READY);
        let mut server =
            Self::start("Postgres", (command, folder), (cgroup, cpu, address), protocol)?;
        let table = format!(
            "CREATE TABLE t AS SELECT id, '{VALUE}' v FROM generate_series(1, {ROWS}) id; ALTER TABLE t ADD PRIMARY KEY (id)"
        );
        exchange(&mut server.connections[0], &query(&table), READY)?;
        server.checked()
    }

    fn start(
        name: &'static str,
        (mut command, folder): (Command, TempDir),
        (cgroup, cpu, address): (&Cgroup, usize, SocketAddr),
        (greeting, requests, ending): (&[u8], Vec<Vec<u8>>, &'static [u8]),
    ) -> Result<Self> {
        let process = Owned::spawn(command.stdout(Stdio::null()).stderr(Stdio::null()))?;
        cgroup.add(process.id())?;
        pin_thread(process.id().cast_signed(), cpu)?;
        let connect = || {
            let mut connection = TcpStream::connect(address)?;
            connection.set_nodelay(true)?;
            exchange(&mut connection, greeting, ending).map(|_| connection)
        };
        let mut tries = (0..100).map(|_| sleep(Duration::from_millis(50)));
        ensure!(tries.any(|()| connect().is_ok()), "{name} did not start");
        let connections = (0..CONNECTIONS).map(|_| connect()).collect::<Result<_>>()?;
        Ok(Self { name, cpu, connections, requests, ending, process, _folder: folder })
    }

    /// An error would be a quick answer too.
    fn checked(mut self) -> Result<Self> {
        let answer = exchange(&mut self.connections[0], &self.requests[0], self.ending)?;
        let answer = String::from_utf8_lossy(&answer);
        ensure!(answer.contains(VALUE), "{} answers {answer:?}", self.name);
        Ok(self)
    }

    /// Keeps a request underway on each connection. It wastes the `handicap` share of the time.
    pub fn load(&mut self, length: Duration, handicap: f64) -> Result<Window> {
        let mut requests = self.requests.iter().cycle();
        let mut times = Vec::with_capacity(1 << 18);
        let (start, mut wasted) = (Instant::now(), Duration::ZERO);
        while start.elapsed() < length {
            let mut sent = [start; CONNECTIONS];
            for ((connection, sent), request) in
                self.connections.iter_mut().zip(&mut sent).zip(&mut requests)
            {
                *sent = Instant::now();
                connection.write_all(request)?;
            }
            for (connection, sent) in self.connections.iter_mut().zip(sent) {
                receive(connection, self.ending)?;
                times.push(sent.elapsed());
            }
            // In lumps, beside which reading the clock is nothing.
            let (spinning, owed) =
                (Instant::now(), start.elapsed().mul_f64(handicap).saturating_sub(wasted));
            if owed > Duration::from_micros(10) {
                while spinning.elapsed() < owed {}
                wasted += spinning.elapsed();
            }
        }
        let per_second = times.len() as f64 / start.elapsed().as_secs_f64();
        let rank = times.len() * 99 / 100;
        Ok(Window { per_second, p99: *times.select_nth_unstable(rank).1 })
    }
}

impl Drop for Server {
    /// SIGKILL would leave Postgres's children and shared memory behind.
    fn drop(&mut self) {
        if kill(Pid::from_raw(self.process.id().cast_signed()), Signal::SIGINT).is_ok() {
            let _ = self.process.wait();
        }
    }
}
