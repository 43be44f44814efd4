//! What timing a kernel function costs per call.

use std::env;
use std::path::Path;

use anyhow::{Context, Result};
use aya::programs::{FEntry, FExit};
use aya::{Btf, Ebpf};

use super::Options;
use super::load::Work;
use super::rounds::{self, Contest, Stage};
use super::tool::{Kind, Tool};

/// The hidden subcommand that runs [`baseline`].
pub const SUBCOMMAND: &str = "baseline";
/// The load calls it once for each `access`.
const FUNCTION: &str = "do_faccessat";

static BASELINE: &[u8] = aya::include_bytes_aligned!("../../../collectors/bpf/baseline.o");

pub fn run(agent: &Path, options: &Options) -> Result<()> {
    let stage = Stage::set(Work::Calls, 100_000)?;
    let settings = [
        ("collectors.offcpu.enabled", "false"),
        ("collectors.sockets.enabled", "false"),
        ("collectors.funclat.functions", FUNCTION),
        ("collectors.funclat.mechanism", "fexit"),
    ];
    let (program, args) = (env::current_exe()?, vec![SUBCOMMAND.into()]);
    let mut tools = vec![
        Tool::agent("stallscope", agent, &stage.cgroup, &settings),
        Tool { name: "minimal", kind: Kind::Peer, program, args, env: Vec::new(), counted: &[] },
    ];
    // It uses kprobes.
    if Path::new("/sys/bus/event_source/devices/kprobe").exists() {
        tools.push(Tool::peer("funclatency", &[FUNCTION])?);
    }
    let evidence = ["stallscope_function_duration_seconds_count{", FUNCTION];
    rounds::run(stage, Contest { event: "function call", tools, evidence }, options)
}

/// Keeps a minimal pair of programs attached until it is killed.
pub fn baseline() -> Result<()> {
    let (mut object, btf) = (Ebpf::load(BASELINE)?, Btf::from_sys_fs()?);
    let stamp: &mut FEntry = object.program_mut("stamp").context("no program")?.try_into()?;
    stamp.load(FUNCTION, &btf)?;
    stamp.attach()?;
    let count: &mut FExit = object.program_mut("count").context("no program")?.try_into()?;
    count.load(FUNCTION, &btf)?;
    count.attach()?;
    loop {
        std::thread::park();
    }
}
