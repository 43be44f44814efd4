//! Calls that are hard to trace.

use std::fs;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::{Line, trace_of};
use crate::harness::{Recording, Test, case};
use crate::support::calls::{HIDDEN_PATH, SECRET};

pub fn tests() -> Vec<Test> {
    vec![
        case!(a_command_is_traced_from_its_exec_with_its_children),
        case!(a_path_on_a_page_that_is_not_resident_is_read),
        case!(odd_bytes_in_a_path_stay_text),
        case!(what_is_cut_or_unreadable_is_marked),
        case!(a_descriptor_shows_its_path_or_endpoint),
        case!(socket_addresses_are_decoded),
        case!(an_unknown_number_prints_raw),
        case!(int_0x80_has_its_own_names_and_registers).only_if(cfg!(target_arch = "x86_64")),
        case!(a_restarted_call_shows_twice),
        case!(a_call_that_seccomp_refuses_is_shown),
        case!(an_exec_from_a_second_thread_returns_and_takes_the_leader_s_id),
        case!(a_call_that_never_returns_is_shown),
        case!(the_environment_is_never_shown),
    ]
}

struct Run {
    lines: Vec<Line>,
    folder: String,
    /// A pipe's name, and the endpoints of two connections.
    facts: Vec<String>,
}

const VARIABLE: &str = "only-in-the-environment";

static RUN: Recording<Run> = Recording::of(|| {
    let dir = TempDir::new()?;
    let folder = dir.path().canonicalize()?.display().to_string();
    let (paths, descriptors) =
        (format!("calls paths {folder}"), format!("calls descriptors {folder}"));
    let orders = [
        &paths,
        &descriptors,
        "calls unknown",
        "calls compat",
        "calls restart",
        "calls refused",
        "calls run calls_seek_1",
        "exec-from-thread",
    ];
    let trace = dir.path().join("trace");
    let command = trace_of(&["-o", &trace.to_string_lossy()], &orders)?;
    command.variable("PRIVATE", VARIABLE).output()?.exits(0)?.complains_of("0 calls lost")?;
    let facts = fs::read_to_string(dir.path().join("facts"))?.lines().map(String::from).collect();
    Ok(Run { lines: Line::all(&fs::read_to_string(trace)?)?, folder, facts })
});

/// The place of the first line that has all of these parts.
fn place(parts: &[&str]) -> Result<usize> {
    let lines = &RUN.get()?.lines;
    let has_all = |line: &Line| parts.iter().all(|part| line.text.contains(part));
    let near = || -> Vec<_> {
        lines.iter().filter(|line| line.text.contains(parts[0])).map(|line| &line.text).collect()
    };
    lines.iter().position(has_all).with_context(|| format!("no {parts:?} in {:#.200?}", near()))
}

fn line(parts: &[&str]) -> Result<&'static Line> {
    Ok(&RUN.get()?.lines[place(parts)?])
}

