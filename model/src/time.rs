//! Instants and stretches of time.

use std::{
    ops::Add,
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize};

/// A reading of the kernel's own `CLOCK_MONOTONIC`, which BPF programs use in any time namespace.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Moment(Duration);

impl Moment {
    pub const MAX: Self = Self(Duration::MAX);

    pub const fn from_nanos(nanoseconds: u64) -> Self {
        Self(Duration::from_nanos(nanoseconds))
    }

    /// On the clock of [`Clocks::WALL`].
    pub fn of_wall_time(time: SystemTime) -> Self {
        Self(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
    }

    pub fn as_nanos(self) -> u64 {
        self.0.as_nanos() as u64
    }

    /// Zero if `earlier` is later.
    pub fn since(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }

    pub fn minus(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(duration))
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub start: Moment,
    pub end: Moment,
}

impl Span {
    pub fn length(self) -> Duration {
        self.end.since(self.start)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.start < other.end && other.start < self.end
    }

    pub fn overlap(self, other: Self) -> Duration {
        self.end.min(other.end).since(self.start.max(other.start))
    }

    /// With its moments counted from 1970.
    pub fn in_wall_time(self, clocks: Clocks) -> Self {
        let [start, end] =
            [self.start, self.end].map(|at| Moment::of_wall_time(clocks.wall_time(at)));
        Self { start, end }
    }

    /// From the earlier start to the later end.
    pub fn union(a: Option<Self>, b: Option<Self>) -> Option<Self> {
        a.into_iter()
            .chain(b)
            .reduce(|a, b| Self { start: a.start.min(b.start), end: a.end.max(b.end) })
    }
}

/// When something was measured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Coverage {
    /// `None` if it never was.
    pub span: Option<Span>,
    /// The span, less its gaps. Every rate is divided by this.
    pub measured: Duration,
}

impl Coverage {
    pub fn of(span: Span) -> Self {
        Self { span: Some(span), measured: span.length() }
    }

    pub fn gaps(self) -> Duration {
        self.span.unwrap_or_default().length().saturating_sub(self.measured)
    }

    pub fn add(&mut self, other: Self) {
        self.span = Span::union(self.span, other.span);
        self.measured = self.measured.saturating_add(other.measured);
    }
}

/// Both clocks at one instant. Events are timed on the monotonic one and converted late, so a step
/// of the wall clock changes no duration, and spans follow the corrected time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clocks {
    pub monotonic: Moment,
    pub wall: SystemTime,
}

impl Clocks {
    /// For moments that count from 1970, as those of a stored history do.
    pub const WALL: Self = Self { monotonic: Moment::from_nanos(0), wall: SystemTime::UNIX_EPOCH };

    /// The reverse of [`wall_time`](Self::wall_time), for a moment that counts from 1970.
    pub fn moment(self, time: Moment) -> Moment {
        let now = Moment::of_wall_time(self.wall);
        (self.monotonic + time.since(now)).minus(now.since(time))
    }

    pub fn wall_time(self, moment: Moment) -> SystemTime {
        let later = self.wall.checked_add(moment.since(self.monotonic));
        let time = later.and_then(|time| time.checked_sub(self.monotonic.since(moment)));
        time.unwrap_or(SystemTime::UNIX_EPOCH)
    }
}
