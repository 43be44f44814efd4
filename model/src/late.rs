//! For `#[serde(with)]`: a value that is filled in later, as an `Option`.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub fn serialize<T: Serialize, S: Serializer>(
    cell: &OnceLock<T>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    cell.get().serialize(serializer)
}

pub fn deserialize<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<OnceLock<T>, D::Error> {
    Ok(Option::<T>::deserialize(deserializer)?.map_or_else(OnceLock::new, OnceLock::from))
}

/// The same for one that may not have been asked for.
pub mod optional {
    use super::*;

    type Cell<T> = Option<Arc<OnceLock<T>>>;

    pub fn serialize<T: Serialize, S: Serializer>(
        cell: &Cell<T>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        cell.as_ref().and_then(|cell| cell.get()).serialize(serializer)
    }

    pub fn deserialize<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Cell<T>, D::Error> {
        Ok(Option::<T>::deserialize(deserializer)?.map(|value| Arc::new(value.into())))
    }
}
