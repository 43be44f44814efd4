//! Conclusions, as pure functions of what was measured, and the formats that show them.

pub mod abridge;
pub mod cluster;
pub mod diagnosis;
pub mod episodes;
mod finding;
pub mod incidents;
pub mod inside;
pub mod ranking;
pub mod render;
pub mod report;
mod roles;
mod stall;
pub mod target;
pub mod text;
pub mod times;
mod weights;

/// A share, which is 0 of nothing.
fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}
