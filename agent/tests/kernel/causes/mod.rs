//! Disks, memory and locks.

mod faults;
mod series;
mod shortage;

use crate::harness::Test;

pub fn tests() -> Vec<Test> {
    let in_guests = [faults::tests(), shortage::tests()].into_iter().flatten();
    in_guests.map(Test::guest_only).chain(series::tests()).collect()
}
