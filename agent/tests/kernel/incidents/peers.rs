//! The incidents of services that call others. The cgroup `victim` calls `culprit`, and in a chain
//! that leads on to `root`.

use std::fs::File;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::Signal;

use super::catalogue::{Fault, Incident, Step, content};
use super::stage::Stage;
use super::wire::{self, FAR, Quality};
use crate::support::clock::wait_until;
use crate::support::sys::Confinement;

const LOOPBACK: &str = "127.0.0.1:";

const fn fault(kind: &'static str, resource: &'static str, strike: Step) -> Fault {
    Fault { kind, has_culprit: true, resource: Some(resource), says: "", chain: None, strike }
}

const fn blameless(kind: &'static str, resource: &'static str, strike: Step) -> Fault {
    Fault { has_culprit: false, ..fault(kind, resource, strike) }
}

const fn chain(last: &'static str, before: usize, strike: Step) -> Fault {
    Fault { chain: Some((last, before)), ..fault("slow_peer", LOOPBACK, strike) }
}

const fn incident(name: &'static str, start: Step, fault: Fault) -> Incident {
    Incident { name, start, fault: Some(fault) }
}

const SLOW_DOWN: Step = |stage| stage.write("delay", "0.3");
const SLOW_PEER: Fault = fault("slow_peer", LOOPBACK, SLOW_DOWN);

/// Starts a Go service that sleeps as the file `delay` says, and gives its address.
fn downstream(stage: &mut Stage) -> Result<String> {
    stage.service("culprit", "sleep=delay")?;
    Ok(stage.address())
}

fn go_with(stage: &mut Stage, steps: &str) -> Result<()> {
    stage.service("victim", steps)?;
    stage.load(30)
}

fn go_and_downstream(stage: &mut Stage) -> Result<()> {
    let address = downstream(stage)?;
    go_with(stage, &address)
}

/// A service that answers quickly, and watches another through a proxy.
fn polls_through_nginx(stage: &mut Stage, seconds: &str) -> Result<()> {
    stage.write("delay", seconds)?;
    downstream(stage)?;
    stage.proxy()?;
    stage.service("watcher", &format!("watch={}", stage.address()))?;
    stage.load(30)
}

/// One thread, which runs a Python expression for each request.
fn python(stage: &mut Stage, expression: &str) -> Result<()> {
    let get = format!("lambda s: ({expression}, s.send_response(204), s.end_headers())");
    let handler = format!(
        "type('H', (h.BaseHTTPRequestHandler,), {{'do_GET': {get}, 'log_message': lambda *_: None}})"
    );
    let imports = "import http.server as h, socket, urllib.request as u";
    stage.serve(
        "victim",
        &format!("exec python3 -c \"{imports}; h.HTTPServer(('127.0.0.1', $PORT), {handler}).serve_forever()\""),
    )?;
    stage.load(2)
}

fn node(stage: &mut Stage, options: &str) -> Result<()> {
    let answer = format!("(_, reply) => http.get({options}, got => got.pipe(reply))");
    stage.serve(
        "victim",
        &format!("exec node -e \"http.createServer({answer}).listen($PORT, '127.0.0.1')\""),
    )?;
    stage.load(30)
}

/// It says that no name exists, after the seconds in `delay`, and is the only one in `resolv.conf`.
fn resolver(stage: &mut Stage) -> Result<()> {
    stage.write("delay", "0")?;
    stage.write("resolv.conf", "nameserver 127.0.0.53\n")?;
    let answer = "(query, from) => { query[2] |= 0x80; query[3] = 0x83; setTimeout(() => socket.send(query, from.port, from.address), 1000 * fs.readFileSync('delay')) }";
    let script = format!(
        "socket = dgram.createSocket('udp4', {answer}); socket.bind(53, '127.0.0.53', () => fs.writeFileSync('bound', ''))"
    );
    stage.run_as(Confinement::None, "culprit", &format!("exec node -e \"{script}\""))?;
    wait_until("the resolver", || Ok(stage.path("bound").exists()))?;
    stage.replace_resolv_conf()
}

