//! The incidents of disks, memory and locks.

use anyhow::Result;

use super::catalogue::{Fault, Incident, Step, content};
use super::stage::Stage;
use crate::support::clock::{sleep, wait_until};
use crate::support::disks::holding;

/// Stands for the name of the disk that the stage is on.
pub const DISK: &str = "(disk)";
const MIB: usize = 1 << 20;

const fn incident(
    name: &'static str,
    start: Step,
    (kind, resource): (&'static str, &'static str),
    strike: Step,
) -> Incident {
    let has_culprit = matches!(kind.as_bytes(), b"disk_neighbour" | b"file_lock" | b"kernel_lock");
    Incident {
        name,
        start,
        fault: Some(Fault {
            kind,
            has_culprit,
            resource: Some(resource),
            says: "",
            chain: None,
            strike,
        }),
    }
}

const NEIGHBOUR: (&str, &str) = ("disk_neighbour", DISK);
const MEMORY_LIMIT: (&str, &str) = ("memory_limit", "/victim");
const FILE_LOCK: (&str, &str) = ("file_lock", "/lock");

pub fn limit(stage: &mut Stage, cgroup: &str, key: &str, rate: u64) -> Result<()> {
    stage.cgroup(cgroup)?.set_disk_limit(&holding(&stage.path(""))?, key, rate)
}

fn commits(stage: &mut Stage) -> Result<()> {
    stage.postgres("victim")?;
    stage.pgbench(None, &["-c4", "--rate=200"])
}

fn backup(stage: &mut Stage, cgroup: &str, files: u32) -> Result<()> {
    (0..files).try_for_each(|file| {
        let copy = format!(
            "dd if=/dev/zero of={cgroup}-{file} bs=8M count=32 oflag=direct conv=notrunc status=none"
        );
        stage.run(cgroup, &format!("while {copy}; do :; done"))
    })
}

/// Written past the page cache, so that the first to read a page is charged for it.
fn data(stage: &mut Stage, mebibytes: usize) -> Result<()> {
    stage.run(
        "clients",
        &format!(
            "dd if=/dev/zero of=new bs=1M count={mebibytes} oflag=direct status=none && mv new data"
        ),
    )?;
    wait_until("the data", || Ok(stage.path("data").exists()))
}

/// Looks up random places in a file of 96 MiB, a few thousand times a second.
fn index(stage: &mut Stage, lookup: &str) -> Result<()> {
    data(stage, 96)?;
    stage.cgroup("victim")?.set_memory_limit(256 * MIB)?;
    let script = format!(
        "import mmap, os, random, time\nf = open('data', 'rb')\nf.read()\nm = mmap.mmap(f.fileno(), 0, prot=mmap.PROT_READ)\n\
         m.madvise(mmap.MADV_RANDOM)\nwhile True:\n  for _ in range(50): at = random.randrange(len(m)); {lookup}\n  time.sleep(0.01)\n"
    );
    stage.write("index.py", &script)?;
    stage.run("victim", "exec python3 index.py")?;
    sleep(1.0);
    Ok(())
}

const SQUEEZE: Step = |stage| stage.cgroup("victim")?.set_memory_limit(32 * MIB);

/// Takes the lock for a moment, twenty times a second.
fn locks(stage: &mut Stage, call: &str) -> Result<()> {
    let script = format!(
        "import fcntl, time\nwhile True:\n  with open('lock', 'w') as f: fcntl.{call}(f, fcntl.LOCK_EX)\n  time.sleep(0.05)\n"
    );
    stage.write("locks.py", &script)?;
    stage.run("victim", "exec python3 locks.py")
}

/// Eight threads map a page now and then, and another fills a large mapping while the file `large`
/// exists. The module `mmap` would have them wait for the GIL instead.
const MAPS: &str = "import ctypes, mmap, os, threading, time
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
def work(size):
  while True:
    length, flags = size(), mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | mmap.MAP_POPULATE
    libc.munmap(ctypes.c_void_p(libc.mmap(None, length, mmap.PROT_WRITE, flags, -1, 0)), length)
    time.sleep(0.01)
