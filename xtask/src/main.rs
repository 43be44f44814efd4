//! The project's own tooling, run as `cargo xtask COMMAND`.

mod arch;
mod bench;
mod cache;
mod cargo;
mod cluster;
mod conda;
mod debian;
mod dist;
mod ebpf;
mod lab;
mod layers;
mod licenses;
mod process;
mod skip;
mod tools;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Builds the BPF objects, and runs the kernel lab and the benchmarks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build the BPF programs into collectors/bpf
    Ebpf(ebpf::Options),
    /// Install the real backends that the tests talk to, and print their folder
    Tools,
    /// Check that no modules import each other, and that the portable crates build for Windows
    Layers,
    /// Check the dependencies' licences against deny.toml
    Licenses,
    /// Run the kernel tests on Debian's kernels, in QEMU
    Lab(lab::Options),
    /// Test the image, the chart and the plugin on Kubernetes, with nodes in QEMU
    Cluster(cluster::Options),
    /// Build a static tarball and a Debian package, and print their paths
    Dist(dist::Options),
    /// Measure the agent's cost beside its peers'
    Bench(bench::Options),
    #[command(name = bench::load::SUBCOMMAND, hide = true)]
    Load { work: bench::load::Work },
    #[command(name = bench::funclat::SUBCOMMAND, hide = true)]
    Baseline,
}

fn run() -> Result<()> {
    if ebpf::shim::is_requested() {
        return ebpf::shim::exec();
    }
    match Task::parse() {
        Task::Ebpf(options) => ebpf::run(&options),
        Task::Tools => tools::run(),
        Task::Layers => layers::run(),
        Task::Licenses => licenses::run(),
        Task::Lab(options) => lab::run(&options),
        Task::Cluster(options) => cluster::run(&options),
        Task::Dist(options) => dist::run(&options),
        Task::Bench(options) => bench::run(&options),
        Task::Load { work } => bench::load::serve(work),
        Task::Baseline => bench::funclat::baseline(),
    }
}

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
