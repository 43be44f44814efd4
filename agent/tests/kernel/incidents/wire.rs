//! A path that can delay and lose packets, for kernels without netem. What is sent to [`FAR`] comes
//! back with its addresses swapped, so a server of this namespace seems to be there.
#![expect(unsafe_code, reason = "names a TUN device")]

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::process::Command;
use std::sync::{Mutex, OnceLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::errno::Errno;

pub const FAR: &str = "10.9.0.2";

#[derive(Clone, Copy, Default)]
pub struct Quality {
    /// Each way.
    pub delay: Duration,
    /// It loses one packet in so many.
    pub loss: Option<u64>,
}

static QUALITY: Mutex<Quality> = Mutex::new(Quality { delay: Duration::ZERO, loss: None });
static LAID: OnceLock<()> = OnceLock::new();

pub fn set(quality: Quality) -> Result<()> {
    *QUALITY.lock().unwrap() = quality;
    if LAID.set(()).is_ok() { lay() } else { Ok(()) }
}

fn lay() -> Result<()> {
    let device = File::options().read(true).write(true).open("/dev/net/tun")?;
    let mut request = [0_u8; size_of::<libc::ifreq>()];
    request[..4].copy_from_slice(b"wire");
    request[16..18].copy_from_slice(&((libc::IFF_TUN | libc::IFF_NO_PI) as u16).to_ne_bytes());
    // SAFETY: the buffer is as large as the struct that the kernel reads and writes.
    Errno::result(unsafe {
        libc::ioctl(device.as_raw_fd(), libc::TUNSETIFF, request.as_mut_ptr())
    })?;
    let script = "ip address add 10.9.0.1/24 dev wire && ip link set wire up";
    ensure!(Command::new("sh").args(["-c", script]).status()?.success(), "{script} failed");

    let (sender, packets) = mpsc::channel::<(Instant, Vec<u8>)>();
    let (mut reader, mut writer) = (device.try_clone()?, device);
    thread::spawn(move || {
        let (mut packet, mut random) = ([0; 2048], 1_u64);
        while let Ok(length) = reader.read(&mut packet) {
            let Quality { delay, loss } = *QUALITY.lock().unwrap();
            random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            if packet[0] >> 4 == 4 && loss.is_none_or(|one_in| (random >> 33) % one_in != 0) {
                // No checksum changes.
                packet[12..20].rotate_left(4);
                let _ = sender.send((Instant::now() + delay, packet[..length].into()));
            }
        }
    });
    thread::spawn(move || {
        for (due, packet) in packets {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            let _ = writer.write(&packet);
        }
    });
    Ok(())
}
