//! Where each workload's time went over a stretch of time.

mod period;
mod suspect;

pub use period::{Period, Usage};
pub use suspect::{Suspect, SuspectKind};
