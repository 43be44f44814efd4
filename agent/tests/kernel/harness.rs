//! Lists the tests that apply here, and runs them one at a time.

use std::fs::File;
use std::process::ExitCode;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow};
use libtest_mimic::{Arguments, Completion, Trial};

use crate::support::{cgroup, machine};

/// Makes a [`Test`] called `topic::function`.
macro_rules! case {
    ($function:ident) => {
        $crate::harness::Test::new(module_path!(), stringify!($function), $function)
    };
}
pub(crate) use case;

/// Fails with the reason why a test can't run on this machine.
type Need = fn() -> Result<()>;

pub struct Test {
    name: String,
    body: fn() -> Result<()>,
    needs_root: bool,
    needs: Vec<Need>,
    hardware: Option<Need>,
    listed: bool,
}

impl Test {
    pub fn new(module: &str, function: &str, body: fn() -> Result<()>) -> Self {
        let topic = module.split_once("::").map_or(module, |(_, topic)| topic);
        Self {
            name: format!("{topic}::{function}"),
            body,
            needs_root: true,
            needs: Vec::new(),
            hardware: None,
            listed: true,
        }
    }

    pub fn without_root(mut self) -> Self {
        self.needs_root = false;
        self
    }

    /// An unmet need is a skip for a user, and a failure in CI.
    pub fn needs(mut self, need: Need) -> Self {
        self.needs.push(need);
        self
    }

    /// For what can't be installed or emulated. This is the only skip that CI allows.
    pub fn needs_hardware(mut self, need: Need) -> Self {
        self.hardware = Some(need);
        self
    }

    /// Leaves the test out where it has no meaning. Some lab guest must meet the condition.
    pub fn only_if(mut self, applies: bool) -> Self {
        self.listed &= applies;
        self
    }

    /// For tests that watch or change the whole node.
    pub fn guest_only(self) -> Self {
        self.only_if(machine::lab_series().is_some())
    }

    /// For tests that need the host's tools, and for those that no kernel version bears on: loading
    /// the BPF programs takes seconds in a guest.
    pub fn host_only(self) -> Self {
        self.only_if(machine::lab_series().is_none())
    }

    /// For slow tests that the kernels between the oldest and the newest leave out, unless the lab is
    /// asked for one of those by name.
    pub fn thorough(self) -> Self {
        self.only_if(std::env::var_os("STALLSCOPE_LAB_BRIEF").is_none())
    }

    fn check_needs(&self) -> Result<()> {
        if self.needs_root {
            machine::root()?;
        }
        self.needs.iter().try_for_each(|need| need())
    }

    fn run(&self) -> Result<Completion> {
        if let Some(Err(reason)) = self.hardware.map(|need| need()) {
            return Ok(Completion::ignored_with(format!("{reason:#}")));
        }
        if let Err(reason) = self.check_needs() {
            if std::env::var("CI").is_ok_and(|value| value == "true") {
                return Err(reason.context("no test may be skipped when CI=true"));
            }
            return Ok(Completion::ignored_with(format!("{reason:#}")));
        }
        let _turn = wait_for_turn()?;
        cgroup::remove_leftovers();
        (self.body)()?;
        Ok(Completion::Completed)
    }
}

/// A scenario that runs once, for the first test that asks, and whose record several tests check.
///
/// Starting an agent takes seconds in a guest. The record must be plain data, since it is never
/// dropped.
pub struct Recording<T> {
    scenario: fn() -> Result<T>,
    outcome: OnceLock<Result<T>>,
}

impl<T> Recording<T> {
    pub const fn of(scenario: fn() -> Result<T>) -> Self {
        Self { scenario, outcome: OnceLock::new() }
    }

    pub fn get(&self) -> Result<&T> {
        let outcome = self.outcome.get_or_init(self.scenario).as_ref();
        outcome.map_err(|error| anyhow!("the shared scenario failed: {error:#}"))
    }
}

/// Keeps other runs of this suite off the CPUs until the returned file is closed.
fn wait_for_turn() -> Result<File> {
    let path = std::env::temp_dir().join("stallscope-kernel-tests.lock");
    // Another user's file can still be locked through a read-only descriptor.
    let file = File::open(&path)
        .or_else(|_| File::create(&path))
        .with_context(|| format!("opening {}", path.display()))?;
    file.lock()?;
    Ok(file)
}

pub fn run(tests: impl Iterator<Item = Test>) -> ExitCode {
    let mut arguments = Arguments::from_args();
    // This also keeps the tests on the main thread, to whose life their children's is tied.
    arguments.test_threads = Some(1);
    let trials = tests.filter(|test| test.listed).map(|test| {
        Trial::ignorable_test(test.name.clone(), move || {
            test.run().map_err(|error| format!("{error:#}").into())
        })
    });
    libtest_mimic::run(&arguments, trials.collect()).exit_code()
}
