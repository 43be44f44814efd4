//! The targets, filters and formats of `stallscope trace`.

use std::fs;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::Mode;
use nix::unistd::mkfifo;
use serde_json::{Value, json};

use super::{Line, attach, trace_of};
use crate::harness::{Test, case};
use crate::support::agent::Stallscope;
use crate::support::cgroup::Tree;
use crate::support::clock::{Bounds, sleep, wait_until};
use crate::support::process::Logged;
use crate::support::sys::Confinement;
use crate::support::workload::Workload;

pub fn tests() -> Vec<Test> {
    let anywhere = [
        case!(a_minimum_duration_keeps_slow_calls_with_their_arguments_and_one_that_hangs),
        case!(a_cgroup_is_traced_with_what_enters_it_but_never_the_agent),
        case!(a_call_that_hung_before_tracing_began_is_shown_with_its_descriptor),
    ];
    let on_host = [
        case!(failed_calls_of_a_class_are_kept),
        case!(the_summary_counts_calls_and_errors),
        case!(json_has_named_arguments_and_ends_with_the_losses),
        case!(a_process_is_traced_until_it_ends_and_a_long_call_shows_at_once),
        case!(a_call_that_began_earlier_counts_from_when_tracing_began),
        case!(a_descriptor_that_a_call_replaced_is_not_named_afterwards),
        case!(blocked_output_holds_up_neither_detaching_nor_a_signal),
        case!(an_exec_that_is_not_selected_still_replaces_the_leader),
        case!(the_command_s_exit_status_is_passed_on),
        case!(mistakes_get_a_remedy_and_leave_the_output_file_alone),
    ];
    anywhere.into_iter().chain(on_host.map(Test::host_only)).collect()
}

fn texts(lines: &[Line]) -> Vec<&str> {
    lines.iter().map(|line| &*line.text).filter(|text| !text.starts_with("+++")).collect()
}

fn a_minimum_duration_keeps_slow_calls_with_their_arguments_and_one_that_hangs() -> Result<()> {
    let mut workload = Workload::start()?;
    let flags = ["trace", "--min-duration", "400ms", "-e", "clock_nanosleep,lseek", "--pid"];
    let trace = attach(Stallscope::command(&flags).args(&[workload.pid().to_string()]))?;
    workload.order("calls seek 5")?;
    let slept = workload.order("sleep 0.5")?;
    workload.keep_on("sleep")?;
    workload.settle()?;
    sleep(0.5);
    let lines = Line::of(&trace.terminate()?)?;
    let [slow, hung] = texts(&lines)[..] else { anyhow::bail!("{lines:#?}") };
    ensure!(
        slow.contains("{tv_sec=0, tv_nsec=500000000}") && hung.ends_with(") = ?"),
        "{lines:#?}"
    );
    Bounds::between(0.5, slept.width()).check("the call", lines[0].seconds.context("no duration")?)
}

fn a_cgroup_is_traced_with_what_enters_it_but_never_the_agent() -> Result<()> {
    let tree = Tree::new()?;
    let (inside, outside) = (tree.child("inside")?, tree.child("outside")?);
    let mut workload = Workload::asleep(&outside, 1)?;
    let trace = attach(Stallscope::command(&["trace", "--json"]).cgroup(&inside))?;
    inside.admit(trace.pid())?;
    for (cgroup, count) in [(&outside, 1), (&inside.child("late")?, 2), (&outside, 4)] {
        cgroup.admit(workload.pid())?;
        workload.order(&format!("calls seek {count}"))?;
    }
    let output = trace.terminate()?;
    let calls = objects(&output.exits(0)?.stdout, "call")?;
    ensure!(calls.iter().all(|call| call["pid"] == workload.pid().as_raw()), "{calls:#?}");
    let seeks: Vec<_> = calls.iter().filter(|call| call["syscall"] == "lseek").collect();
    let late = format!("{}/late", inside.path());
    ensure!(seeks.len() == 2 && seeks.iter().all(|call| call["cgroup"] == *late), "{seeks:#?}");
    Ok(())
}

fn objects(lines: &str, kind: &str) -> Result<Vec<Value>> {
    let all = lines.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    Ok(all.into_iter().filter(|object| object["type"] == kind).collect())
}

