//! Config values with limits, for `#[serde(deserialize_with)]`.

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
