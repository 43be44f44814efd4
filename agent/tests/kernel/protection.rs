//! TLS and credentials on the metrics address, and their rotation.

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::symlink;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use tempfile::TempDir;

use crate::harness::{Test, case};
use crate::prometheus::{Prometheus, SERVER_2, SERVER_3, installed, job};
use crate::support::agent::Stallscope;
use crate::support::cgroup::Tree;
use crate::support::client::{self, Response};
use crate::support::clock::{TIMEOUT, sleep, wait_until};
use crate::support::process::Logged;

pub fn tests() -> Vec<Test> {
    let tests = [
        case!(prometheus_follows_a_rotation_and_an_idle_handshake_ends)
            .needs(|| installed(&[SERVER_2, SERVER_3])),
        case!(only_metrics_need_credentials),
        case!(broken_files_keep_the_last_good_ones_and_are_logged_once),
        case!(the_oldest_idle_handshakes_give_way),
        case!(mistakes_stop_the_start_without_showing_secrets),
    ];
    tests.map(Test::host_only).into()
}

/// Every secret has this in it.
const SECRET: &str = "s3cret";
const FILES: [&str; 4] =
    ["tls_cert_file", "tls_key_file", "bearer_token_file", "basic_auth_password_file"];

/// A folder laid out as Kubernetes mounts a Secret, with the versions `old` and `new`.
struct Volume {
    folder: TempDir,
    certificates: Vec<CertificateDer<'static>>,
}

impl Volume {
    fn new() -> Result<Self> {
        let mut volume = Self { folder: TempDir::new()?, certificates: Vec::new() };
        for version in ["old", "new"] {
            let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
            let contents = [
                made.cert.pem(),
                made.signing_key.serialize_pem(),
                format!("{version}-{SECRET}\n"),
                format!("{version} {SECRET}:é\r\n"),
            ];
            fs::create_dir(volume.path(version))?;
            for (file, content) in FILES.iter().zip(contents) {
                fs::write(volume.path(&format!("{version}/{file}")), content)?;
            }
            volume.certificates.push(made.cert.der().clone());
        }
        for file in FILES {
            symlink(format!("..data/{file}"), volume.path(file))?;
        }
        volume.switch_to("old")?;
        Ok(volume)
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.folder.path().display())
    }

    fn switch_to(&self, version: &str) -> Result<()> {
        symlink(version, self.path("..data_tmp"))?;
        Ok(fs::rename(self.path("..data_tmp"), self.path("..data"))?)
    }

    fn daemon(&self, tree: &Tree) -> Stallscope {
        let daemon = Stallscope::daemon(tree)
            .set("collectors.offcpu.enabled", "false")
            .set("log.level", "debug")
            .set("http.basic_auth_username", "scraper");
        FILES
            .iter()
            .fold(daemon, |daemon, file| daemon.set(&format!("http.{file}"), &self.path(file)))
    }
}

struct Protected {
    process: Logged,
    address: SocketAddr,
    volume: Volume,
    _tree: Tree,
}

impl Protected {
    fn start() -> Result<Self> {
        let (tree, volume) = (Tree::new()?, Volume::new()?);
        let mut process = volume.daemon(&tree).spawn()?;
        let address = process.wait_for_address("listening on ")?;
        Ok(Self { process, address, volume, _tree: tree })
    }

    fn connect(&self) -> Result<TcpStream> {
        let stream = TcpStream::connect(self.address)?;
        stream.set_read_timeout(Some(Duration::from_secs_f64(TIMEOUT)))?;
        Ok(stream)
    }

    /// Trusts only the old certificate.
    fn get(&self, path: &str, authorization: Option<&str>) -> Result<Response> {
        let mut roots = RootCertStore::empty();
        roots.add(self.volume.certificates[0].clone())?;
        #[expect(deprecated, reason = "ring is the agent's only provider")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let session = ClientConnection::new(Arc::new(config), self.address.ip().into())?;
        let header = authorization.map(|value| format!("Authorization: {value}\r\n"));
        let request = format!("GET {path} HTTP/1.0\r\n{}\r\n", header.unwrap_or_default());
        client::converse(&mut StreamOwned::new(session, self.connect()?), request.as_bytes())
    }

    fn stop(self) -> Result<()> {
        let output = self.process.terminate()?;
        ensure!(!output.exits(0)?.stderr.contains(SECRET), "a secret is in {}", output.stderr);
        Ok(())
    }
}

fn prometheus_follows_a_rotation_and_an_idle_handshake_ends() -> Result<()> {
    let agent = Protected::start()?;
    let mut idle = agent.connect()?;
    let job = |name, trusted: &str, secrets: &str, is_basic| {
        let [ca, token, password] = [(trusted, 0), (secrets, 2), (secrets, 3)]
            .map(|(version, file)| agent.volume.path(&format!("{version}/{}", FILES[file])));
        let credentials = match is_basic {
            true => format!("basic_auth: {{username: scraper, password_file: '{password}'}}"),
            false => format!("authorization: {{credentials_file: '{token}'}}"),
        };
        let settings = format!("scheme: https, tls_config: {{ca_file: '{ca}'}}, {credentials}");
        job(name, agent.address, &settings)
    };
    let jobs = [
        job("old_token", "old", "old", false),
        job("old_password", "old", "old", true),
        job("new_token", "new", "new", false),
        job("new_password", "new", "new", true),
        job("stale_token", "new", "old", false),
        job("stale_password", "new", "old", true),
    ];
    let servers =
        [Prometheus::start(SERVER_2, &jobs, &[])?, Prometheus::start(SERVER_3, &jobs, &[])?];
    for version in ["old", "new"] {
        agent.volume.switch_to(version)?;
        for server in &servers {
            server.comes_to(&format!("sum(up{{job=~'{version}_.*'}})"), 2.0)?;
            server.comes_to(&format!("count(up{{job!~'{version}_.*'}} == 0)"), 4.0)?;
        }
    }
    ensure!(idle.read(&mut [0]).context("an idle handshake was never ended")? == 0);
    agent.stop()
}

