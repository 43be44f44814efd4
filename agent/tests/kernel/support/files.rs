//! What a [`puppet`](super::puppet) does to a file. It opens one first, while that can't hang.

use std::fs::{self, File};
use std::hint::black_box;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, bail};

use super::clock::now;
use super::sys;

const PAGE: usize = 4096;

struct Opened {
    path: String,
    file: File,
    mapping: &'static [u8],
}

static OPENED: OnceLock<Opened> = OnceLock::new();

/// Aligned for direct I/O.
#[repr(align(4096))]
pub struct Block(pub [u8; PAGE]);

pub fn open(path: &str, mode: &str) -> Result<()> {
    let flags = match mode {
        "plain" | "mapped" => 0,
        "direct" => libc::O_DIRECT,
        "synchronous" => libc::O_DSYNC,
        _ => bail!("unknown mode {mode:?}"),
    };
    let file = File::options().read(true).write(true).custom_flags(flags).open(path)?;
    let mapping = if mode == "mapped" { sys::map(&file)? } else { &[] };
    let opened = Opened { path: path.into(), file, mapping };
    OPENED.set(opened).map_err(|_| anyhow!("a file is already open"))
}

/// Does something at least once, and goes on until `seconds` have passed.
pub fn repeat(action: &str, seconds: f64) -> Result<()> {
    let Opened { path, file, mapping } = OPENED.get().context("no file is open")?;
    let mut block = Block([1; PAGE]);
    let end = now() + seconds;
    for page in 0.. {
        match action {
            "read" => file.read_exact_at(&mut block.0, 0)?,
            "write" => file.write_all_at(&block.0, 0)?,
            "fsync" => file.write_all_at(&block.0, 0).and_then(|()| file.sync_all())?,
            "stat" => _ = fs::metadata(path)?,
            "touch" => _ = black_box(mapping[page * PAGE % mapping.len()]),
            _ => bail!("unknown action {action:?}"),
        }
        if now() >= end {
            break;
        }
    }
    Ok(())
}
