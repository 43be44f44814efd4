//! Thins hooks by time. Most of a cheap one's cost is in entering it at all, so they are
//! detached between windows, each of which stands for the pause before it too.

use std::time::Duration;

use stallscope_model::Moment;

/// At the last step, the pause is still shorter than that which ends a diagnosis.
pub const STEPS: u8 = 4;
/// Long enough to hold whole slow requests, and to see that a wait lasts.
const WINDOW: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    Attach,
    Detach,
    Stay,
}

#[derive(Clone, Copy, Default)]
pub enum Windows {
    #[default]
    Always,
    Open {
        until: Moment,
        weight: u64,
    },
    Closed {
        since: Moment,
        until: Moment,
    },
}

impl Windows {
    /// How many times its own length the measured time stands for. `None` between windows.
    pub fn weight(self) -> Option<u64> {
        match self {
            Self::Always => Some(1),
            Self::Open { weight, .. } => Some(weight),
            Self::Closed { .. } => None,
        }
    }

    pub fn next_change(self) -> Option<Moment> {
        match self {
            Self::Always => None,
            Self::Open { until, .. } | Self::Closed { until, .. } => Some(until),
        }
    }

    pub fn is_due(self, steps: u8, now: Moment) -> bool {
        match self {
            Self::Always => steps > 0,
            Self::Open { until, .. } => now >= until,
            Self::Closed { until, .. } => now >= until || steps == 0,
        }
    }

    pub fn advance(&mut self, steps: u8, now: Moment) -> Step {
        let (next, step) = match *self {
            Self::Closed { since, .. } => {
                let weight = 1 + now.since(since).div_duration_f64(WINDOW).round() as u64;
                (Self::Open { until: now + WINDOW, weight: weight.min(1 << STEPS) }, Step::Attach)
            }
            _ if steps == 0 => (Self::Always, Step::Stay),
            _ => {
                let pause = WINDOW * ((1 << steps.min(STEPS)) - 1);
                (Self::Closed { since: now, until: now + pause }, Step::Detach)
            }
        };
        *self = next;
        step
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_weighted_windows_add_up_to_the_time_that_passed() {
        const TICK: Duration = Duration::from_millis(250);
        let (mut windows, mut now) = (Windows::default(), Moment::default());
        let (mut measured, mut weighted) = (0, 0);
        for steps in
            [(0, 40), (2, 160), (4, 320), (0, 40)].into_iter().flat_map(|(a, n)| vec![a; n])
        {
            if windows.is_due(steps, now) {
                windows.advance(steps, now);
            }
            measured += windows.weight().map_or(0, |_| 1);
            weighted += windows.weight().unwrap_or(0);
            now = now + TICK;
        }
        assert_eq!((measured, weighted), (40 + 160 / 4 + 320 / 16 + 40, 560));
    }
}
