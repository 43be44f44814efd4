//! The incidents inside programs: their locks, garbage collection and event loops. Most go wrong
//! once the file `fault` exists.

use std::process::Command;

use anyhow::Result;

use super::catalogue::{Fault, Incident, Step, content};
use super::resources::{self, DISK};
use super::stage::Stage;
use crate::support::clock::sleep;
use crate::support::process::Logged;
use crate::support::sys::Confinement;

const STRIKE: Step = |stage| stage.write("fault", "");

const FILL_HEAP: Step = |stage| STRIKE(stage).map(|()| sleep(3.0));

const fn incident(
    name: &'static str,
    start: Step,
    (kind, resource, says): (&'static str, Option<&'static str>, &'static str),
    strike: Step,
) -> Incident {
    let has_culprit = matches!(kind.as_bytes(), b"slow_peer");
    Incident {
        name,
        start,
        fault: Some(Fault { kind, has_culprit, resource, says, chain: None, strike }),
    }
}

/// As a distribution would: optimised, and without frame pointers.
fn build(
    stage: &Stage,
    compiler: &str,
    (name, source): (&str, &str),
    flags: &[&str],
) -> Result<()> {
    stage.write(name, source)?;
    let mut command = Command::new(compiler);
    command.args(flags).args(["-o", "program", name]).current_dir(stage.path(""));
    Logged::spawn(&mut command, Confinement::None)?.finish_quietly()?.exits(0).map(drop)
}

fn locks(stage: &mut Stage, arguments: &str) -> Result<()> {
    build(stage, "cc", ("locks.c", include_str!("sources/locks.c")), &["-O2", "-pthread"])?;
    stage.run("victim", &format!("exec ./program {arguments}"))
}

fn shop(stage: &mut Stage, options: &str, how: &str, rate: u32) -> Result<()> {
    stage.write("Shop.java", include_str!("sources/Shop.java"))?;
    stage.serve("victim", &format!("javac Shop.java && exec java {options} Shop $PORT {how}"))?;
    stage.load(rate)?;
    // Its compilers are busy at first.
    sleep(2.0);
    Ok(())
}

fn python(stage: &mut Stage, script: &str) -> Result<()> {
    stage.write("app.py", script)?;
    stage.serve("victim", "exec python3 app.py $PORT")?;
    stage.load(20)
}

/// Two threads build reports while `fault` exists, beside an idle pool.
const THREADS: &str = "import concurrent.futures, http.server, os, sys, threading, time
def build_report(): return sum(n * n for n in range(200000))
def reporter():
  while True: build_report() if os.path.exists('fault') else time.sleep(0.1)
class Handler(http.server.BaseHTTPRequestHandler):
  def do_GET(self): os.path.exists('fault'); self.send_response(204); self.end_headers()
  def log_message(self, *_): pass
pool = concurrent.futures.ThreadPoolExecutor(4)
list(pool.map(time.sleep, [0.1] * 4))
for _ in range(2): threading.Thread(target=reporter).start()
http.server.ThreadingHTTPServer(('127.0.0.1', int(sys.argv[1])), Handler).serve_forever()
";

const ASYNCIO: &str = "import asyncio, os, sys, time
def build_report(end):
  while time.monotonic() < end: pass
async def answer(reader, writer):
  while await reader.read(4096): writer.write(b'HTTP/1.1 204 OK\\r\\n\\r\\n')
async def main():
  await asyncio.start_server(answer, '127.0.0.1', int(sys.argv[1]))
  while True: await asyncio.sleep(0.5); build_report(time.monotonic() + 0.5 * os.path.exists('fault'))
asyncio.run(main())
";

const NODE: &str = "function buildReport(end) { let sum = 0; while (Date.now() < end) for (let n = 0; n < 1e5; n++) sum += n; return sum; }
setInterval(() => buildReport(Date.now() + 500 * require('fs').existsSync('fault')), 1000);
require('http').createServer((_, reply) => reply.end()).listen(process.argv[2], '127.0.0.1');
";

fn node(stage: &mut Stage, options: &str) -> Result<()> {
    stage.write("app.js", NODE)?;
    stage.serve("victim", &format!("exec node {options} app.js $PORT"))?;
    stage.load(50)
}

/// It holds each request for 200 ms, as for a long poll, while a worker thread computes.
const NODE_WITH_WORKER: &str = "new (require('worker_threads').Worker)('setTimeout(() => { for (;;); })', { eval: true });
require('http').createServer((_, reply) => setTimeout(() => reply.end(), 200)).listen(process.argv[2], '127.0.0.1');
";

/// Likewise, with a child that was forked inside the loop.
const ASYNCIO_WITH_POOL: &str = "import asyncio, concurrent.futures, multiprocessing, sys
def compute():
  while True: pass
async def answer(reader, writer):
  while await reader.read(4096): await asyncio.sleep(0.2); writer.write(b'HTTP/1.1 204 OK\\r\\n\\r\\n')
async def main():
  await asyncio.start_server(answer, '127.0.0.1', int(sys.argv[1]))
  pool = concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context('fork'))
  await asyncio.get_running_loop().run_in_executor(pool, compute)
