//! Which calls are counted, and which are sent.

use bytemuck::{Pod, Zeroable};

use super::{CALLS, nature};

const EAGAIN: u32 = 11;
const EINPROGRESS: u32 = 115;

/// Whether the kernel will restart the call, or turn this into `EINTR`. No program sees it.
#[inline(always)]
pub fn is_restart(errno: u32) -> bool {
    matches!(errno, 512..=514 | 516)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Count calls, and send none.
    Count,
    /// Count calls, and send those that are slow or failed, under the rate limits.
    Spans,
    /// Send each call's entry, and then its exit.
    Stream,
    /// Send the calls that pass all filters, when they return.
    Filter,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Settings {
    /// In nanoseconds.
    pub min_duration: u64,
    /// A [`Mode`].
    pub mode: u32,
    /// Whether failure counts, as the mode says.
    pub failed: u32,
    /// The [`nature`] of each row.
    pub natures: [u8; 2 * CALLS],
}

impl Mode {
    /// Whether a call that has returned is sent.
    #[inline(always)]
    pub fn keeps(self, is_long: bool, wants_failed: bool, nature: u8, errno: u32) -> bool {
        match self {
            Self::Count => false,
            Self::Stream => true,
            Self::Filter => is_long && (!wants_failed || errno != 0),
            Self::Spans => {
                let is_routine = matches!(errno, 0 | EAGAIN | EINPROGRESS) || is_restart(errno);
                nature & nature::IDLE == 0 && (is_long || wants_failed && !is_routine)
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// A call, since the ring was full.
    Call,
    /// Only its result, or the end of its thread, for the same reason.
    Result,
    /// A call, or a new thread of the followed command, since there was no room for the thread.
    ThreadsFull,
    /// A call's end, since the kernel skipped the program.
    MissedExit,
}

impl Loss {
    pub const COUNT: usize = 4;
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENOENT: u32 = 2;

    #[test]
    fn a_span_is_for_a_call_that_is_slow_or_really_failed_and_never_for_an_idle_one() {
        assert!(Mode::Spans.keeps(true, false, 0, 0));
        assert!(Mode::Spans.keeps(false, true, 0, ENOENT));
        assert!(!Mode::Spans.keeps(false, false, 0, ENOENT));
        assert!(!Mode::Spans.keeps(false, true, 0, EAGAIN));
        assert!(!Mode::Spans.keeps(true, true, nature::IDLE, ENOENT));
    }

    #[test]
    fn a_filtered_call_must_pass_both_filters() {
        assert!(Mode::Filter.keeps(true, true, nature::IDLE, EAGAIN));
        assert!(!Mode::Filter.keeps(true, true, 0, 0));
        assert!(!Mode::Filter.keeps(false, true, 0, ENOENT));
    }
}
