//! What was looked for inside programs, and what couldn't be.

use stallscope_model::Period;

use super::{Runtime, functions};

/// Each completes "Ruled out: ..." or "Not seen: ...".
pub struct Sight {
    pub ruled_out: Vec<&'static str>,
    pub not_seen: Vec<&'static str>,
}

fn hidden_by_jvm(function: &str) -> Option<&'static str> {
    if function.starts_with("[libjvm.so+") {
        return Some("monitors and garbage collection in a JVM that has no symbols");
    }
    let is_concurrent =
        ["ZDriver", "XDriver", "Shenandoah"].iter().any(|name| function.starts_with(name));
    is_concurrent.then_some("garbage collection by ZGC or Shenandoah")
}

impl Sight {
    pub fn of(period: &Period) -> Self {
        let coverage = &period.coverage;
        if coverage.user_stacks.span.is_none() {
            let needs = "locks, garbage collection and busy loops inside a program, which need \
                         collectors.offcpu.user_stacks, CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH \
                         (in the Helm chart, userSymbols)";
            return Self { ruled_out: Vec::new(), not_seen: vec![needs] };
        }
        let open = period.open_waits.iter().filter_map(|wait| wait.stack.as_ref()?.frames());
        let stacks = period.stacks.iter().map(|waits| waits.frames()).chain(open);
        let mut ruled_out = vec!["long waits for a well-known lock"];
        let mut not_seen: Vec<_> =
            stacks.clone().filter_map(|frames| Runtime::of(frames)?.hidden()).collect();
        let mut names = stacks.flat_map(functions);
        match names.find_map(hidden_by_jvm) {
            Some(hidden) => not_seen.push(hidden),
            None => ruled_out.push("a JVM's garbage collection"),
        }
        not_seen.sort_unstable();
        not_seen.dedup();
        not_seen.push("locks that a program makes for itself");
        match coverage.on_cpu.span.and(coverage.sockets.span) {
            Some(_) => ruled_out.push("a busy event loop"),
            None => not_seen.push(
                "a busy event loop, which needs collectors.offcpu.on_cpu and collectors.sockets",
            ),
        }
        Self { ruled_out, not_seen }
    }
}