asyncio.run(main())
";

fn redis(stage: &mut Stage) -> Result<()> {
    stage.serve("victim", "exec redis-server --port $PORT --bind 127.0.0.1 --save ''")
}

/// Clients that wait on purpose, and so have slow answers.
fn blocking_pops(stage: &mut Stage) -> Result<()> {
    (0..4).try_for_each(|_| {
        stage.run("clients", "exec redis-cli -p $PORT -r -1 BLPOP jobs 0.2 >/dev/null")
    })
}

fn updates(stage: &mut Stage, row: &str) -> Result<()> {
    let update = format!("UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid = {row}");
    stage.pgbench(Some(&format!("BEGIN;\n{update};\nSELECT pg_sleep(0.05);\nEND;\n")), &["-c8"])
}

/// It writes and syncs a file, with an LWLock held.
const ALTER_SYSTEM: &str = "ALTER SYSTEM SET work_mem = '4MB'";
const SCRIPT: &str = "local sum = 0 for n = 1, 100000000 do sum = sum + n end";
const ACCOUNT: Option<&str> = Some("update_account");
const PAUSED: (&str, Option<&str>, &str) = ("gc", None, "% of the time");

pub const ALL: &[Incident] = &[
    incident(
        "postgres-behind-a-row-lock",
        |stage| {
            stage.postgres("victim")?;
            updates(stage, ":client_id + 2")
        },
        ("app_lock", Some("XactLockTableWait"), "row lock"),
        |stage| updates(stage, "1"),
    ),
    incident(
        "postgres-behind-an-lwlock",
        |stage| {
            stage.postgres("victim")?;
            stage.pgbench(Some(ALTER_SYSTEM), &["-c4", "--rate=20"])
        },
        ("app_lock", Some("AlterSystemSetConfigFile"), "LWLock"),
        |stage| stage.pgbench(Some(ALTER_SYSTEM), &["-c24"]),
    ),
    incident(
        "c-behind-a-holder-that-sleeps",
        |stage| locks(stage, "mutex sleeps"),
        ("app_lock", ACCOUNT, "holder sleeps in slow_step"),
        STRIKE,
    ),
    incident(
        "c-behind-a-holder-that-computes",
        |stage| locks(stage, "mutex computes"),
        ("app_lock", ACCOUNT, "holder computes in slow_step"),
        STRIKE,
    ),
    incident(
        "c-behind-a-read-write-lock",
        |stage| locks(stage, "rwlock sleeps"),
        ("app_lock", ACCOUNT, "holder sleeps in slow_step"),
        STRIKE,
    ),
    incident(
        "c-behind-a-holder-at-its-disk-limit",
        |stage| locks(stage, "mutex writes"),
        ("disk_limit", Some(DISK), ""),
        |stage| {
            resources::limit(stage, "victim", "wiops", 10)?;
            STRIKE(stage)
        },
    ),
    incident(
        "rust-behind-a-holder-that-sleeps",
        |stage| {
            build(
                stage,
                "rustc",
                ("pool.rs", include_str!("sources/pool.rs")),
                &["-O", "--edition=2021"],
            )?;
            stage.run("victim", "exec ./program")
        },
        ("app_lock", Some("pool::book"), "holder sleeps in pool::book"),
        STRIKE,
    ),
    incident(
        "java-behind-a-monitor",
        |stage| shop(stage, "", "sleeps", 30),
        ("app_lock", None, "monitor, whose holder most likely sleeps"),
        STRIKE,
    ),
    incident(
        "java-behind-a-holder-that-calls-a-peer",
        |stage| {
            stage.service("culprit", "sleep=delay")?;
            shop(stage, "", &format!("http://{}", stage.address()), 10)
        },
        ("slow_peer", Some("127.0.0.1:"), ""),
        |stage| stage.write("delay", "0.2"),
    ),
    incident(
        "python-behind-the-gil",
        |stage| python(stage, THREADS),
        ("app_lock", Some("GIL"), "build_report"),
        STRIKE,
    ),
    incident(
        "java-with-a-full-heap",
        |stage| shop(stage, "-Xmx96m -XX:+UseG1GC", "leaks", 50),
        PAUSED,
        FILL_HEAP,
    ),
    incident(
        "java-with-a-full-heap-and-one-collector",
        |stage| shop(stage, "-Xmx96m -XX:+UseSerialGC", "leaks", 50),
        PAUSED,
        FILL_HEAP,
    ),
    incident(
        "node-that-computes",
        |stage| node(stage, ""),
        ("busy_thread", None, "event loop"),
        STRIKE,
    ),
    incident(
        "node-that-computes-with-a-perf-map",
        |stage| node(stage, "--perf-basic-prof --interpreted-frames-native-stack"),
        ("busy_thread", Some("buildReport"), "event loop"),
        STRIKE,
    ),
    incident(
        "redis-behind-a-script",
        |stage| {
            redis(stage)?;
            (0..4).try_for_each(|_| {
                stage.run("clients", "exec redis-cli -p $PORT -r -1 -i 0.01 GET key >/dev/null")
            })
        },
        ("busy_thread", Some("evalGenericCommand"), "event loop"),
        |stage| {
            stage.run("clients", &format!("exec redis-cli -p $PORT -r -1 -i 0.5 EVAL '{SCRIPT}' 0"))
        },
    ),
    incident(
        "asyncio-that-computes",
        |stage| python(stage, ASYNCIO),
        ("busy_thread", Some("build_report"), "asyncio"),
        STRIKE,
    ),
    incident(
        "nginx-behind-a-slow-password-hash",
        |stage| {
            stage.write("users", "guest:$6$rounds=1000000$salt$\n")?;
            stage.nginx_with(
                "root files; location /private { auth_basic on; auth_basic_user_file users; }",
            )?;
            stage.load(50)
        },
        ("busy_thread", Some("crypt"), "event loop"),
        |stage| {
            stage.run("clients", "while sleep 0.3; do curl -s -u guest:guess 127.0.0.1:$PORT/private; done >/dev/null")
        },
    ),
    content("python-batch-with-four-threads", |stage| {
        let spin =
            "[threading.Thread(target=exec, args=['while True: pass']).start() for _ in range(4)]";
        stage.run("victim", &format!("exec python3 -c \"import threading; {spin}\""))
    }),
    content("node-with-a-worker-thread", |stage| {
        stage.write("app.js", NODE_WITH_WORKER)?;
        stage.serve("victim", "exec node app.js $PORT")?;
        stage.load(20)
    }),
    content("asyncio-with-a-process-pool", |stage| python(stage, ASYNCIO_WITH_POOL)),
    content("redis-that-saves-beside-blocking-pops", |stage| {
        redis(stage)?;
        blocking_pops(stage)?;
        let fill = "for n = 1, 500000 do redis.call('SET', n, 'text' .. n) end";
        let saves = "while :; do for it in BGSAVE BGREWRITEAOF; do sleep 0.4; redis-cli -p $PORT $it; done; done";
        stage.run(
            "clients",
            &format!("redis-cli -p $PORT EVAL \"{fill}\" 0 && {saves} >/dev/null"),
        )?;
        sleep(2.0);
        Ok(())
    }),
    content("redis-at-full-load-beside-blocking-pops", |stage| {
        stage.redis()?;
        blocking_pops(stage)
    }),
    content("node-batch", |stage| {
        stage.run("victim", "exec node -e 'setTimeout(() => { for (;;); })'")
    }),
];
