//! A FUSE file system that can be slow, or hang. It speaks version 7.22 of the protocol.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use tempfile::TempDir;

use super::clock::{TIMEOUT, sleep};

/// The first is a copy of the tests' executable, and the others hold zeros.
pub const FILES: [&str; 4] = ["program", "a", "b", "c"];
const ROOT: u64 = 1;
const PROGRAM: u64 = 2;
static ZEROS: [u8; 8192] = [0; _];

const LOOKUP: u32 = 1;
const FORGET: u32 = 2;
const GETATTR: u32 = 3;
const OPEN: u32 = 14;
const READ: u32 = 15;
const WRITE: u32 = 16;
const RELEASE: u32 = 18;
const INIT: u32 = 26;
const INTERRUPT: u32 = 36;
const BATCH_FORGET: u32 = 42;
const DIRECT_IO: u32 = 1;
const KEEP_CACHE: u32 = 2;

pub struct Fuse {
    dir: TempDir,
    server: Arc<Server>,
}

struct Server {
    program: Vec<u8>,
    /// The seconds that each read and write takes. With a delay, nothing is cached.
    delay: Option<f64>,
    is_hung: AtomicBool,
    unanswered: AtomicU32,
}

/// Ends a hang when dropped. Until then its victims can't even be killed, so drop it first.
pub struct Hang {
    _release: mpsc::Sender<()>,
}

impl Fuse {
    pub fn mount(delay: Option<f64>) -> Result<Self> {
        let program = fs::read(std::env::current_exe()?)?;
        let server = Server { program, delay, is_hung: false.into(), unanswered: 0.into() };
        let fuse = Self { dir: TempDir::new()?, server: Arc::new(server) };
        let device = File::options().read(true).write(true).open("/dev/fuse")?;
        let options = format!("fd={},rootmode=40000,user_id=0,group_id=0", device.as_raw_fd());
        mount(Some("test"), fuse.path(), Some("fuse"), MsFlags::empty(), Some(&*options))
            .context("mounting FUSE")?;
        let server = Arc::clone(&fuse.server);
        thread::spawn(move || server.serve(device));
        Ok(fuse)
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    /// From now on the server takes requests and never answers them.
    pub fn hang(&self) -> Hang {
        self.server.is_hung.store(true, SeqCst);
        let (_release, released) = mpsc::channel();
        let path = PathBuf::from(self.path());
        thread::spawn(move || {
            // The limit frees a test that is waiting for an agent caught in the hang.
            let _ = released.recv_timeout(Duration::from_secs_f64(5.0 * TIMEOUT));
            abort(&path);
        });
        Hang { _release }
    }

    pub fn unanswered(&self) -> u32 {
        self.server.unanswered.load(SeqCst)
    }
}

impl Drop for Fuse {
    fn drop(&mut self) {
        abort(self.path());
    }
}

/// Fails every request, ends the server and unmounts.
fn abort(path: &Path) {
    let _ = umount2(path, MntFlags::MNT_FORCE | MntFlags::MNT_DETACH);
}

fn narrow(fields: &[u32]) -> Vec<u8> {
    fields.iter().flat_map(|field| field.to_ne_bytes()).collect()
}

fn wide(fields: &[u64]) -> Vec<u8> {
    fields.iter().flat_map(|field| field.to_ne_bytes()).collect()
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    *bytes[at..].first_chunk().expect("the kernel sends whole requests")
}

impl Server {
    fn serve(&self, mut device: File) {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length) = device.read(&mut buffer) {
            let (head, body) = buffer[..length].split_at(40);
            let operation = u32::from_ne_bytes(field(head, 4));
            if matches!(operation, FORGET | BATCH_FORGET | INTERRUPT) {
                continue;
            }
            if self.is_hung.load(SeqCst) {
                self.unanswered.fetch_add(1, SeqCst);
                continue;
            }
            let (error, data) =
                match self.answer(operation, u64::from_ne_bytes(field(head, 16)), body) {
                    Ok(data) => (0, data),
                    Err(error) => (-(error as i32), Vec::new()),
                };
            let start = narrow(&[16 + data.len() as u32, error.cast_unsigned()]);
            // This fails if the caller has gone.
            let _ = device.write(&[&start, &head[8..16], &data].concat());
        }
    }

    /// Names and attributes are valid for no time, so every `stat` comes here.
    fn answer(&self, operation: u32, node: u64, body: &[u8]) -> Result<Vec<u8>, Errno> {
        if let (READ | WRITE, Some(delay)) = (operation, self.delay) {
            sleep(delay);
        }
        let size = || u32::from_ne_bytes(field(body, 16));
        Ok(match operation {
            INIT => narrow(&[7, 22, 128 << 10, 0, 0, 4096]),
            LOOKUP => {
                let is_wanted = |name: &&str| body.strip_suffix(&[0]) == Some(name.as_bytes());
                let node = PROGRAM + FILES.iter().position(is_wanted).ok_or(Errno::ENOENT)? as u64;
                [wide(&[node, 0, 0, 0, 0]), self.attributes(node)].concat()
            }
            GETATTR => [wide(&[0, 0]), self.attributes(node)].concat(),
            OPEN => narrow(&[0, 0, if self.delay.is_some() { DIRECT_IO } else { KEEP_CACHE }, 0]),
            READ => {
                let offset = u64::from_ne_bytes(field(body, 8)) as usize;
                let rest = self.contents(node).get(offset..).unwrap_or_default();
                rest[..rest.len().min(size() as usize)].to_vec()
            }
            WRITE => narrow(&[size(), 0]),
            RELEASE => Vec::new(),
            _ => return Err(Errno::ENOSYS),
        })
    }

    fn contents(&self, node: u64) -> &[u8] {
        if node == PROGRAM { &self.program } else { &ZEROS }
    }

    fn attributes(&self, node: u64) -> Vec<u8> {
        let mode = if node == ROOT { libc::S_IFDIR } else { libc::S_IFREG } | 0o755;
        let size = self.contents(node).len() as u64;
        [wide(&[node, size, 0, 0, 0, 0]), narrow(&[0, 0, 0, mode, 1, 0, 0, 0, 4096, 0])].concat()
    }
}
