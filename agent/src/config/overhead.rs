//! The `[overhead]` section.

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, de::Error};
use stallscope_collectors::platform::{bounded, duration};

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
pub struct Overhead {
    #[serde(deserialize_with = "percent")]
    pub budget_percent: f64,
    #[serde(
        serialize_with = "duration::serialize",
        deserialize_with = "bounded::duration::<_, 100_000, 60_000_000>"
    )]
    pub interval: Duration,
}

impl Default for Overhead {
    fn default() -> Self {
        Self { budget_percent: 1.0, interval: Duration::from_secs(2) }
    }
}

impl Overhead {
    /// As a share of the node's CPU time. `None` is no limit.
    pub fn budget(&self) -> Option<f64> {
        (self.budget_percent > 0.0).then_some(self.budget_percent / 100.0)
    }
}

fn percent<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    // As text, since the `config` crate would take `true` for 1.
    let text = String::deserialize(deserializer)?;
    let percent = text.trim().parse().ok().filter(|percent| (0.0..=100.0).contains(percent));
    percent.ok_or_else(|| {
        D::Error::custom(format!(
            "{text} is not a number from 0 to 100, such as 0.5; 0 is no limit"
        ))
    })
}
