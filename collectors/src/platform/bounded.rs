//! Config values with limits, for `#[serde(deserialize_with)]`.

use std::time::Duration;

use serde::{Deserialize, Deserializer, de::Error};

pub fn integer<'de, D: Deserializer<'de>, const MIN: u32, const MAX: u32>(
    deserializer: D,
) -> Result<u32, D::Error> {
    // As text, since the `config` crate would round a fraction and take `true` for 1.
    let text = String::deserialize(deserializer)?;
    let number = text.trim().parse().ok().filter(|number| (MIN..=MAX).contains(number));
    number.ok_or_else(|| {
        D::Error::custom(format!("{text} is not a whole number from {MIN} to {MAX}"))
    })
}

/// The limits are in microseconds.
pub fn duration<'de, D: Deserializer<'de>, const MIN: u64, const MAX: u64>(
    deserializer: D,
) -> Result<Duration, D::Error> {
    let value = crate::platform::duration::deserialize(deserializer)?;
    let min = Duration::from_micros(MIN);
    let max = Duration::from_micros(MAX);
    let [shown, from, to] = [value, min, max].map(crate::platform::duration::format);
    (min..=max)
        .contains(&value)
        .then_some(value)
        .ok_or_else(|| D::Error::custom(format!("{shown} is not from {from} to {to}")))
}

/// For `#[serde(with)]`: the length from which a wait or a call is kept.
pub(crate) mod threshold {
    use super::*;
    pub use crate::platform::duration::serialize;

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
        duration::<_, 1, 3_600_000_000>(deserializer)
    }
}
