//! A user's choice of calls.

use std::collections::BTreeSet;

use stallscope_ebpf::syscalls::CALLS;

use super::{Abi, calls, name, signature::class};

const CLASSES: [(&str, u16); 10] = [
    ("%file", class::FILE),
    ("%desc", class::DESC),
    ("%network", class::NETWORK),
    ("%process", class::PROCESS),
    ("%memory", class::MEMORY),
    ("%signal", class::SIGNAL),
    ("%ipc", class::IPC),
    ("%poll", class::POLL),
    ("%sync", class::SYNC),
    ("%idle", class::IDLE),
];

/// A set of calls, by name. The default is empty.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    names: BTreeSet<&'static str>,
    has_unnamed: bool,
}

impl Selection {
    /// Each word is a call of any ABI, a class such as `%file`, `all`, or one of those after `!` to
    /// take it out. A list that starts with `!` starts from all.
    pub fn parse<S: AsRef<str>>(words: &[S]) -> Result<Self, String> {
        let numbered = |abi| (0..CALLS as i32).filter_map(move |number| name(abi, number));
        let all =
            Self { names: Abi::ALL.into_iter().flat_map(numbered).collect(), has_unnamed: true };
        let mut selection = Self::default();
        for (index, word) in words.iter().enumerate() {
            let word = word.as_ref().trim();
            if let Some(word) = word.strip_prefix('!') {
                if index == 0 {
                    selection = all.clone();
                }
                let part = all.part(word.trim_start())?;
                selection.names.retain(|name| !part.names.contains(name));
                selection.has_unnamed &= !part.has_unnamed;
            } else {
                let part = all.part(word)?;
                selection.names.extend(part.names);
                selection.has_unnamed |= part.has_unnamed;
            }
        }
        if selection.names.is_empty() {
            return Err("it leaves no call; name some, such as openat or %file".into());
        }
        Ok(selection)
    }

    /// `None` is a number with no name, which only `all` holds.
    pub fn contains(&self, name: Option<&str>) -> bool {
        name.map_or(self.has_unnamed, |name| self.names.contains(name))
    }

    /// The calls that one word stands for.
    fn part(&self, word: &str) -> Result<Self, String> {
        let lower = word.to_ascii_lowercase();
        let names = if lower == "all" {
            return Ok(self.clone());
        } else if let Some(&name) = self.names.get(lower.as_str()) {
            [name].into()
        } else if let Some(class) = class_named(&lower) {
            self.names.iter().copied().filter(|name| calls::classes(name) & class != 0).collect()
        } else {
            return Err(self.explain(word, &lower));
        };
        Ok(Self { names, has_unnamed: false })
    }

    fn explain(&self, word: &str, lower: &str) -> String {
        let classes = CLASSES.map(|(name, _)| name).join(", ");
        if lower.starts_with('%') {
            return format!("{word:?} is not a class of system calls. The classes are {classes}");
        }
        let advice = match (class_named(&format!("%{lower}")), self.nearest(lower)) {
            (Some(_), _) => format!("Did you mean the class %{lower}?"),
            (None, names) if !names.is_empty() => format!("Did you mean {}?", names.join(" or ")),
            _ => format!("Give a name such as openat, all, or one of {classes}"),
        };
        format!("{word:?} is not a system call. {advice}")
    }

    fn nearest(&self, word: &str) -> Vec<&'static str> {
        let mut scored: Vec<_> = (self.names.iter())
            .map(|&name| (strsim::normalized_damerau_levenshtein(word, name), name))
            .filter(|&(likeness, _)| likeness >= 0.6)
            .collect();
        scored.sort_by(|a, b| b.0.total_cmp(&a.0));
        scored.into_iter().take(3).map(|(_, name)| name).collect()
    }
}

fn class_named(word: &str) -> Option<u16> {
    let word = if word == "%net" { "%network" } else { word };
    CLASSES.iter().find(|(name, _)| *name == word).map(|&(_, class)| class)
}