fn only_metrics_need_credentials() -> Result<()> {
    let agent = Protected::start()?;
    for (authorization, status) in [
        (Some("Bearer old-s3cret"), 200),
        (Some("bearer  old-s3cret"), 200),
        // From `printf 'scraper:old s3cret:é' | base64`, and the same for the user `another`.
        (Some("Basic c2NyYXBlcjpvbGQgczNjcmV0OsOp"), 200),
        (Some("Basic YW5vdGhlcjpvbGQgczNjcmV0OsOp"), 401),
        (Some("Basic old-s3cret"), 401),
        (Some("Bearer old-s3cre"), 401),
        (Some("Bearer old-s3crets"), 401),
        (Some("Bearer"), 401),
        (None, 401),
    ] {
        let response = agent.get("/metrics", authorization)?;
        ensure!(response.status == status, "{authorization:?} got {}", response.status);
        let has_metrics = str::from_utf8(&response.body)?.contains("stallscope_build_info");
        ensure!(has_metrics == (status == 200), "{authorization:?} got the wrong body");
        ensure!(response.header("www-authenticate").is_some() == (status == 401));
    }
    agent.get("/healthz", None)?.text()?;
    wait_until("/readyz", || Ok(agent.get("/readyz", None)?.status == 200))?;
    ensure!(client::get(agent.address, "/healthz").is_err(), "plain HTTP was answered");
    agent.stop()
}

fn broken_files_keep_the_last_good_ones_and_are_logged_once() -> Result<()> {
    let agent = Protected::start()?;
    let volume = &agent.volume;
    fs::copy(volume.path("old/tls_key_file"), volume.path("new/tls_key_file"))?;
    fs::write(volume.path("new/bearer_token_file"), "\n")?;
    fs::remove_file(volume.path("new/basic_auth_password_file"))?;
    volume.switch_to("new")?;
    let warnings = || Ok::<_, anyhow::Error>(agent.process.stderr()?.matches("last good").count());
    wait_until("three warnings", || Ok(warnings()? >= 3))?;
    // Long enough for another look at the files.
    sleep(1.3);
    ensure!(warnings()? == 3, "{}", agent.process.log_for_report());
    agent.get("/metrics", Some("Bearer old-s3cret"))?.text()?;
    ensure!(agent.get("/metrics", Some("Bearer "))?.status == 401);

    fs::write(volume.path("bearer_token_file"), "mended-s3cret")?;
    wait_until("a token that was written in place", || {
        Ok(agent.get("/metrics", Some("Bearer mended-s3cret"))?.status == 200)
    })?;
    agent.stop()
}

fn the_oldest_idle_handshakes_give_way() -> Result<()> {
    let agent = Protected::start()?;
    let mut idle = Vec::new();
    // In steps that fit the listener's backlog.
    for _ in 0..3 {
        for _ in 0..50 {
            idle.push(agent.connect()?);
        }
        // The start of a TLS record.
        idle.last().context("no client")?.write_all(&[0x16, 3, 1])?;
        agent.get("/healthz", None)?.text()?;
    }
    ensure!(idle[0].read(&mut [0])? == 0);
    // This one is about as old, so it wasn't time that ended the first.
    idle[40].set_nonblocking(true)?;
    let read = idle[40].read(&mut [0]).map_err(|error| error.kind());
    ensure!(read == Err(ErrorKind::WouldBlock), "one of the newest 128 handshakes got {read:?}");
    agent.stop()
}

fn mistakes_stop_the_start_without_showing_secrets() -> Result<()> {
    let (tree, volume) = (Tree::new()?, Volume::new()?);
    for (key, value, complaint) in [
        ("http.tls_key_file", String::new(), "set both"),
        ("http.basic_auth_password_file", String::new(), "set both"),
        ("http.basic_auth_username", "a:b".into(), "colon"),
        ("http.tls_key_file", volume.path("new/tls_key_file"), "matching pair"),
        ("http.tls_key_file", volume.path("bearer_token_file"), "no private key"),
        ("http.tls_cert_file", volume.path("bearer_token_file"), "not a certificate"),
        ("http.bearer_token_file", volume.path("missing"), "No such file"),
        ("http.bearer_token_file", volume.path("old"), "not a regular file"),
        ("http.bearer_token_file", volume.path("tls_key_file"), "one line"),
    ] {
        let output = volume.daemon(&tree).set(key, &value).output()?;
        output.exits(2)?.complains_of(key)?;
        output.complains_of(complaint)?;
        ensure!(![SECRET, "BEGIN"].iter().any(|secret| output.stderr.contains(secret)));
    }
    Ok(())
}
