//! Who may use the debug address.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Command;
use std::thread;

use anyhow::{Context, Result, ensure};
use nix::sched::{CloneFlags, setns, unshare};

use crate::harness::{Test, case};
use crate::support::agent::{Agent, Stallscope};
use crate::support::cgroup::Tree;
use crate::support::process::{Logged, Output};
use crate::support::sys::{Confinement, NOBODY};
use crate::support::workload::Workload;

const TOKEN: &str = "0123456789-s3cret";
const ROUTES: [&str; 7] = [
    "/",
    "/page/answer",
    "/debug",
    "/debug/explain",
    "/debug/recording",
    "/debug/pprof/offcpu",
    "/debug/lbr",
];

pub fn tests() -> Vec<Test> {
    let tests = [
        case!(another_user_is_refused_everywhere_and_told_how_to_get_in),
        case!(its_own_user_a_member_of_the_group_and_a_holder_of_the_token_get_in),
        case!(another_machine_needs_the_token_and_gets_tls).needs(|| run(&["ip", "-V"]).map(drop)),
        case!(mistakes_stop_the_start_without_showing_the_token),
        case!(explain_passes_on_the_agent_s_failure),
    ];
    tests.map(|test| test.host_only().needs(|| run(&["curl", "-V"]).map(drop))).into()
}

fn run_as(user: Confinement, words: &[&str]) -> Result<Output> {
    Logged::spawn(Command::new(words[0]).args(&words[1..]), user)?.finish()
}

fn run(words: &[&str]) -> Result<Output> {
    let output = run_as(Confinement::None, words).with_context(|| format!("needs {}", words[0]))?;
    output.exits(0)?;
    Ok(output)
}

/// The body, and after it the status.
fn fetch(user: Confinement, words: &[&str]) -> Result<String> {
    Ok(run_as(user, &[&["curl", "-qs", "--noproxy", "*", "-w", "%{http_code}"], words].concat())?
        .stdout)
}

fn as_nobody(agent: &Agent, route: &str, words: &[&str]) -> Result<String> {
    fetch(
        Confinement::UNPRIVILEGED,
        &[words, &[&format!("http://{}{route}", agent.debug_address()?)]].concat(),
    )
}

fn without_sudo(tree: &Tree) -> Stallscope {
    Stallscope::daemon(tree).variable("SUDO_UID", "")
}

fn recall(agent: &Agent) -> Result<Stallscope> {
    let explain = Stallscope::command(&[
        "explain",
        "--since",
        "1m",
        "--agent",
        &agent.debug_address()?.to_string(),
    ]);
    Ok(explain.confined(Confinement::UNPRIVILEGED))
}

fn another_user_is_refused_everywhere_and_told_how_to_get_in() -> Result<()> {
    let tree = Tree::new()?;
    let _workload = Workload::asleep(&tree, 1)?;
    let agent = without_sudo(&tree).set("http.debug_group", "root").start()?;
    for route in ROUTES {
        let answer = as_nobody(&agent, route, &["-u", "root:"])?;
        let is_refusal =
            answer.ends_with("403") && answer.contains("sudo") && answer.contains("group root");
        ensure!(is_refusal && !answer.contains(&tree.path()), "{route}: {answer}");
    }
    recall(&agent)?.output()?.exits(1)?.complains_of(&format!("The user {NOBODY} may not"))?;
    ensure!(agent.debug("/debug/explain")?.text()?.contains(&tree.path()));
    Ok(())
}

fn its_own_user_a_member_of_the_group_and_a_holder_of_the_token_get_in() -> Result<()> {
    let tree = Tree::new()?;
    let own = without_sudo(&tree).confined(Confinement::UNPRIVILEGED).start_in_any_state()?;
    let grouped = without_sudo(&tree).set("http.debug_group", &NOBODY.to_string()).start()?;
    for agent in [own, grouped] {
        let answer = as_nobody(&agent, "/debug", &[])?;
        ensure!(answer.ends_with("200"), "{answer}");
    }
    let agent = without_sudo(&tree).set("http.debug_token", TOKEN).start()?;
    for (words, status) in [
        (["-u", &format!("anyone:{TOKEN}")], "200"),
        (["--oauth2-bearer", TOKEN], "200"),
        (["--oauth2-bearer", &TOKEN[1..]], "401"),
        (["-u", &format!("{TOKEN}:")], "401"),
    ] {
        let answer = as_nobody(&agent, "/debug", &words)?;
        ensure!(answer.ends_with(status), "{words:?}: {answer}");
    }
    recall(&agent)?.output()?.exits(1)?.complains_of("http.debug_token")?;
    recall(&agent)?.set("http.debug_token", TOKEN).output()?.exits(0).map(drop)
}

