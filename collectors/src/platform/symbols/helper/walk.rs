//! Judges the result of a frame-pointer walk: which frames to believe, and whether it is whole.

use super::code::Link;
use crate::platform::symbols::wire::{Names, UNKNOWN, USER_DEPTH};

/// Where a thread's own code begins. What called these is of no interest.
const ENTRIES: [&str; 8] = [
    "main",
    "start_thread",
    "_start",
    "runtime.goexit",
    "runtime.mstart",
    "runtime.mcall",
    "runtime.rt0_go",
    "__libc_start_call_main",
];
/// Return addresses that a runtime or the kernel plants, without a call.
const PLANTED: [&str; 3] = ["runtime.goexit", "__restore_rt", "__start_context"];

/// An address in an executable mapping.
pub struct Step {
    pub function: String,
    pub link: Link,
    /// `None` if the code can't be read, or this isn't a return address.
    pub follows_call: Option<bool>,
    /// In a program that isn't position-independent.
    pub is_fixed: bool,
    /// A function of the C library that has no symbol, as its thread starter doesn't.
    pub is_libc_internal: bool,
}

impl Step {
    fn is_false(&self) -> bool {
        self.follows_call == Some(false) && !PLANTED.contains(&&*self.function)
    }
}

/// `None` stands for an address that isn't code.
pub fn judge(steps: Vec<Option<Step>>) -> Names {
    if is_of_another_program(&steps) {
        return unknown(false);
    }
    let depth = steps.len();
    let steps: Vec<_> = steps.into_iter().flatten().filter(|step| !step.is_false()).collect();
    let entry = steps.iter().enumerate().position(|(index, step)| {
        step.link == Link::Outermost
            || ENTRIES.contains(&&*step.function)
            || step.is_libc_internal && index > 0 && index + 1 == depth
    });
    let is_linked = |entry| steps[..entry].iter().all(|step| step.link == Link::Kept);
    let is_whole = steps.len() == depth && depth < USER_DEPTH && entry.is_some_and(is_linked);
    let functions = steps.into_iter().map(|step| step.function).collect();
    Names { functions, is_incomplete: !is_whole, is_provisional: false }
}

pub fn unknown(is_provisional: bool) -> Names {
    Names { functions: vec![UNKNOWN.into()], is_incomplete: true, is_provisional }
}

/// procfs doesn't count calls of `exec`, so the mappings may be those of a later program. Then the
/// innermost address is not in code, or, if addresses are fixed, its callers make no calls.
fn is_of_another_program(steps: &[Option<Step>]) -> bool {
    let Some(Some(innermost)) = steps.first() else { return true };
    let fixed = || steps.iter().flatten().filter(|step| step.is_fixed);
    let calls = fixed().filter(|step| step.follows_call == Some(true)).count();
    innermost.is_fixed && fixed().filter(|step| step.is_false()).count() > calls
}