fn failed_calls_of_a_class_are_kept() -> Result<()> {
    let orders = ["calls seek 3", "calls open /dev/null 1", "calls open /no/such 2"];
    let lines = Line::of(&trace_of(&["--failed", "-e", "%file,!access"], &orders)?.output()?)?;
    let missing =
        "openat(AT_FDCWD, \"/no/such\", O_RDONLY) = -1 ENOENT (No such file or directory)";
    ensure!(texts(&lines) == [missing; 2], "{lines:#?}");
    Ok(())
}

fn the_summary_counts_calls_and_errors() -> Result<()> {
    let orders = ["calls flood 3 100", "sleep 0.2"];
    let output = trace_of(&["-c", "-e", "lseek,clock_nanosleep"], &orders)?.output()?;
    let rows: Vec<Vec<_>> =
        output.exits(0)?.stdout.lines().map(|line| line.split_whitespace().collect()).collect();
    let row = |name| rows.iter().find(|row| row.last() == Some(&name)).context("a row is missing");
    ensure!(
        row("lseek")?[4..6] == ["300", "300"] && row("total")?[4..6] == ["301", "300"],
        "{rows:?}"
    );
    ensure!(row("clock_nanosleep")?[1].parse::<f64>()? >= 0.2, "{rows:?}");
    let summary = trace_of(&["-c", "--json", "-e", "lseek"], &orders[..1])?.output()?.json()?;
    ensure!(summary["syscalls"][0]["calls"] == 300 && summary["lost"]["calls"] == 0, "{summary}");
    Ok(())
}

fn json_has_named_arguments_and_ends_with_the_losses() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let paths = format!("calls paths {}", dir.path().display());
    let output = trace_of(&["--json", "-e", "openat"], &[&paths])?.output()?;
    let calls = objects(&output.exits(0)?.stdout, "call")?;
    let [.., odd, unreadable, long] = &calls[..] else { anyhow::bail!("{calls:#?}") };
    let args =
        json!({ "dirfd": "AT_FDCWD", "pathname": r#"/bad\377\33[2J\n\""#, "flags": "O_RDONLY" });
    ensure!(odd["args"] == args && odd["errno"] == "ENOENT" && odd["result"] == -2, "{odd:#}");
    ensure!(odd["incomplete"].is_null() && odd["duration_seconds"].is_number(), "{odd:#}");
    ensure!(unreadable["incomplete"] == json!({ "pathname": "unreadable" }), "{unreadable:#}");
    ensure!(long["incomplete"] == json!({ "pathname": "cut" }), "{long:#}");
    ensure!(objects(&output.stdout, "exit")?[0]["wait_status"] == 0);
    ensure!(objects(&output.stdout, "end")?[0]["lost"]["calls"] == 0);
    Ok(())
}

fn a_process_is_traced_until_it_ends_and_a_long_call_shows_at_once() -> Result<()> {
    let (mut workload, mut other) = (Workload::start()?, Workload::start()?);
    workload.settle()?;
    let file = tempfile::NamedTempFile::new()?;
    let flags =
        ["trace", "--pid", &workload.pid().to_string(), "-o", &file.path().to_string_lossy()];
    let trace = attach(Stallscope::command(&flags))?;
    other.order("calls seek 1")?;
    workload.keep_on("sleep")?;
    wait_until("the long call", || {
        Ok(fs::read_to_string(&file)?
            .lines()
            .any(|line| line.contains("nanosleep") && line.ends_with(") <still waiting ...>")))
    })?;
    workload.kill();
    trace.finish()?.exits(0)?;
    let lines = Line::all(&fs::read_to_string(&file)?)?;
    // It was in this call before tracing began.
    let first = lines.iter().find(|line| !line.text.ends_with("...>")).context("no call")?;
    ensure!(first.text.contains("\"sleep ") && first.seconds.is_none(), "{lines:#?}");
    ensure!(lines.iter().all(|line| !line.text.starts_with("lseek")), "{lines:#?}");
    ensure!(
        lines.last().is_some_and(|line| line.text == "+++ killed by SIGKILL +++"),
        "{lines:#?}"
    );
    Ok(())
}

fn the_command_s_exit_status_is_passed_on() -> Result<()> {
    trace_of(&[], &["exit 3"])?.output()?.exits(3)?;
    let missing = Stallscope::command(&["trace", "--", "no-such-program"]).output()?;
    ensure!(!missing.exits(127)?.stdout.contains("execve"), "{}", missing.stdout);
    Ok(())
}

fn mistakes_get_a_remedy_and_leave_the_output_file_alone() -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, "earlier")?;
    let trace = || Stallscope::command(&["trace", "-o", &file.path().to_string_lossy()]);
    trace().output()?.exits(2)?.complains_of("--pid")?;
    trace().args(&["-e", "opnat", "--", "true"]).output()?.exits(2)?.complains_of("openat")?;
    trace()
        .args(&["-e", "read,!read", "--", "true"])
        .output()?
        .exits(2)?
        .complains_of("no call")?;
    trace().args(&["-s", "5000", "--", "true"]).output()?.exits(2)?.complains_of("4096")?;
    let unprivileged = trace().args(&["--", "true"]).confined(Confinement::UNPRIVILEGED);
    unprivileged.output()?.exits(1)?.complains_of("CAP_BPF")?;
    ensure!(fs::read_to_string(&file)? == "earlier");
    Ok(())
}

