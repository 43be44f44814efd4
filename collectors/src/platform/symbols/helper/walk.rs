//! Judges the result of a walk up a stack: which frames to believe, and whether it is whole.

use super::code::Link;
use crate::platform::symbols::wire::{UNKNOWN, USER_DEPTH};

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
    /// In CPython's own binary.
    pub is_python: bool,
}

pub struct Walked {
    pub steps: Vec<Step>,
    pub is_whole: bool,
}

pub fn is_planted(function: &str) -> bool {
    PLANTED.contains(&function)
}

impl Step {
    /// Code without a file can't be examined, and is taken to keep its frame pointer.
    pub fn generated(function: &str) -> Self {
        Self {
            function: function.into(),
            link: Link::Kept,
            follows_call: None,
            is_fixed: false,
            is_libc_internal: false,
            is_python: false,
        }
    }

    fn is_false(&self) -> bool {
        self.follows_call == Some(false) && !is_planted(&self.function)
    }

    fn is_entry(&self) -> bool {
        self.link == Link::Outermost || ENTRIES.contains(&&*self.function)
    }
}

/// For a walk by frame pointers. `None` stands for an address that isn't code.
pub fn judge(steps: Vec<Option<Step>>) -> Walked {
    if is_of_another_program(&steps) {
        return unknown();
    }
    let depth = steps.len();
    let steps: Vec<_> = steps.into_iter().flatten().filter(|step| !step.is_false()).collect();
    let entry = steps.iter().enumerate().position(|(index, step)| {
        step.is_entry() || step.is_libc_internal && index > 0 && index + 1 == depth
    });
    let is_linked = |entry| steps[..entry].iter().all(|step| step.link == Link::Kept);
    let is_whole = steps.len() == depth && depth < USER_DEPTH && entry.is_some_and(is_linked);
    Walked { steps, is_whole }
}

/// For a stack that was just unwound, of which the first `linked` frames are followed by their callers.
pub fn judge_unwound(steps: Vec<Option<Step>>, linked: usize) -> Walked {
    let entry = steps.iter().position(|step| step.as_ref().is_some_and(Step::is_entry));
    trust(steps, entry.is_some_and(|entry| entry <= linked))
}

/// For addresses that were checked when they were unwound. The mappings may have changed since.
pub fn trust(steps: Vec<Option<Step>>, is_whole: bool) -> Walked {
    if is_of_another_program(&steps) {
        return unknown();
    }
    let is_whole = is_whole && steps.iter().all(Option::is_some);
    Walked { steps: steps.into_iter().flatten().collect(), is_whole }
}

fn unknown() -> Walked {
    Walked { steps: vec![Step::generated(UNKNOWN)], is_whole: false }
}

/// procfs doesn't count calls of `exec`, so the mappings may be those of a later program. Then the
/// innermost address is not in code, or, if addresses are fixed, its callers make no calls.
fn is_of_another_program(steps: &[Option<Step>]) -> bool {
    let Some(Some(innermost)) = steps.first() else { return true };
    let fixed = || steps.iter().flatten().filter(|step| step.is_fixed);
    let calls = fixed().filter(|step| step.follows_call == Some(true)).count();
    innermost.is_fixed && fixed().filter(|step| step.is_false()).count() > calls
}
