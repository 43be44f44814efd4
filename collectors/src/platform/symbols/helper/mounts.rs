//! Finds a device's mount in mountinfo, which never asks the file system itself.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    path::Path,
};

use procfs::process::MountInfo;
use stallscope_model::Mount;

const FIELD_BYTES: usize = 1024;

pub fn find(procfs: &Path, pid: u32, device: u32) -> Option<Mount> {
    [&pid.to_string(), "self"].into_iter().find_map(|process| {
        let file = File::open(procfs.join(process).join("mountinfo")).ok()?;
        search(BufReader::new(file), device)
    })
}

/// Prefers a mount of the whole file system to a bind mount of a part.
fn search(mountinfo: impl BufRead, device: u32) -> Option<Mount> {
    let wanted = format!("{}:{}", device >> 20, device & 0xf_ffff);
    let mounts = mountinfo.split(b'\n').map_while(Result::ok).filter_map(|line| {
        let mount = MountInfo::from_line(&String::from_utf8_lossy(&line)).ok()?;
        (mount.majmin == wanted).then(|| {
            let path = unescape(&mount.mount_point.to_string_lossy());
            let source = unescape(mount.mount_source.as_deref().unwrap_or("none"));
            (mount.root.len(), Mount { path, file_system: unescape(&mount.fs_type), source })
        })
    });
    mounts.min_by_key(|(depth, _)| *depth).map(|(_, mount)| mount)
}

fn unescape(field: &str) -> String {
    // The backslash comes last, so that it can't start another escape.
    [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\043", "#"), ("\\134", "\\")]
        .into_iter()
        .fold(
            field[..field.floor_char_boundary(FIELD_BYTES)].into(),
            |text: String, (code, plain)| text.replace(code, plain),
        )
}
