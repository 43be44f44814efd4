//! Block devices, and for guests some of a known speed.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::mount::{MsFlags, mount};
use nix::sys::stat::{major, minor};

use super::sys;

const CONFIGFS: &str = "/sys/kernel/config";

/// It lasts as long as the guest.
pub struct Disk {
    pub name: String,
}

/// The number of the whole disk that holds a file.
pub fn holding(file: &Path) -> Result<String> {
    let device = fs::metadata(file)?.dev();
    let mut folder =
        fs::canonicalize(format!("/sys/dev/block/{}:{}", major(device), minor(device)))
            .with_context(|| format!("needs {} on a block device", file.display()))?;
    if folder.join("partition").exists() {
        folder.pop();
    }
    Ok(fs::read_to_string(folder.join("dev"))?.trim().into())
}

pub fn run(program: &str, args: &[&str]) -> Result<()> {
    let output = Command::new(program).args(args).output()?;
    ensure!(output.status.success(), "{program}: {output:?}");
    Ok(())
}

impl Disk {
    /// One that serves `depth` requests at a time, each in so many milliseconds. It keeps what is
    /// written only if it has a `file_system`.
    pub fn new(milliseconds: f64, depth: u32, file_system: bool) -> Result<Self> {
        let all = Path::new(CONFIGFS).join("nullb");
        if !all.exists() {
            mount(Some("configfs"), CONFIGFS, Some("configfs"), MsFlags::empty(), None::<&str>)?;
        }
        // Kernels name the device after either its folder or its index, and the module has made the first.
        let count = fs::read_dir(&all)?.flatten().filter(|entry| entry.path().is_dir()).count();
        let name = format!("nullb{}", count + 1);
        let folder = all.join(&name);
        fs::create_dir(&folder).context("making a null_blk device")?;
        for (setting, value) in [
            ("size", if file_system { 32 } else { 4096 }),
            ("blocksize", 4096),
            ("irqmode", 2),
            ("completion_nsec", (milliseconds * 1e6) as u32),
            ("hw_queue_depth", depth),
            ("memory_backed", file_system.into()),
            ("power", 1),
        ] {
            fs::write(folder.join(setting), value.to_string()).context(setting)?;
        }
        let disk = Self { name };
        // Only a scheduler queues more requests than the device takes.
        disk.tune("scheduler", "mq-deadline")?;
        if depth == 1 {
            disk.tune("nr_requests", "64")?;
            // Strictly in turn, and not by place.
            disk.tune("iosched/fifo_batch", "1")?;
            disk.tune("iosched/read_expire", "0")?;
        }
        Ok(disk)
    }

    /// A device-mapper layer on it, which delays each request by so many milliseconds.
    pub fn delayed(&self, milliseconds: u32) -> Result<Self> {
        let control = File::open("/dev/mapper/control")?;
        let sectors = fs::read_to_string(self.setting("size"))?.trim().parse()?;
        let table = format!("{} 0 {milliseconds}", self.number()?);
        let minor = sys::map_device(&control, &self.name, sectors, ("delay", &table))?;
        Ok(Self { name: format!("dm-{minor}") })
    }

    pub fn tune(&self, name: &str, value: &str) -> Result<()> {
        fs::write(self.setting("queue").join(name), value)
            .with_context(|| format!("{name} of {}", self.name))
    }

    fn setting(&self, name: &str) -> PathBuf {
        Path::new("/sys/block").join(&self.name).join(name)
    }

    pub fn path(&self) -> String {
        format!("/dev/{}", self.name)
    }

    /// Such as `254:0`.
    pub fn number(&self) -> Result<String> {
        Ok(fs::read_to_string(self.setting("dev"))?.trim().into())
    }

    /// Makes a file system on it, and gives where that is mounted.
    pub fn format(&self) -> Result<String> {
        let folder = format!("/tmp/{}", self.name);
        fs::create_dir(&folder)?;
        run("mke2fs", &["-b", "4096", "-i", "1048576", &self.path()])?;
        run("mount", &["-t", "ext4", &self.path(), &folder])?;
        Ok(folder)
    }
}
