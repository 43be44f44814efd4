//! A server or a client that needs nothing installed, so that guests can run it. A request is one
//! byte, and so is an answer.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Parser;
use nix::sched::{CloneFlags, setns};
use nix::sys::socket::{Backlog, listen};

use crate::support::asynchronous;

pub const SUBCOMMAND: &str = "peer";
pub const READY: &str = "ready";
const LIFE: Duration = Duration::from_secs(600);

/// An address with a `/` is a Unix socket's. Times are in milliseconds.
#[derive(Parser)]
struct Peer {
    #[arg(long)]
    network: PathBuf,
    /// Without it, or `resolve`, it is a client that does its work again and again
    #[arg(long)]
    listen: Option<String>,
    /// Answers datagrams there
    #[arg(long)]
    resolve: Option<SocketAddr>,
    /// Has a queue of this length, and accepts nothing
    #[arg(long)]
    backlog: Option<i32>,
    /// Accepts, and reads nothing
    #[arg(long)]
    deaf: bool,
    /// Serves one connection at a time
    #[arg(long)]
    serial: bool,
    /// The length of an answer, which is sent in 20 parts over `spread`
    #[arg(long, default_value_t = 1)]
    bytes: usize,
    #[arg(long, default_value_t = 0)]
    spread: u64,
    /// Polls this address in the background
    #[arg(long)]
    watch: Option<String>,

    #[arg(long, default_value_t = 0)]
    delay: u64,
    #[arg(long)]
    call: Vec<String>,
    /// Makes a new connection for each call
    #[arg(long)]
    fresh: bool,
    #[arg(long)]
    io_uring: bool,
    /// Doesn't wait for replies
    #[arg(long)]
    one_way: bool,
    #[arg(long)]
    lookup: Option<SocketAddr>,
    /// Looks up as musl does
    #[arg(long)]
    unconnected: bool,
    /// Runs `sleep` for so many seconds
    #[arg(long)]
    child: Option<String>,

    #[arg(long, default_value_t = 1)]
    clients: u32,
    #[arg(long, default_value_t = 100)]
    pause: u64,
}

fn sleep(milliseconds: u64) {
    thread::sleep(Duration::from_millis(milliseconds));
}

fn connect(address: &str) -> io::Result<File> {
    Ok(File::from(match address.contains('/') {
        true => OwnedFd::from(UnixStream::connect(address)?),
        false => TcpStream::connect(address)?.into(),
    }))
}

impl Peer {
    fn call(&self, address: &str, kept: &mut Option<File>) -> Result<()> {
        let mut stream = kept.take().map_or_else(|| connect(address), Ok)?;
        if self.io_uring {
            asynchronous::exchange(stream.as_raw_fd())?;
        } else {
            stream.write_all(b"?")?;
            stream.read_exact(&mut vec![0; if self.one_way { 0 } else { self.bytes }])?;
        }
        *kept = Some(stream).filter(|_| !self.fresh);
        Ok(())
    }

    fn look_up(&self, resolver: SocketAddr) -> Result<()> {
        let socket = UdpSocket::bind("0.0.0.0:0")?;
        socket.set_read_timeout(Some(Duration::from_secs(1)))?;
        if !self.unconnected {
            socket.connect(resolver)?;
        }
        for _ in 0..3 {
            socket.send_to(b"?", resolver)?;
            if socket.recv(&mut [0]).is_ok() {
                return Ok(());
            }
        }
        bail!("no answer")
    }

    /// What is done for one request. Failures are what the tests stage.
    fn work(&self, kept: &mut [Option<File>]) {
        sleep(self.delay);
        let _ = self.lookup.map(|resolver| self.look_up(resolver));
        for (address, kept) in self.call.iter().zip(kept) {
            let _ = self.call(address, kept);
        }
        let _ = self.child.as_ref().map(|time| Command::new("sleep").arg(time).output());
    }

    fn no_connections(&self) -> Vec<Option<File>> {
        self.call.iter().map(|_| None).collect()
    }

    fn answer(&self, mut stream: File) -> io::Result<()> {
        let mut kept = self.no_connections();
        sleep(if self.deaf { LIFE.as_millis() as u64 } else { 0 });
        loop {
            stream.read_exact(&mut [0])?;
            self.work(&mut kept);
            if !self.one_way {
                for part in vec![b'!'; self.bytes].chunks(self.bytes.div_ceil(20)) {
                    stream.write_all(part)?;
                    sleep(self.spread / 20);
                }
            }
        }
    }

    fn serve(&'static self, address: &str) -> Result<()> {
        let accept: Box<dyn Fn() -> io::Result<OwnedFd> + Send> = if address.contains('/') {
            let listener = UnixListener::bind(address)?;
            Box::new(move || Ok(listener.accept()?.0.into()))
        } else {
            let listener = TcpListener::bind(address)?;
            if let Some(backlog) = self.backlog {
                listen(&listener, Backlog::new(backlog)?)?;
            }
            Box::new(move || {
                let stream = listener.accept()?.0;
                stream.set_nodelay(true)?;
                Ok(stream.into())
            })
        };
        thread::spawn(move || {
            sleep(self.backlog.map_or(0, |_| LIFE.as_millis() as u64));
            while let Ok(stream) = accept() {
                let answering = thread::spawn(move || self.answer(stream.into()));
                if self.serial {
                    let _ = answering.join();
                }
            }
        });
        Ok(())
    }

    fn run(&'static self) -> Result<()> {
        setns(File::open(&self.network)?, CloneFlags::CLONE_NEWNET)?;
        // Until it is in its cgroup.
        io::stdin().read_line(&mut String::new())?;
        if let Some(address) = &self.watch {
            let mut kept = None;
            thread::spawn(move || while self.call(address, &mut kept).is_ok() {});
        }
        if let Some(address) = &self.listen {
            self.serve(address)?;
        } else if let Some(address) = self.resolve {
            let socket = UdpSocket::bind(address)?;
            thread::spawn(move || {
                while let Ok((_, asker)) = socket.recv_from(&mut [0]) {
                    sleep(self.delay);
                    let _ = socket.send_to(b"!", asker);
                }
            });
        } else {
            for _ in 0..self.clients {
                let mut kept = self.no_connections();
                thread::spawn(move || {
                    loop {
                        self.work(&mut kept);
                        sleep(self.pause);
                    }
                });
            }
        }
        eprintln!("{READY}");
        thread::sleep(LIFE);
        Ok(())
    }
}

pub fn main(args: &[String]) -> ExitCode {
    let peer = Box::leak(Box::new(Peer::parse_from(args)));
    peer.run()
        .inspect_err(|error| eprintln!("{error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
