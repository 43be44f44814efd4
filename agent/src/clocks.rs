//! Turns moments into the time of day.

use std::time::SystemTime;

use stallscope_collectors::model::Moment;

/// Both clocks at one instant. Events are timed on the monotonic one and converted late, so a step
/// of the wall clock changes no duration, and spans follow the corrected time.
#[derive(Clone, Copy)]
pub struct Clocks {
    pub monotonic: Moment,
    pub wall: SystemTime,
}

impl Clocks {
    pub fn now() -> Self {
        Self { monotonic: Moment::now(), wall: SystemTime::now() }
    }

    pub fn wall_time(self, moment: Moment) -> SystemTime {
        (self.wall + moment.since(self.monotonic))
            .checked_sub(self.monotonic.since(moment))
            .unwrap_or(SystemTime::UNIX_EPOCH)
    }
}
