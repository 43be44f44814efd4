//! The pods and containers of this node, by the ids in their cgroups' paths.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use rustc_hash::FxHashMap;
use stallscope_model::{Moment, Pod};

use super::Namespaces;
use crate::platform::{clock, lock};

/// A name outlasts its source by this long, for a cgroup that nobody has asked about yet.
const RETENTION: Duration = Duration::from_secs(120);
/// How long the agent's start waits for the API server's first answer.
const FIRST_ANSWER: Duration = Duration::from_secs(10);

/// All that one source knows at present.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Listing {
    /// By the UID in their cgroups' paths.
    pub pods: Vec<(String, Arc<Pod>)>,
    /// By id.
    pub containers: Vec<(String, Container)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Container {
    InPod { uid: String, name: String },
    Alone { engine: &'static str, name: String },
}

/// In the order of trust.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Api,
    LogLinks,
    Docker,
    Podman,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Api {
    Off,
    Starting(Moment),
    Up,
    Away,
}

/// Values, each with the time since which it hasn't been listed.
struct ListingCache<T>(FxHashMap<String, (T, Option<Moment>)>);

impl<T> Default for ListingCache<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<T> ListingCache<T> {
    fn replace(&mut self, listed: Vec<(String, T)>, now: Moment) {
        self.0.retain(|_, (_, gone)| now.since(*gone.get_or_insert(now)) <= RETENTION);
        self.0.extend(listed.into_iter().map(|(key, value)| (key, (value, None))));
    }

    fn get(&self, key: &str) -> Option<&T> {
        self.0.get(key).map(|(value, _)| value)
    }
}

pub(super) struct DirectoryState {
    /// By [`Source`].
    pods: [ListingCache<Arc<Pod>>; 4],
    containers: [ListingCache<Container>; 4],
    pub api: Api,
    has_links: bool,
    /// Rises with every change.
    pub version: u64,
}

impl DirectoryState {
    pub fn pod(&self, uid: &str) -> Option<&Arc<Pod>> {
        self.pods.iter().find_map(|cache| cache.get(uid))
    }

    pub fn container(&self, id: &str) -> Option<&Container> {
        self.containers.iter().find_map(|cache| cache.get(id))
    }

    /// Whether anything can name a pod here.
    pub fn has_kubernetes(&self) -> bool {
        self.has_links || self.api != Api::Off
    }

    pub fn is_api_starting(&self, now: Moment) -> bool {
        matches!(self.api, Api::Starting(since) if now.since(since) < FIRST_ANSWER)
    }
}

pub struct Directory {
    pub namespaces: Namespaces,
    known: Mutex<DirectoryState>,
}

impl Directory {
    pub fn new(namespaces: Namespaces) -> Arc<Self> {
        let known = DirectoryState {
            pods: Default::default(),
            containers: Default::default(),
            api: Api::Off,
            has_links: false,
            version: 0,
        };
        Arc::new(Self { namespaces, known: Mutex::new(known) })
    }

    pub(super) fn known(&self) -> MutexGuard<'_, DirectoryState> {
        lock(&self.known)
    }

    fn change(&self, change: impl FnOnce(&mut DirectoryState)) {
        let mut known = self.known();
        change(&mut known);
        known.version += 1;
    }

    pub fn publish(&self, source: Source, listing: Listing) {
        self.change(|known| {
            known.pods[source as usize].replace(listing.pods, clock::now());
            known.containers[source as usize].replace(listing.containers, clock::now());
            known.has_links |= source == Source::LogLinks;
            if source == Source::Api {
                known.api = Api::Up;
            }
        });
    }

    /// Has pods wait a while for the API server's names, so that their labels don't change.
    pub fn expect_api(&self) {
        self.change(|known| known.api = Api::Starting(clock::now()));
    }

    /// What it has said stays known.
    pub fn lose_api(&self) {
        self.change(|known| known.api = Api::Away);
    }

    pub fn is_api_starting(&self) -> bool {
        self.known().is_api_starting(clock::now())
    }

    /// `None` if it isn't used.
    pub fn is_api_up(&self) -> Option<bool> {
        Some(self.known().api).filter(|&api| api != Api::Off).map(|api| api == Api::Up)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_kept_for_a_while_from_when_it_was_first_missed() {
        let (mut cache, start) = (ListingCache::default(), Moment::default());
        cache.replace(vec![("old".into(), 1), ("kept".into(), 2)], start);
        cache.replace(vec![("kept".into(), 3)], start + 10 * RETENTION);
        assert_eq!((cache.get("old"), cache.get("kept")), (Some(&1), Some(&3)));
        cache.replace(vec![("kept".into(), 3)], start + 12 * RETENTION);
        assert_eq!((cache.get("old"), cache.get("kept")), (None, Some(&3)));
    }
}
