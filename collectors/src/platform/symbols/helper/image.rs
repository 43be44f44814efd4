//! A process's executable mappings, with handles that keep their files readable after it ends.

use std::{
    borrow::Cow,
    collections::HashMap,
    ffi::OsStr,
    fs::{self, File},
    io::{BufRead, BufReader},
    ops::Range,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    rc::Rc,
    time::Duration,
};

use procfs::{FromRead, process::Status};

use super::{Guard, handle::Handle, identity::Layout};
use crate::platform::symbols::{Process, wire, wire::Hazard};

const MAPPINGS: usize = 4096;
pub const FILES: usize = 512;

pub struct Image {
    pub layout: Layout,
    /// When the reading of the mappings began.
    pub read: Duration,
    pub root: Option<Handle>,
    pub perf_map: Option<Handle>,
    /// Some file was passed over as a hazard.
    pub is_partial: bool,
    /// Its own in procfs.
    directory: PathBuf,
    /// Sorted by address.
    mappings: Vec<Mapping>,
    files: HashMap<Hazard, Rc<MappedFile>>,
}

pub struct Mapping {
    pub addresses: Range<u64>,
    pub offset: u64,
    pub backing: Backing,
}

pub enum Backing {
    File(Rc<MappedFile>),
    Vdso,
    /// Generated at run time.
    Anonymous,
}

pub struct MappedFile {
    /// As the process sees it.
    pub path: PathBuf,
    pub hazard: Hazard,
    pub handle: Option<Handle>,
}

/// A line of `maps`.
struct Line {
    addresses: Range<u64>,
    offset: u64,
    device: u32,
    inode: u64,
    path: PathBuf,
}

impl Image {
    /// The caller checks afterwards that the PID still stood for this process.
    pub fn read(
        procfs: &Path,
        process: Process,
        layout: Layout,
        earlier: Option<&Self>,
        guard: &Guard,
    ) -> Option<Self> {
        let read = wire::now();
        let (directory, lines) = executable_lines(procfs, process.pid)?;
        let root = Handle::follow(&directory.join("root"));
        // After `chroot`, the paths in `maps` begin with this.
        let prefix = fs::read_link(directory.join("root")).unwrap_or_default();
        let (mappings, files) = Default::default();
        let mut image = Self {
            layout,
            read,
            root,
            perf_map: None,
            is_partial: false,
            directory: directory.clone(),
            mappings,
            files,
        };

        for line in lines {
            let backing = if line.path == Path::new("[vdso]") {
                Backing::Vdso
            } else if line.inode == 0 {
                Backing::Anonymous
            } else {
                Backing::File(image.file(&directory, &prefix, &line, earlier, guard))
            };
            image.mappings.push(Mapping {
                addresses: line.addresses,
                offset: line.offset,
                backing,
            });
        }
        if image.mappings.iter().any(Mapping::may_be_generated) {
            guard.enter(Hazard::Process(process));
            image.look_for_perf_map();
        }
        Some(image)
    }

    pub fn look_for_perf_map(&mut self) {
        self.perf_map = self.root.as_ref().and_then(|root| find_perf_map(&self.directory, root));
    }

    pub fn mappings(&self) -> &[Mapping] {
        &self.mappings
    }

    pub fn mapping(&self, address: u64) -> Option<&Mapping> {
        let index = self.mappings.partition_point(|mapping| mapping.addresses.end <= address);
        self.mappings.get(index).filter(|mapping| mapping.addresses.contains(&address))
    }

    pub fn descriptors(&self) -> usize {
        self.files.values().filter(|file| file.handle.is_some()).count() + 2
    }