fn across_the_wire(stage: &mut Stage, step: &str) -> Result<()> {
    wire::set(Quality::default())?;
    stage.service_on("0.0.0.0", "culprit", "")?;
    go_with(stage, &format!("{step}{FAR}:{}", stage.port))
}

fn three_tiers(stage: &mut Stage) -> Result<()> {
    stage.postgres("root")?;
    let socket = stage.postgres.as_ref().context("no Postgres")?.socket();
    stage.service("culprit", &format!("postgres={}", socket.display()))?;
    stage.proxy()?;
    stage.load(60)
}

fn redis_and(stage: &mut Stage, command: &str) -> Result<()> {
    stage.serve("culprit", "exec redis-server --port $PORT --bind 127.0.0.1 --save ''")?;
    stage.run("victim", &format!("exec redis-cli -p $PORT -r -1 {command} >/dev/null"))
}

pub const ALL: &[Incident] = &[
    incident("go-calls-a-slow-service", go_and_downstream, SLOW_PEER),
    incident(
        "node-calls-a-slow-service",
        |stage| downstream(stage).and_then(|address| node(stage, &format!("'http://{address}'"))),
        SLOW_PEER,
    ),
    incident(
        "java-calls-a-slow-service",
        |stage| {
            downstream(stage)
                .and_then(|address| stage.java_calling(&format!("http://{address}"), 20))
        },
        SLOW_PEER,
    ),
    incident(
        "python-calls-a-slow-service",
        |stage| {
            let address = downstream(stage)?;
            python(stage, &format!("u.urlopen('http://{address}').read()"))
        },
        SLOW_PEER,
    ),
    incident(
        "node-calls-a-slow-unix-socket",
        |stage| {
            stage.write("delay", "0")?;
            let answer =
                "(_, reply) => setTimeout(() => reply.end(), 1000 * fs.readFileSync('delay'))";
            stage.run(
                "culprit",
                &format!("exec node -e \"http.createServer({answer}).listen('api.sock')\""),
            )?;
            wait_until("the socket", || Ok(stage.path("api.sock").exists()))?;
            node(stage, "{socketPath: 'api.sock'}")
        },
        fault("slow_peer", "api.sock", SLOW_DOWN),
    ),
    incident(
        "go-calls-three-and-one-is-slow",
        |stage| {
            stage.service("quick", "")?;
            let quick = stage.address();
            let slow = downstream(stage)?;
            stage.service("steady", "")?;
            go_with(stage, &format!("{quick} {slow} {}", stage.address()))
        },
        SLOW_PEER,
    ),
    incident(
        "go-calls-a-service-that-hangs",
        go_and_downstream,
        fault("slow_peer", LOOPBACK, |stage| stage.write("delay", "600")),
    ),
    incident(
        "nginx-proxies-a-stopped-service",
        |stage| downstream(stage).and_then(|_| stage.proxy()).and_then(|()| stage.load(20)),
        fault("slow_peer", LOOPBACK, |stage| stage.signal("culprit", Signal::SIGSTOP)),
    ),
    incident(
        "go-asks-a-slow-resolver",
        |stage| resolver(stage).and_then(|()| go_with(stage, "fresh=api.example.:80")),
        fault("dns", "127.0.0.53:53", SLOW_DOWN),
    ),
    incident(
        "python-asks-a-resolver-that-drops",
        |stage| {
            resolver(stage)?;
            python(stage, "__import__('ctypes').CDLL(None).gethostbyname(b'api.example.')")
        },
        fault("dns", "127.0.0.53:53", |stage| stage.write("delay", "600")),
    ),
    incident(
        "go-overflows-pythons-listen-queue",
        |stage| {
            stage.serve(
                "culprit",
                "exec python3 -m http.server -b 127.0.0.1 -d files $PORT 2>/dev/null",
            )?;
            go_with(stage, &format!("fresh={}", stage.address()))
        },
        fault("connect", LOOPBACK, |stage| stage.signal("culprit", Signal::SIGSTOP)),
    ),
    incident(
        "go-is-refused",
        go_and_downstream,
        blameless("connect", LOOPBACK, |stage| stage.signal("culprit", Signal::SIGKILL)),
    ),
    incident(
        "go-connects-into-a-black-hole",
        |stage| across_the_wire(stage, "fresh="),
        blameless("connect", FAR, |_| wire::set(Quality { loss: Some(1), ..Quality::default() })),
    ),
    incident(
        "go-calls-over-a-long-path",
        |stage| across_the_wire(stage, ""),
        blameless("network", FAR, |_| {
            wire::set(Quality { delay: Duration::from_millis(100), loss: None })
        }),
    ),
    incident(
        "go-calls-over-a-lossy-path",
        |stage| across_the_wire(stage, ""),
        blameless("network", FAR, |_| wire::set(Quality { loss: Some(10), ..Quality::default() })),
    ),
    incident(
        "go-runs-a-slow-command",
        |stage| go_with(stage, "run=delay"),
        blameless("child", "sleep", SLOW_DOWN),
    ),
    incident(
        "nginx-go-and-postgres-at-its-limit",
        three_tiers,
        chain("cpu_quota", 2, |stage| stage.limit("root", 0.1)),
    ),
    incident(
        "nginx-go-and-postgres-beside-a-hog",
        |stage| stage.request("root", 0.05).and_then(|()| three_tiers(stage)),
        chain("cpu_neighbour", 2, |stage| stage.run("hog", "exec stress-ng --cpu 4 --timeout 60")),
    ),
    incident(
        "python-and-go-call-each-other",
        |stage| {
            // It calls back once the file names the caller.
            stage.service("culprit", "ask=caller")?;
            python(stage, &format!("u.urlopen('http://{}').read()", stage.address()))
        },
        chain("slow_peer", 1, |stage| stage.write("caller", &stage.address())),
    ),
    incident(
        "go-reads-replies-late-at-its-limit",
        |stage| {
            let address = downstream(stage)?;
            stage.service("victim", &address)?;
            stage.load(300)
        },
        blameless("cpu_quota", "/victim", |stage| stage.limit("victim", 0.02)),
    ),
    content("go-watches-with-long-polls", |stage| {
        stage.write("delay", "2")?;
        let address = downstream(stage)?;
        go_with(stage, &format!("watch={address}"))
    }),
    content("go-is-slow-by-itself-and-watches", |stage| {
        stage.write("delay", "1")?;
        stage.write("own", "0.3")?;
        let address = downstream(stage)?;
        go_with(stage, &format!("watch={address} sleep=own"))
    }),
    content("nginx-passes-half-second-polls-on", |stage| polls_through_nginx(stage, "0.5")),
    content("nginx-passes-long-polls-on", |stage| polls_through_nginx(stage, "2")),
    content("go-keeps-an-idle-pool", |stage| {
        stage.postgres("culprit")?;
        let socket = stage.postgres.as_ref().context("no Postgres")?.socket();
        stage.service("victim", &format!("postgres={}", socket.display()))
    }),
    content("redis-cli-blocks-on-an-empty-queue", |stage| redis_and(stage, "blpop jobs 0")),
    content("redis-cli-polls-an-empty-queue", |stage| redis_and(stage, "blpop jobs 0.5")),
    content("curl-downloads-a-large-file", |stage| {
        File::create(stage.path("files/large"))?.set_len(1 << 30)?;
        stage.serve(
            "culprit",
            "exec python3 -m http.server -b 127.0.0.1 -d files $PORT 2>/dev/null",
        )?;
        stage.run("victim", "exec curl -s --limit-rate 20M -o /dev/null 127.0.0.1:$PORT/large")
    }),
];
