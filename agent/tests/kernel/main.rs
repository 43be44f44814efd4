//! Black-box tests: the real binary on the running kernel, against workloads whose answer is known.
//!
//! The same executable runs under `cargo test` and in the lab's guests. Guests have only busybox, so
//! it is also the workload: see [`support::puppet`].

mod harness;
mod support;

mod conservation;
mod doctor;
mod explain;
mod formats;
mod http;
mod lifecycle;
mod limits;
mod namespaces;
mod otlp;
mod privileges;
mod prometheus;
mod protection;
mod runqueue;
mod workloads;

use std::process::ExitCode;

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    if let Some(script) = args.strip_prefix(&[support::puppet::SUBCOMMAND.to_owned()]) {
        return support::puppet::main(script);
    }
    let topics = [
        conservation::tests(),
        doctor::tests(),
        explain::tests(),
        formats::tests(),
        http::tests(),
        lifecycle::tests(),
        limits::tests(),
        namespaces::tests(),
        otlp::tests(),
        privileges::tests(),
        prometheus::tests(),
        protection::tests(),
        runqueue::tests(),
        workloads::tests(),
    ];
    harness::run(topics.into_iter().flatten())
}
