//! Durations as people write them, such as `500ms` or `1m30s`. For `#[serde(with)]` and flags.

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serializer, de::Error};

/// Longer durations are refused, so that no arithmetic on times can overflow.
const LIMIT: Duration = Duration::from_secs(365 * 24 * 3600);

pub fn parse(text: &str) -> Result<Duration, String> {
    // To humantime a capital M is a month, which nobody means here.
    match humantime::parse_duration(&text.trim().to_lowercase()) {
        Ok(duration) if duration <= LIMIT => Ok(duration),
        Ok(_) => Err(format!("{text:?} is too long; the limit is 365d")),
        Err(_) => Err(format!(
            "{text:?} is not a duration; write a number and a unit, such as 500ms, 10s or 1m30s"
        )),
    }
}

pub fn parse_positive(text: &str) -> Result<Duration, String> {
    Some(parse(text)?)
        .filter(|duration| !duration.is_zero())
        .ok_or_else(|| "it must be longer than 0s".into())
}

pub fn format(duration: Duration) -> String {
    humantime::format_duration(duration).to_string().replace(' ', "")
}

pub fn serialize<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&format(*duration))
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    parse(&String::deserialize(deserializer)?).map_err(D::Error::custom)
}
