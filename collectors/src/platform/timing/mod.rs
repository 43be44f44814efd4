//! What the collectors that time calls share: tables, tallies and the rate limits on traces.

mod limits;
mod table;
mod tallies;

pub use limits::Limits;
pub use table::{Scanner, Table};
pub use tallies::Tallies;
