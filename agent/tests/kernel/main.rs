//! Black-box tests: the real binary on the running kernel, against workloads whose answer is known.
//!
//! The same executable runs under `cargo test` and in the lab's guests. Guests have only busybox, so
//! it is also the workload: see [`support::puppet`].

mod harness;
mod support;

mod access;
mod blame;
mod budget;
mod causes;
mod compose;
mod conservation;
mod cost;
mod dashboards;
mod diagnoses;
mod doctor;
mod endurance;
mod explain;
mod fallback;
mod faults;
mod formats;
mod funclat;
mod history;
mod http;
mod incidents;
mod lbr;
mod lifecycle;
mod limits;
mod namespaces;
mod otlp;
mod page;
mod pods;
mod privileges;
mod profiles;
mod prometheus;
mod protection;
mod quota;
mod real;
mod recordings;
mod runqueue;
mod schedstat;
mod sockets;
mod stacks;
mod states;
mod storage;
mod symbols;
mod syscalls;
mod thinning;
mod unusual_waits;
mod unwinding;
mod workloads;

use std::process::ExitCode;

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    if let Some(script) = args.strip_prefix(&[support::puppet::SUBCOMMAND.to_owned()]) {
        return support::puppet::main(script);
    }
    if args.first().is_some_and(|first| first == support::peer::SUBCOMMAND) {
        return support::peer::main(&args);
    }
    if args.first().is_some_and(|first| first == support::toil::SUBCOMMAND) {
        return support::toil::main(&args);
    }
    if args.first().is_some_and(|first| first == incidents::SUBCOMMAND) {
        return incidents::main(&args);
    }
    let topics = [
        access::tests(),
        blame::tests(),
        budget::tests(),
        causes::tests(),
        conservation::tests(),
        cost::tests(),
        compose::tests(),
        dashboards::tests(),
        diagnoses::tests(),
        doctor::tests(),
        endurance::tests(),
        explain::tests(),
        fallback::tests(),
        faults::tests(),
        formats::tests(),
        funclat::tests(),
        history::tests(),
        http::tests(),
        incidents::tests(),
        lbr::tests(),
        lifecycle::tests(),
        limits::tests(),
        namespaces::tests(),
        otlp::tests(),
        page::tests(),
        pods::tests(),
        privileges::tests(),
        profiles::tests(),
        prometheus::tests(),
        quota::tests(),
        protection::tests(),
        real::tests(),
        recordings::tests(),
        runqueue::tests(),
        schedstat::tests(),
        sockets::tests(),
        stacks::tests(),
        states::tests(),
        storage::tests(),
        symbols::tests(),
        syscalls::tests(),
        thinning::tests(),
        unusual_waits::tests(),
        unwinding::tests(),
        workloads::tests(),
    ];
    harness::run(topics.into_iter().flatten())
}