fn attach_to(workload: &Workload, flags: &[&str]) -> Result<Logged> {
    workload.settle()?;
    attach(Stallscope::command(&["trace", "--pid", &workload.pid().to_string()]).args(flags))
}

fn a_call_that_hung_before_tracing_began_is_shown_with_its_descriptor() -> Result<()> {
    let workload = Workload::start()?;
    let lines = Line::of(&attach_to(&workload, &[])?.terminate()?)?;
    let is_hung =
        |line: &Line| line.text.starts_with("read(0<UNIX:[") && line.text.ends_with(" = ?");
    ensure!(lines.iter().filter(|line| is_hung(line)).count() == 1, "{lines:#?}");
    Ok(())
}

fn a_call_that_began_earlier_counts_from_when_tracing_began() -> Result<()> {
    let mut workload = Workload::start()?;
    let trace = attach_to(&workload, &["--min-duration", "200ms", "-e", "read,fchdir"])?;
    sleep(0.3);
    workload.order("calls refused")?;
    let lines = Line::of(&trace.terminate()?)?;
    let returned: Vec<_> = texts(&lines).into_iter().filter(|text| !text.ends_with('?')).collect();
    ensure!(matches!(returned[..], [read] if read.contains("calls refused")), "{lines:#?}");
    Ok(())
}

fn a_descriptor_that_a_call_replaced_is_not_named_afterwards() -> Result<()> {
    let flags = ["trace", "--min-duration", "1ns", "-e", "dup2,dup3", "--", "/bin/sh", "-c"];
    let output =
        Stallscope::command(&flags).args(&["exec 7</dev/null; exec 7</dev/zero"]).output()?;
    let lines = Line::of(&output)?;
    ensure!(texts(&lines).iter().any(|text| text.contains("</dev/zero>, 7")), "{lines:#?}");
    ensure!(texts(&lines).iter().all(|text| !text.contains(", 7<")), "{lines:#?}");
    Ok(())
}

fn blocked_output_holds_up_neither_detaching_nor_a_signal() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let fifo = dir.path().join("fifo");
    mkfifo(&fifo, Mode::S_IRWXU)?;
    let _unread = fs::File::options().read(true).write(true).open(&fifo)?;
    let mut workload = Workload::start()?;
    let trace = attach_to(&workload, &["-o", &fifo.to_string_lossy()])?;
    workload.order("calls seek 10000")?;
    let is_attached = || -> Result<bool> {
        let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", trace.pid()))?.flatten();
        let mut details = descriptors.filter_map(|entry| fs::read_to_string(entry.path()).ok());
        Ok(details.any(|text| text.contains("sched_process_exit")))
    };
    ensure!(is_attached()?);
    kill(trace.pid(), Signal::SIGTERM)?;
    wait_until("the programs to be detached", || Ok(!is_attached()?))?;
    wait_until("the agent to give up", || {
        kill(trace.pid(), Signal::SIGTERM)?;
        Ok(trace.stderr()?.contains("before the output was complete"))
    })?;
    trace.finish()?.exits(1).map(drop)
}

fn an_exec_that_is_not_selected_still_replaces_the_leader() -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    let flags = ["-e", "chdir", "-o", &file.path().to_string_lossy()];
    trace_of(&flags, &["exec-from-thread"])?.output()?.exits(0)?;
    let lines = Line::all(&fs::read_to_string(&file)?)?;
    let ends: Vec<_> = lines.iter().map(|line| &*line.text).collect();
    ensure!(
        ends == ["+++ replaced by an exec in another thread +++", "+++ exited with 0 +++"],
        "{ends:?}"
    );
    Ok(())
}
