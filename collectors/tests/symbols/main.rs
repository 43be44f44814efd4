//! Tests of the symbol service, with real programs that print their own stacks. This binary is also
//! the helper.

mod failures;
mod kernel;
mod languages;
mod lifetimes;
mod support;

use std::{env, fs::OpenOptions, io::Write, path::Path, process, process::ExitCode};

use libtest_mimic::{Arguments, Trial};

/// A name, what it needs beyond root and a C compiler, and the test.
type Test = (&'static str, &'static [&'static str], fn());

#[macro_export]
macro_rules! tests {
    ($($name:ident $needs:expr),* $(,)?) => {
        pub const TESTS: &[$crate::Test] = &[$((stringify!($name), &$needs, $name)),*];
    };
}

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args().skip(1).collect();
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["--helper", log] => {
            let mut log = OpenOptions::new().append(true).open(log).unwrap();
            log.write_all(format!("{}\n", process::id()).as_bytes()).unwrap();
            // Left open, as a descriptor inherited from the agent would be.
            std::mem::forget(log);
            return stallscope_collectors::platform::symbols::serve();
        }
        ["--agent"] => failures::act_as_agent(),
        _ => {}
    }

    let is_ci = env::var("CI").is_ok_and(|value| value == "true");
    let all = [lifetimes::TESTS, failures::TESTS, languages::TESTS, kernel::TESTS].concat();
    let trials = all.into_iter().map(|(name, needs, test)| {
        let missing = ["root", "cc"].iter().chain(needs).find(|need| !is_available(need));
        let trial = Trial::test(name, move || match missing {
            Some(need) => Err(format!("this test needs {need}").into()),
            None => {
                test();
                Ok(())
            }
        });
        match missing {
            Some(need) if !is_ci => {
                trial.with_kind(format!("needs {need}")).with_ignored_flag(true)
            }
            _ => trial,
        }
    });
    let mut arguments = Arguments::from_args();
    // The slowest tests only wait.
    arguments.test_threads.get_or_insert(4);
    libtest_mimic::run(&arguments, trials.collect()).exit_code()
}

fn is_available(need: &str) -> bool {
    match need {
        "root" => caps::has_cap(None, caps::CapSet::Effective, caps::Capability::CAP_SYS_ADMIN)
            .unwrap_or(false),
        _ if need.starts_with('/') => Path::new(need).exists(),
        _ => support::tool(need).is_some(),
    }
}
