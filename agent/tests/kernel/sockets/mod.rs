//! Answer times, waits for peers, and the diagnoses that come of them.

mod daemon;
mod faults;
mod naming;

use crate::harness::Test;

pub fn tests() -> Vec<Test> {
    [faults::tests(), daemon::tests(), naming::tests()].into_iter().flatten().collect()
}
