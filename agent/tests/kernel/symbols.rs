//! Commands on a node where the kernel's symbols are slow to read, as they are when CPU is short.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::thread;

use anyhow::{Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::Mode;
use nix::unistd::mkfifo;
use tempfile::TempDir;

use crate::harness::{Test, case};
use crate::support::agent::Stallscope;
use crate::support::clock::{sleep, wait_until};
use crate::support::process::Logged;

pub fn tests() -> Vec<Test> {
    let tests = [case!(explain_waits_for_them), case!(a_signal_ends_the_wait_with_a_result)];
    tests.map(Test::host_only).into()
}

/// Starts `explain` on a `/proc` whose kallsyms takes this long to read.
fn explain_with_symbols_after(seconds: u32) -> Result<(Logged, TempDir)> {
    let procfs = TempDir::new()?;
    for entry in fs::read_dir("/proc")? {
        let entry = entry?;
        if entry.file_name() != "kallsyms" {
            symlink(entry.path(), procfs.path().join(entry.file_name()))?;
        }
    }
    let (pipe, symbols) = (procfs.path().join("kallsyms"), fs::read("/proc/kallsyms")?);
    mkfifo(&pipe, Mode::S_IRWXU)?;
    // It ends with its reader.
    thread::spawn(move || {
        let mut pipe = File::create(pipe)?;
        for part in symbols.chunks(symbols.len() / seconds as usize) {
            pipe.write_all(part)?;
            sleep(1.0);
        }
        anyhow::Ok(())
    });
    let explain = Stallscope::command(&["explain", "--state", "sleep", "--format", "folded"])
        .set("host.procfs", &procfs.path().to_string_lossy())
        .set("collectors.offcpu.user_stacks", "false");
    Ok((explain.around(&["sleep 0.2"])?.spawn()?, procfs))
}

/// Longer than any other wait for names.
fn explain_waits_for_them() -> Result<()> {
    let (explain, _procfs) = explain_with_symbols_after(16)?;
    let output = explain.finish()?;
    let stacks = &output.exits(0)?.stdout;
    ensure!(stacks.contains("nanosleep_[k]"), "no kernel names in {stacks:?}");
    Ok(())
}

fn a_signal_ends_the_wait_with_a_result() -> Result<()> {
    let (explain, _procfs) = explain_with_symbols_after(600)?;
    wait_until("it to say why it waits", || Ok(explain.stderr()?.contains("kernel's symbols")))?;
    kill(explain.pid(), Signal::SIGINT)?;
    let output = explain.finish()?;
    let stacks = &output.exits(0)?.stdout;
    ensure!(stacks.contains(";sleep;") && !stacks.contains("nanosleep"), "{stacks:?}");
    Ok(())
}
