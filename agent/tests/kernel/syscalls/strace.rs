//! Real programs, seen by strace and by `stallscope trace` in the same run.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::Line;
use crate::harness::{Recording, Test, case};
use crate::support::agent::Stallscope;
use crate::support::machine;

pub fn tests() -> Vec<Test> {
    [
        case!(ls_makes_the_same_calls),
        case!(git_makes_the_same_calls),
        case!(curl_makes_the_same_calls),
    ]
    .map(|test| test.needs(has_programs))
    .into()
}

fn has_programs() -> Result<()> {
    for program in ["strace", "ls", "git", "curl"] {
        ensure!(fs::exists(format!("/usr/bin/{program}"))?, "needs /usr/bin/{program}");
    }
    Ok(())
}

/// The calls whose arguments must be the same text. Of the rest, strace decodes more.
const EXACT: &str = "access arch_prctl brk chdir close connect execve exit_group faccessat fcntl \
    fstat getcwd getpeername getsockname lseek mkdir mkdirat mmap mprotect munmap newfstatat openat \
    pipe2 poll pread64 read readlink readlinkat recvfrom rename renameat rt_sigprocmask sendto \
    setsockopt socket socketpair unlink unlinkat write";

/// One thread's calls, as strace and as we show them.
type Both = (Vec<String>, Vec<String>);

const SCRIPT: &str = r#"cd "$0" && export PATH=/usr/bin:/bin && git init -q . && git add top &&
    watch() { strace -ff -yy -qq -e signal=none -o "../$1" "$@" >/dev/null; } &&
    watch ls -lR && watch git status && watch curl -sS "$1""#;

/// Each thread, with the name of its program.
static THREADS: Recording<Vec<(String, Both)>> = Recording::of(|| {
    let dir = TempDir::new()?;
    let tree = dir.path().join("tree");
    fs::create_dir_all(tree.join("sub dir/ü"))?;
    fs::write(tree.join("top"), "text\n")?;
    std::os::unix::fs::symlink("../top", tree.join("sub dir/link"))?;
    let server = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}/page", server.local_addr()?);
    thread::spawn(move || {
        let (mut client, _) = server.accept()?;
        BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
        client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello")
    });
    let trace = Stallscope::command(&["trace", "--", "/bin/sh", "-c", SCRIPT]);
    let output = trace.args(&[tree]).args(&[url]).output()?;
    output.complains_of("0 calls lost")?;
    let ours = Line::of(&output)?;

    let mut threads = Vec::new();
    for file in fs::read_dir(&dir)? {
        let file = file?;
        let name = file.file_name().to_string_lossy().into_owned();
        let Some((program, tid)) = name.split_once('.') else { continue };
        let theirs: Vec<_> = fs::read_to_string(file.path())?.lines().map(String::from).collect();
        let own =
            ours.iter().filter(|line| line.tid.to_string() == tid).map(|line| line.text.clone());
        // strace doesn't show what its child does before the exec.
        let own =
            own.skip_while(|text| theirs[0].starts_with("execve") && !text.starts_with("execve"));
        let own =
            own.filter(|text| !text.starts_with("+++") && !text.ends_with("<still waiting ...>"));
        let own = own.collect();
        threads.push((program.to_owned(), (theirs, own)));
    }
    Ok(threads)
});

/// Takes out each piece from `start` to `end`, and puts `with` in its place.
fn replace_between(text: &str, start: &str, end: &str, with: &str) -> String {
    match text.split_once(start).and_then(|(before, rest)| Some((before, rest.split_once(end)?.1)))
    {
        Some((before, after)) => {
            format!("{before}{with}{}", replace_between(after, start, end, with))
        }
        None => text.into(),
    }
}

/// The name, arguments and result, without what only strace looks up.
fn parts(line: &str) -> Result<[String; 3]> {
    let mut pieces = line.split("UNIX-STREAM:");
    let first = pieces.next().unwrap_or_default().to_owned();
    // The peer's inode.
    let mut line = pieces.fold(first, |line, piece| match piece.split_once(']') {
        Some((ends, rest)) => {
            format!("{line}UNIX:{}]{rest}", ends.split("->").next().unwrap_or(ends))
        }
        None => line,
    });
    for (start, end, with) in
        [("AT_FDCWD<", ">", "AT_FDCWD"), ("<char ", ">", ""), (" /* ", " */", "")]
    {
        line = replace_between(&line, start, end, with);
    }
    // Guests lack the modules by which strace asks for endpoints.
    if machine::lab_series().is_some() {
        line = replace_between(&line, "<TCP:[", "]>", "<TCP>");
    }
    let (call, result) = line.rsplit_once(" = ").with_context(|| format!("no result: {line}"))?;
    let (name, arguments) = call.trim_end().split_once('(').context("no arguments")?;
    Ok([name, arguments, result].map(String::from))
}

fn compare(program: &str, must_have: &str) -> Result<()> {
    let threads: Vec<_> = THREADS.get()?.iter().filter(|(name, _)| name == program).collect();
    let mut differences = Vec::new();
    for (_, (theirs, ours)) in &threads {
        for (theirs, ours) in theirs.iter().zip(ours) {
            let ([name, arguments, result], own) = (parts(theirs)?, parts(ours)?);
            let is_exact = EXACT.split_whitespace().any(|exact| exact == name);
            // strace adds notes in brackets to some results.
            let [result, own_result] = [&result, &own[2]].map(|text| text.split(" (").next());
            if name != own[0] || result != own_result || is_exact && arguments != own[1] {
                differences.push(format!("strace: {theirs}\nours:   {ours}"));
            }
        }
        if theirs.len() != ours.len() {
            differences.push(format!("strace saw {} calls, and we {}", theirs.len(), ours.len()));
        }
    }
    ensure!(differences.is_empty(), "\n{}", differences[..differences.len().min(30)].join("\n"));
    let mut seen = threads.iter().flat_map(|(_, (_, ours))| ours);
    ensure!(seen.any(|line| line.contains(must_have)), "no {must_have} was compared");
    Ok(())
}

fn ls_makes_the_same_calls() -> Result<()> {
    compare("ls", r#""./sub dir/\303\274", O_RDONLY|O_NONBLOCK|O_CLOEXEC|O_DIRECTORY"#)
}

fn git_makes_the_same_calls() -> Result<()> {
    compare("git", "/.git/index>")
}

fn curl_makes_the_same_calls() -> Result<()> {
    compare("curl", "\"GET /page HTTP/1.1")
}
