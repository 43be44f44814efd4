use std::{fmt, str::FromStr};

use perf_event_open_sys::bindings::*;
use serde::{Deserialize, Serialize};

const WORDS: [(&str, u32); 9] = [
    ("any", PERF_SAMPLE_BRANCH_ANY),
    ("any_call", PERF_SAMPLE_BRANCH_ANY_CALL),
    ("any_ret", PERF_SAMPLE_BRANCH_ANY_RETURN),
    ("call", PERF_SAMPLE_BRANCH_CALL),
    ("ind_call", PERF_SAMPLE_BRANCH_IND_CALL),
    ("ind_jmp", PERF_SAMPLE_BRANCH_IND_JUMP),
    ("cond", PERF_SAMPLE_BRANCH_COND),
    ("u", PERF_SAMPLE_BRANCH_USER),
    ("k", PERF_SAMPLE_BRANCH_KERNEL),
];
const LEVELS: u32 = PERF_SAMPLE_BRANCH_USER | PERF_SAMPLE_BRANCH_KERNEL;

/// Which branches are recorded, in the words of `perf record -j`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Filter(u32);

impl Filter {
    pub const ANY: Self = Self(PERF_SAMPLE_BRANCH_ANY);

    pub(super) fn bits(self) -> u64 {
        self.0.into()
    }

    pub(crate) fn has_every_kind(self) -> bool {
        self.0 & !LEVELS == PERF_SAMPLE_BRANCH_ANY
    }

    pub(crate) fn has_kernel(self) -> bool {
        self.0 & LEVELS != PERF_SAMPLE_BRANCH_USER
    }

    pub(crate) fn has_user(self) -> bool {
        self.0 & LEVELS != PERF_SAMPLE_BRANCH_KERNEL
    }
}

impl FromStr for Filter {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut bits = 0;
        for word in text.split(',').map(str::trim) {
            bits |= WORDS
                .iter()
                .find(|(known, _)| *known == word)
                .map(|known| known.1)
                .ok_or_else(|| {
                    format!("{word:?} is not one of: {}", WORDS.map(|(word, _)| word).join(", "))
                })?;
        }
        Ok(Self(if bits & !LEVELS == 0 { bits | PERF_SAMPLE_BRANCH_ANY } else { bits }))
    }
}

crate::from_text!(Filter);

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = WORDS.iter().filter(|(_, bit)| self.0 & bit != 0).map(|(word, _)| *word);
        f.write_str(&words.collect::<Vec<_>>().join(","))
    }
}

impl From<Filter> for String {
    fn from(filter: Filter) -> Self {
        filter.to_string()
    }
}