fn a_command_is_traced_from_its_exec_with_its_children() -> Result<()> {
    ensure!(place(&["execve(", r#""workload", "calls paths "#, ") = 0"])? == 0);
    let child = line(&["lseek(987, 0, SEEK_SET) = -1 EBADF"])?;
    ensure!(child.tid != RUN.get()?.lines[0].tid);
    line(&["wait4(", &format!(") = {}", child.tid)]).map(drop)
}

fn a_path_on_a_page_that_is_not_resident_is_read() -> Result<()> {
    place(&[&format!("openat(AT_FDCWD, \"{HIDDEN_PATH}\", O_RDONLY) = -1 ENOENT")]).map(drop)
}

fn odd_bytes_in_a_path_stay_text() -> Result<()> {
    place(&["openat(", r#""/bad\377\33[2J\n\"", O_RDONLY"#])?;
    let is_plain = |line: &Line| line.text.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    ensure!(RUN.get()?.lines.iter().all(is_plain));
    Ok(())
}

fn what_is_cut_or_unreadable_is_marked() -> Result<()> {
    place(&["openat(AT_FDCWD, 0x8 /* unreadable */, O_RDONLY) = -1 EFAULT"])?;
    place(&["openat(", &format!("\"{}\"..., O_RDONLY) = -1 ENAMETOOLONG", "x".repeat(4096))])?;
    place(&["write(", &format!("\"{}\"..., 39) = 39", &SECRET[..32])]).map(drop)
}

fn a_descriptor_shows_its_path_or_endpoint() -> Result<()> {
    let Run { folder, facts, .. } = RUN.get()?;
    let expected = [
        format!("<{folder}/gone>(deleted)"),
        format!("<{}>", facts[0]),
        format!("<TCP:[{}]>", facts[1]),
        format!("<TCPv6:[{}]>", facts[2]),
        format!(",\"{folder}/socket\"]>"),
        "</proc/sys/kernel>".into(),
        format!("<...{}>", "/d".repeat(33)),
    ];
    for (text, offset) in expected.iter().zip(1001..) {
        place(&["lseek(", &format!("{text}, {offset}, SEEK_SET)")])?;
    }
    Ok(())
}

fn socket_addresses_are_decoded() -> Result<()> {
    let Run { folder, facts, .. } = RUN.get()?;
    let port =
        |endpoints: &str| format!("port=htons({})", endpoints.rsplit(':').next().unwrap_or(""));
    place(&["connect(", "AF_INET,", &port(&facts[1]), "\"127.0.0.1\""])?;
    place(&["connect(", "AF_INET6,", &port(&facts[2]), "\"::1\""])?;
    place(&["connect(", &format!("{{sa_family=AF_UNIX, sun_path=\"{folder}/socket\"}}")]).map(drop)
}

fn an_unknown_number_prints_raw() -> Result<()> {
    place(&["syscall_0x3e7(0x1, 0x2, 0x3, 0, 0, 0) = -1 ENOSYS"]).map(drop)
}

fn int_0x80_has_its_own_names_and_registers() -> Result<()> {
    place(&["[32-bit] ", "access(\"/compat\", R_OK) = -1 ENOENT"]).map(drop)
}

fn a_restarted_call_shows_twice() -> Result<()> {
    let steps = [
        place(&["read(", ", 3) = ? ERESTARTSYS"])?,
        place(&["write(", "\"abc\", 3) = 3"])?,
        place(&["rt_sigreturn("])?,
        place(&["read(", "\"abc\", 3) = 3"])?,
    ];
    ensure!(steps.is_sorted(), "{steps:?}");
    Ok(())
}

fn a_call_that_seccomp_refuses_is_shown() -> Result<()> {
    let refused = line(&["fchdir(987) = -1 EXDEV"])?;
    ensure!(refused.seconds.is_none(), "{refused:?}");
    Ok(())
}

fn an_exec_from_a_second_thread_returns_and_takes_the_leader_s_id() -> Result<()> {
    let leader = RUN.get()?.lines[0].tid;
    let exec = ["execve(", "\"workload\"], ", ") = 0"];
    ensure!(line(&exec)?.tid != leader && line(&["+++ replaced by an exec"])?.tid == leader);
    let after = &RUN.get()?.lines[place(&exec)? + 1..];
    ensure!(after.len() > 10 && after.iter().all(|line| line.tid == leader), "{after:#?}");
    Ok(())
}

fn a_call_that_never_returns_is_shown() -> Result<()> {
    let last: Vec<_> = RUN.get()?.lines.iter().rev().take(2).map(|line| &line.text).collect();
    ensure!(last == ["+++ exited with 0 +++", "exit_group(0) = ?"], "{last:?}");
    Ok(())
}

fn the_environment_is_never_shown() -> Result<()> {
    ensure!(RUN.get()?.lines.iter().all(|line| !line.text.contains(VARIABLE)));
    Ok(())
}
