//! The table of well-known functions.

use std::{cell::RefCell, collections::HashMap, sync::LazyLock};

use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Table {
    pub telling: Vec<Pattern>,
    pub plumbing: Vec<Pattern>,
    pub generated: Vec<Pattern>,
    pub serving: Vec<Pattern>,
    #[serde(rename = "function")]
    pub functions: Vec<Known>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Known {
    pub name: Pattern,
    pub means: Meaning,
    #[serde(default)]
    pub what: String,
    pub refines: Option<String>,
    pub resource: Option<String>,
    #[serde(default)]
    pub holder: Holder,
    #[serde(default)]
    pub is_common: bool,
    pub remedy: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Meaning {
    Lock,
    Internal,
    Sleep,
    Pause,
    Allocation,
    Loop,
    Aside,
}

impl Meaning {
    pub fn is_of_running_threads(self) -> bool {
        matches!(self, Self::Loop | Self::Aside)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Holder {
    #[default]
    SameRole,
    Running,
    Unknown,
}

#[derive(Deserialize)]
#[serde(from = "String")]
pub struct Pattern {
    pub text: String,
    /// Its longest part without a `*`, which rules out most names quickly.
    core: String,
    pattern: wildmatch::WildMatch,
}

impl From<String> for Pattern {
    fn from(text: String) -> Self {
        let core = text.split('*').max_by_key(|part| part.len()).unwrap_or_default().into();
        Self { pattern: wildmatch::WildMatch::new(&text), core, text }
    }
}

impl Pattern {
    pub fn matches(&self, function: &str) -> bool {
        function.contains(&self.core) && self.pattern.matches(function.trim_start_matches('_'))
    }
}

pub static TABLE: LazyLock<Table> =
    LazyLock::new(|| toml::from_str(include_str!("known.toml")).expect("a test reads this table"));

/// What the table says of a function, in a thread that runs or in one that waits.
pub fn find(function: &str, is_running: bool) -> Option<&'static Known> {
    const MOST_REMEMBERED: usize = 2048;
    const LONGEST_REMEMBERED: usize = 256;
    thread_local! {
        /// Trying every pattern on every frame would be a tenth of the agent's work.
        static FOUND: RefCell<[HashMap<Box<str>, Option<&'static Known>>; 2]> = RefCell::default();
    }
    FOUND.with_borrow_mut(|found| {
        let found = &mut found[usize::from(is_running)];
        if let Some(&known) = found.get(function) {
            return known;
        }
        let all = TABLE.functions.iter();
        let known = all
            .filter(|known| known.means.is_of_running_threads() == is_running)
            .find(|known| known.name.matches(function));
        if found.len() >= MOST_REMEMBERED {
            found.clear();
        }
        if function.len() <= LONGEST_REMEMBERED {
            found.insert(function.into(), known);
        }
        known
    })
}

pub fn is_among(patterns: &[Pattern], function: &str) -> bool {
    patterns.iter().any(|pattern| pattern.matches(function))
}

pub fn is_plumbing(function: &str) -> bool {
    function.starts_with('_') || is_among(&TABLE.plumbing, function)
}
