//! What the default collectors cost per TCP round trip, and the load that makes those.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::thread;
use std::time::Instant;

use anyhow::Result;

use super::Options;
use super::load::{Work, pin};
use super::rounds::{self, Contest, Stage};
use super::tool::Tool;

pub fn run(agent: &Path, options: &Options) -> Result<()> {
    for (work, event, steps) in [
        (Work::RoundTrips, "round trip on one CPU", 100_000),
        (Work::RoundTripsApart, "round trip between two CPUs", 30_000),
        (Work::Connections, "connection with one round trip", 10_000),
    ] {
        let stage = Stage::set(work, steps)?;
        let without = [("collectors.sockets.enabled", "false")];
        let tools = vec![
            Tool::agent("stallscope", agent, &stage.cgroup, &[]),
            Tool::agent("stallscope, no sockets", agent, &stage.cgroup, &without),
            Tool::peer("runqlat", &[])?,
        ];
        let evidence = ["stallscope_thread_seconds_total{", r#"state="running""#];
        rounds::run(stage, Contest { event, tools, evidence }, options)?;
    }
    Ok(())
}

/// The load's side, with the server and the client on these CPUs.
pub fn serve(work: Work, [server, client]: [usize; 2]) -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    pin(server)?;
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut byte = [0];
            while stream.read_exact(&mut byte).is_ok() && stream.write_all(&byte).is_ok() {}
        }
    });
    pin(client)?;
    for request in io::stdin().lines() {
        let steps: u32 = request?.parse()?;
        let started = Instant::now();
        let (connections, trips) = if work == Work::Connections { (steps, 1) } else { (1, steps) };
        for _ in 0..connections {
            let mut stream = TcpStream::connect(address)?;
            for _ in 0..trips {
                stream.write_all(&[0])?;
                stream.read_exact(&mut [0])?;
            }
        }
        println!("{} {steps}", started.elapsed().as_nanos());
    }
    Ok(())
}
