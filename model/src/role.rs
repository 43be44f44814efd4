//! A workload's threads, grouped by name.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{ByState, Class};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Role {
    pub name: Arc<str>,
    /// The most that were seen at once.
    pub threads: u32,
    /// In the order of [`Class::ALL`].
    pub seconds: [f64; 4],
}

/// The threads that had a stack.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Doer {
    /// The name of their [`Role`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub role: Option<Arc<str>>,
    /// They had been running for 50 ms or more without waiting for events.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_long_run: bool,
}

impl Role {
    /// Of one workload.
    pub const MOST: usize = 16;

    pub fn new(name: Arc<str>, threads: u32, seconds: &ByState) -> Self {
        Self { name, threads, seconds: Class::ALL.map(|class| seconds.in_class(class)) }
    }

    /// A thread's name, which may end in zeros, with `*` for its numbers.
    pub fn name_of(thread: &[u8]) -> Arc<str> {
        let name =
            String::from_utf8_lossy(thread.split(|&byte| byte == 0).next().unwrap_or_default());
        // Its threads all have the interpreter's name, and the number is its version.
        if name.starts_with("python") {
            return name.into();
        }
        let mut role = String::new();
        let mut rest = &*name;
        while let Some(start) = rest.find(|c: char| c.is_ascii_digit()) {
            let (text, number) = rest.split_at(start);
            rest = number.trim_start_matches(|c: char| c.is_ascii_digit());
            // As in `G1 Refine` and `s3fs`.
            let is_in_word = text.ends_with(char::is_alphabetic)
                && rest.starts_with(|c: char| c == ' ' || c.is_alphabetic());
            role.extend([
                text,
                if is_in_word { &number[..number.len() - rest.len()] } else { "*" },
            ]);
        }
        (role + rest).into()
    }

    /// Adds other threads of the same time.
    pub fn join(&mut self, other: &Self) {
        let threads = self.threads.saturating_add(other.threads);
        self.add(other);
        self.threads = threads;
    }

    fn add(&mut self, later: &Self) {
        self.threads = self.threads.max(later.threads);
        self.seconds.iter_mut().zip(later.seconds).for_each(|(sum, seconds)| *sum += seconds);
    }

    pub fn add_all(roles: &mut Vec<Self>, later: &[Self]) {
        for role in later {
            match roles.iter_mut().find(|known| known.name == role.name) {
                Some(sum) => sum.add(role),
                None => roles.push(role.clone()),
            }
        }
        Self::keep_most_active(roles);
    }

    /// Also puts the most active first.
    pub fn keep_most_active(roles: &mut Vec<Self>) {
        let active = |role: &Self| role.seconds[0] + role.seconds[1];
        roles.sort_by(|a, b| active(b).total_cmp(&active(a)).then(a.name.cmp(&b.name)));
        roles.truncate(Self::MOST);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pool_s_threads_have_one_role() {
        for (thread, role) in [
            ("pool-1-thread-12\0\0", "pool-*-thread-*"),
            ("GC Thread#0", "GC Thread#*"),
            ("G1 Refine#3", "G1 Refine#*"),
            ("worker7", "worker*"),
            ("s3fs", "s3fs"),
            ("python3.11", "python3.11"),
        ] {
            assert_eq!(&*Role::name_of(thread.as_bytes()), role);
        }
    }
}