    fn file(
        &mut self,
        directory: &Path,
        prefix: &Path,
        line: &Line,
        earlier: Option<&Self>,
        guard: &Guard,
    ) -> Rc<MappedFile> {
        let hazard = Hazard::File { device: line.device, inode: line.inode };
        let bytes = line.path.as_os_str().as_bytes();
        let path = Path::new(OsStr::from_bytes(bytes.strip_suffix(b" (deleted)").unwrap_or(bytes)));
        let path = Path::new("/").join(path.strip_prefix(prefix).unwrap_or(path));
        // The subvolumes of btrfs share a device here, and repeat inode numbers.
        let same = |file: &&Rc<MappedFile>| file.path == path;
        let held = earlier.and_then(|image| image.files.get(&hazard)).filter(same);
        let known = self.files.get(&hazard).filter(same);
        let file = known.or(held.filter(|file| file.handle.is_some())).cloned();
        let file = file.unwrap_or_else(|| {
            let is_allowed = guard.enter(hazard);
            self.is_partial |= !is_allowed;
            let handle = (is_allowed && self.files.len() < FILES)
                .then(|| self.reach(directory, line, &path))
                .flatten();
            Rc::new(MappedFile { path, hazard, handle })
        });
        self.files.insert(hazard, Rc::clone(&file));
        file
    }

    fn reach(&self, directory: &Path, line: &Line, path: &Path) -> Option<Handle> {
        let Range { start, end } = line.addresses;
        let is_it = |file: &Handle| file.metadata().is_some_and(|file| file.ino() == line.inode);
        // Only the first way needs CAP_CHECKPOINT_RESTORE, and only it finds a deleted library.
        Handle::follow(&directory.join(format!("map_files/{start:x}-{end:x}")))
            .or_else(|| self.root.as_ref()?.inside(path).filter(is_it))
            .or_else(|| Handle::follow(&directory.join("exe")).filter(is_it))
    }
}

impl MappedFile {
    pub fn name(&self) -> Cow<'_, str> {
        self.path.file_name().unwrap_or_default().to_string_lossy()
    }
}

impl Mapping {
    pub fn file_offset(&self, address: u64) -> u64 {
        self.offset.wrapping_add(address - self.addresses.start)
    }

    /// Some runtimes write their code into shared memory, which shows as a file.
    pub fn may_be_generated(&self) -> bool {
        match &self.backing {
            Backing::Anonymous => true,
            Backing::Vdso => false,
            Backing::File(file) => {
                let path = file.path.as_os_str().as_bytes();
                path.starts_with(b"/memfd:") || path == b"/dev/zero" || path == b"/anon_hugepage"
            }
        }
    }
}

/// Once a process's first thread has ended, only the others show its memory.
fn executable_lines(procfs: &Path, pid: u32) -> Option<(PathBuf, Vec<Line>)> {
    let read = |directory: PathBuf| {
        let maps = BufReader::with_capacity(64 << 10, File::open(directory.join("maps")).ok()?);
        let lines = maps.split(b'\n').map_while(Result::ok).filter_map(|line| parse(&line));
        let lines: Vec<_> = lines.take(MAPPINGS).collect();
        (!lines.is_empty()).then_some((directory, lines))
    };
    let leader = procfs.join(pid.to_string());
    read(leader.clone()).or_else(|| {
        let threads = fs::read_dir(leader.join("task")).ok()?.flatten();
        threads.take(4).find_map(|thread| read(procfs.join(thread.file_name())))
    })
}

/// `None` unless it is executable and in user space.
fn parse(line: &[u8]) -> Option<Line> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let (start, end) = text()?.split_once('-')?;
    text().filter(|permissions| permissions.contains('x'))?;
    let (offset, (major, minor), inode) = (hex(text()?)?, text()?.split_once(':')?, text()?);
    Some(Line {
        addresses: hex(start).filter(|start| start >> 63 == 0)?..hex(end)?,
        offset,
        device: (hex(major)? << 20 | hex(minor)?) as u32,
        inode: inode.parse().ok()?,
        path: OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into(),
    })
}

fn find_perf_map(directory: &Path, root: &Handle) -> Option<Handle> {
    let status = fs::read(directory.join("status")).ok()?;
    let status = Status::from_read(String::from_utf8_lossy(&status).as_bytes()).ok()?;
    let pid = status.nstgid.iter().flatten().next_back().unwrap_or(&status.tgid);
    let map = root.inside(Path::new(&format!("/tmp/perf-{pid}.map")))?;
    // Anyone can write to /tmp.
    let owner = map.metadata()?.uid();
    [0, status.ruid, status.euid, status.suid, status.fuid].contains(&owner).then_some(map)
}