for _ in range(8): threading.Thread(target=work, args=[lambda: 4096]).start()
work(lambda: 1 << 29 if os.path.exists('large') else 4096)
";

pub const ALL: &[Incident] = &[
    incident("postgres-beside-a-direct-backup", commits, NEIGHBOUR, |stage| {
        backup(stage, "culprit", 4)
    }),
    incident("postgres-beside-a-heavy-and-a-light-backup", commits, NEIGHBOUR, |stage| {
        backup(stage, "culprit", 3)?;
        backup(stage, "other", 1)
    }),
    incident("postgres-beside-a-buffered-backup", commits, NEIGHBOUR, |stage| {
        let copy = "dd if=/dev/zero of=copy bs=1M count=768 conv=notrunc status=none";
        stage.run(
            "culprit",
            &format!("touch copy; while {copy}; do :; done & while sync -f copy; do :; done"),
        )
    }),
    incident("postgres-under-an-io-limit", commits, ("disk_limit", DISK), |stage| {
        limit(stage, "victim", "wiops", 40)
    }),
    incident(
        "a-mapped-index-under-a-memory-limit",
        |stage| index(stage, "m[at]"),
        MEMORY_LIMIT,
        SQUEEZE,
    ),
    incident(
        "a-read-index-under-a-memory-limit",
        |stage| index(stage, "os.pread(f.fileno(), 1, at)"),
        MEMORY_LIMIT,
        SQUEEZE,
    ),
    incident(
        "python-behind-a-shells-flock",
        |stage| locks(stage, "flock"),
        FILE_LOCK,
        |stage| stage.run("culprit", "exec 9>lock && flock 9 && exec sleep 60"),
    ),
    incident(
        "python-behind-a-posix-lock",
        |stage| locks(stage, "lockf"),
        FILE_LOCK,
        |stage| {
            let hold = "import fcntl, time; f = open('lock', 'w'); fcntl.lockf(f, fcntl.LOCK_EX); time.sleep(60)";
            stage.run("culprit", &format!("exec python3 -c \"{hold}\""))
        },
    ),
    incident(
        "python-behind-a-job-that-locks-again-and-again",
        |stage| locks(stage, "flock"),
        FILE_LOCK,
        |stage| stage.run("culprit", "while flock lock sleep 0.4; do sleep 0.01; done"),
    ),
    Incident {
        name: "python-behind-a-lock-whose-holder-is-throttled",
        start: |stage| locks(stage, "flock"),
        fault: Some(Fault {
            says: "",
            kind: "file_lock",
            has_culprit: true,
            resource: Some("/lock"),
            chain: Some(("cpu_quota", 1)),
            strike: |stage| {
                stage.limit("culprit", 0.1)?;
                stage.run("culprit", "exec 9>lock && flock 9 && exec gzip </dev/urandom >/dev/null")
            },
        }),
    },
    incident(
        "a-logger-behind-an-inodes-lock",
        |stage| stage.run("victim", "while echo line >>log; do sleep 0.05; done"),
        ("kernel_lock", "write"),
        |stage| {
            limit(stage, "culprit", "wbps", 4 << 20)?;
            stage.run("culprit", "exec dd if=/dev/zero of=log bs=4M count=60 seek=1 oflag=direct conv=notrunc status=none")
        },
    ),
    Incident {
        name: "python-behind-its-own-mmap-lock",
        start: |stage| {
            stage.write("maps.py", MAPS)?;
            stage.run("victim", "exec python3 maps.py")
        },
        fault: Some(Fault {
            kind: "kernel_lock",
            has_culprit: false,
            resource: Some("map"),
            says: "",
            chain: None,
            strike: |stage| stage.write("large", ""),
        }),
    },
    content("a-backup-streams-alone", |stage| backup(stage, "victim", 2)),
    content("a-first-read-at-a-memory-limit", |stage| {
        data(stage, 1500)?;
        stage.cgroup("victim")?.set_memory_limit(32 * MIB)?;
        stage.run("victim", "gzip -1 <data >/dev/null; exec sleep 60")
    }),
];