/// While this lives, the thread and its children have a network of their own.
struct OwnNetwork(File);

impl OwnNetwork {
    fn enter() -> Result<Self> {
        let original = File::open("/proc/thread-self/ns/net")?;
        unshare(CloneFlags::CLONE_NEWNET)?;
        Ok(Self(original))
    }
}

impl Drop for OwnNetwork {
    fn drop(&mut self) {
        setns(&self.0, CloneFlags::CLONE_NEWNET).expect("a thread may return to its own");
    }
}

/// A second address stands for the other machine.
fn another_machine_needs_the_token_and_gets_tls() -> Result<()> {
    let tree = Tree::new()?;
    let folder = tempfile::tempdir()?;
    let _network = OwnNetwork::enter()?;
    run(&["ip", "link", "set", "lo", "up"])?;
    run(&["ip", "address", "add", "192.0.2.1/24", "dev", "lo"])?;
    let made = rcgen::generate_simple_self_signed(["192.0.2.1".to_owned()])?;
    let [cert, key] = ["cert", "key"].map(|name| format!("{}/{name}", folder.path().display()));
    fs::write(&cert, made.cert.pem())?;
    fs::write(&key, made.signing_key.serialize_pem())?;
    let daemon = || {
        without_sudo(&tree)
            .set("collectors.offcpu.enabled", "false")
            .set("http.debug_listen", "0.0.0.0:9748")
    };
    let from_afar = |scheme, words: &[&str]| {
        let url = format!("{scheme}://192.0.2.1:9748/debug");
        fetch(
            Confinement::None,
            &[words, &["--interface", "192.0.2.2", "--cacert", &cert, &url]].concat(),
        )
    };

    let open = daemon().start_in_any_state()?;
    let answer = from_afar("http", &[])?;
    ensure!(answer.ends_with("403") && answer.contains("http.debug_token"), "{answer}");
    ensure!(open.process.stderr()?.contains("will refuse other machines"));
    drop(open);

    let daemon = daemon().set("http.tls_cert_file", &cert).set("http.tls_key_file", &key);
    let mut process = daemon.set("http.debug_token", TOKEN).spawn()?;
    process.wait_for_address("listening on ")?;
    ensure!(from_afar("https", &["--oauth2-bearer", TOKEN])?.ends_with("200"));
    ensure!(from_afar("https", &[])?.ends_with("401"));
    ensure!(!from_afar("http", &["--oauth2-bearer", TOKEN])?.ends_with("200"));
    ensure!(fetch(Confinement::None, &["http://192.0.2.1:9748/debug"])?.ends_with("200"));
    Ok(())
}

fn mistakes_stop_the_start_without_showing_the_token() -> Result<()> {
    let tree = Tree::new()?;
    let output = without_sudo(&tree).set("http.debug_group", "no-such-group").output()?;
    output.exits(2)?.complains_of("http.debug_group")?;
    let short = without_sudo(&tree).set("http.debug_token", "s3cret").output()?;
    short.exits(2)?.complains_of("at least 16")?;
    let file = tempfile::NamedTempFile::new()?;
    let check = |text: String| {
        fs::write(&file, text)?;
        Stallscope::command(&["check-config"]).args(&[file.path()]).output()
    };
    let (valid, unquoted) = (
        check(format!("http.debug_token = \"{TOKEN}\""))?,
        check(format!("http.debug_token = {TOKEN}"))?,
    );
    for output in [&short, valid.exits(0)?, unquoted.exits(2)?] {
        ensure!(!format!("{output:?}").contains("s3cret"), "{output:?}");
    }
    Ok(())
}

fn explain_passes_on_the_agent_s_failure() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let explain = Stallscope::command(&[
        "explain",
        "--since",
        "1m",
        "--agent",
        &listener.local_addr()?.to_string(),
    ]);
    let server = thread::spawn(move || {
        let (mut stream, _) = listener.accept()?;
        stream.read(&mut [0; 4096]).and_then(|_| {
            stream.write_all(b"HTTP/1.0 500 Internal Server Error\r\n\r\nout of ink\n")
        })
    });
    explain.output()?.exits(1)?.complains_of("failed: out of ink")?;
    Ok(server.join().expect("it doesn't panic")?)
}
