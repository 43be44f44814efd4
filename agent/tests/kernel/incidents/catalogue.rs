//! The incidents of CPUs and mounts. In each, the cgroup `victim` suffers, and `culprit` is to blame.

use anyhow::Result;
use nix::sys::signal::Signal;

use super::stage::Stage;

pub type Step = fn(&mut Stage) -> Result<()>;

pub struct Incident {
    pub name: &'static str,
    /// Starts its healthy twin.
    pub start: Step,
    /// `None` for a workload that is busy and content.
    pub fault: Option<Fault>,
}

pub struct Fault {
    pub kind: &'static str,
    pub has_culprit: bool,
    /// How the resource's name begins or ends.
    pub resource: Option<&'static str>,
    /// A part of its summary.
    pub says: &'static str,
    /// The kind of the cgroup `root`'s diagnosis, and how many hops come before it.
    pub chain: Option<(&'static str, usize)>,
    pub strike: Step,
}

pub const fn content(name: &'static str, start: Step) -> Incident {
    Incident { name, start, fault: None }
}

const fn neighbour(name: &'static str, start: Step, strike: Step) -> Incident {
    Incident {
        name,
        start,
        fault: Some(Fault {
            kind: "cpu_neighbour",
            has_culprit: true,
            resource: None,
            says: "",
            chain: None,
            strike,
        }),
    }
}

const fn own_threads(name: &'static str, start: Step, strike: Step) -> Incident {
    Incident {
        name,
        start,
        fault: Some(Fault {
            kind: "cpu_own_threads",
            has_culprit: false,
            resource: None,
            says: "",
            chain: None,
            strike,
        }),
    }
}

const fn quota(name: &'static str, start: Step, strike: Step) -> Incident {
    Incident {
        name,
        start,
        fault: Some(Fault {
            kind: "cpu_quota",
            has_culprit: false,
            resource: Some("/victim"),
            says: "",
            chain: None,
            strike,
        }),
    }
}

const fn mount(name: &'static str, start: Step) -> Incident {
    let strike: Step = |stage| stage.signal("culprit", Signal::SIGSTOP);
    Incident {
        name,
        start,
        fault: Some(Fault {
            kind: "mount_hung",
            has_culprit: true,
            resource: Some("/mount"),
            says: "",
            chain: None,
            strike,
        }),
    }
}

const REPORT: &str = "SELECT sum(n) FROM generate_series(1, 50000) n";
const XZ: &str = "exec xz -1 --stdout /dev/urandom >/dev/null";

pub const ALL: &[Incident] = &[
    neighbour(
        "go-beside-stress-ng",
        |stage| {
            stage.request("victim", 0.1)?;
            stage.go("victim", 2, 1)?;
            stage.load(100)
        },
        |stage| stage.run("culprit", "exec stress-ng --cpu 4 --timeout 60"),
    ),
    neighbour(
        "postgres-beside-gzip",
        |stage| {
            stage.postgres("victim")?;
            stage.pgbench(None, &["-c8", "-j2"])
        },
        |stage| stage.run("culprit", "exec gzip </dev/urandom >/dev/null"),
    ),
    neighbour(
        "redis-beside-xz",
        |stage| {
            stage.request("victim", 0.25)?;
            stage.redis()
        },
        |stage| stage.run("culprit", &format!("{XZ} -T2")),
    ),
    neighbour(
        "nginx-beside-a-build",
        |stage| {
            stage.request("victim", 0.1)?;
            stage.nginx("files")?;
            stage.load(500)
        },
        |stage| stage.make("culprit", 8),
    ),
    neighbour(
        "java-beside-python",
        |stage| stage.java(120),
        |stage| {
            stage.request("culprit", 2.0)?;
            (0..2).try_for_each(|_| stage.run("culprit", "exec python3 -c 'while True: pass'"))
        },
    ),
    neighbour(
        "twelve-services-beside-one-hog",
        |stage| {
            (0..12).try_for_each(|number| {
                let name = if number == 0 { "victim".into() } else { format!("other-{number}") };
                stage.request(&name, 0.05)?;
                stage.go(&name, 2, 2)?;
                stage.load(20)
            })
        },
        |stage| {
            stage.request("culprit", 4.0)?;
            stage.run("culprit", "exec stress-ng --cpu 2 --timeout 60")
        },
    ),
    own_threads(
        "xz-with-ten-threads",
        |stage| stage.run("victim", &format!("{XZ} -T2")),
        |stage| stage.run("victim", &format!("{XZ} -T8")),
    ),
    own_threads("java-overloaded", |stage| stage.java(120), |stage| stage.load(400)),
    own_threads(
        "postgres-with-sixteen-reports",
        |stage| {
            stage.postgres("victim")?;
            stage.pgbench(Some(REPORT), &["-c2"])
        },
        |stage| stage.pgbench(Some(REPORT), &["-c14"]),
    ),
    own_threads(
        "go-with-gomaxprocs-16",
        |stage| {
            stage.go("victim", 16, 10)?;
            stage.load(80)
        },
        |stage| stage.load(170),
    ),
    quota(
        "java-under-a-limit",
        |stage| {
            stage.java(80)?;
            stage.limit("victim", 1.5)
        },
        |stage| stage.limit("victim", 0.3),
    ),
    quota(
        "node-under-a-limit",
        |stage| {
            stage.node("victim")?;
            stage.limit("victim", 1.0)?;
            stage.load(100)
        },
        |stage| stage.limit("victim", 0.1),
    ),
    quota(
        "postgres-under-its-parents-limit",
        |stage| {
            stage.postgres("victim/db")?;
            stage.limit("victim", 1.0)?;
            stage.pgbench(None, &["-c4", "--rate=300"])
        },
        |stage| stage.limit("victim", 0.1),
    ),
    mount("nginx-on-a-stopped-mount", |stage| {
        stage.bindfs()?;
        stage.nginx("mount")?;
        stage.load(50)
    }),
    mount("python-on-a-stopped-mount", |stage| {
        stage.bindfs()?;
        stage.serve(
            "victim",
            "exec python3 -m http.server $PORT --bind 127.0.0.1 --directory mount",
        )?;
        stage.load(10)
    }),
    mount("postgres-on-a-stopped-mount", |stage| {
        stage.bindfs()?;
        stage.postgres("victim")?;
        let sql =
            format!("SELECT length(pg_read_file('{}'))", stage.path("mount/index.html").display());
        stage.pgbench(Some(&sql), &["-c4", "--rate=100"])
    }),
    content("stress-ng-alone", |stage| stage.run("victim", "exec stress-ng --cpu 2 --timeout 60")),
    content("a-build-with-four-jobs", |stage| stage.make("victim", 4)),
    content("go-at-70-percent", |stage| {
        stage.go("victim", 2, 5)?;
        stage.load(250)
    }),
    content("java-at-70-percent", |stage| stage.java(240)),
    content("three-services-at-70-percent", |stage| {
        stage.go("victim", 2, 3)?;
        let victim = stage.port;
        stage.go("other", 2, 2)?;
        let other = stage.port;
        stage.node("third")?;
        stage.fill(0.7, &[(victim, 60), (other, 80), (stage.port, 40)])
    }),
    content("go-that-outweighs-a-batch-job", |stage| {
        stage.request("victim", 8.0)?;
        stage.go("victim", 2, 1)?;
        stage.load(100)?;
        stage.run("batch", "exec gzip </dev/urandom >/dev/null")
    }),
];
