//! The requests that a workload answers, and those that it makes.

use std::{ops::AddAssign, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{Culprit, Identity};

/// With more calls than this, the smaller half is forgotten.
const MAX_CALLS: usize = 32;
/// With fewer answers a second, all quick, a workload only answers health checks.
pub const SERVING: f64 = 0.5;

/// Of exchanges: a request and the first part of its reply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timings {
    /// Of those that ended.
    pub count: f64,
    pub seconds: f64,
    /// The part of them that took 20 ms or more.
    pub slow: f64,
    pub slow_seconds: f64,
    /// The time of those that had lasted half a second when looked at, and went on.
    pub open_seconds: f64,
    /// The part of that in which the request had arrived, and the server hadn't read it.
    pub unread_seconds: f64,
}

impl Timings {
    pub fn mean(&self) -> Option<f64> {
        (self.count > 0.0).then(|| self.seconds / self.count)
    }

    pub fn slow_mean(&self) -> Option<f64> {
        (self.slow > 0.0).then(|| self.slow_seconds / self.slow)
    }

    /// A long wait is in both figures, so they aren't added.
    pub fn waited(&self) -> f64 {
        self.slow_seconds.max(self.open_seconds)
    }
}

impl AddAssign<&Self> for Timings {
    fn add_assign(&mut self, other: &Self) {
        self.count += other.count;
        self.seconds += other.seconds;
        self.slow += other.slow;
        self.slow_seconds += other.slow_seconds;
        self.open_seconds += other.open_seconds;
        self.unread_seconds += other.unread_seconds;
    }
}

/// What a call waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Awaited {
    /// On a TCP connection or a Unix socket.
    Reply,
    Lookup,
    Connection,
    Child,
}

/// Seconds of slow calls that ended, and of calls that were open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Split {
    pub ended: f64,
    pub open: f64,
}

impl AddAssign for Split {
    fn add_assign(&mut self, other: Self) {
        self.ended += other.ended;
        self.open += other.open;
    }
}

/// A workload's waits for one peer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call<W = Identity> {
    pub awaited: Awaited,
    /// [`Culprit::Other`] unless it is a workload of this node that may be named.
    pub peer: Culprit<W>,
    /// The peer, if it is on another node. Only whoever asks several agents can tell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remote: Option<W>,
    /// An address and port, a socket's path or a child's name. `None` if it isn't to be shown.
    pub target: Option<Arc<str>>,
    pub timings: Timings,
    /// The time of the workload's own answers that these waits account for.
    pub held: Split,
    /// The part of these waits that was spent on the way.
    pub network: Split,
    /// Slow ones that were given up.
    pub unanswered: f64,
    pub refused: f64,
    /// The length of the peer's listen queue, if that overflowed.
    pub full_backlog: Option<u32>,
}

impl<W> Call<W> {
    pub fn new(awaited: Awaited, peer: Culprit<W>, target: Option<Arc<str>>) -> Self {
        Self {
            awaited,
            peer,
            remote: None,
            target,
            timings: Timings::default(),
            held: Split::default(),
            network: Split::default(),
            unanswered: 0.0,
            refused: 0.0,
            full_backlog: None,
        }
    }

    /// Whether a diagnosis could come of it.
    pub fn is_troubled(&self) -> bool {
        self.timings.waited() + self.held.ended + self.refused > 0.0
    }

    /// Adds the figures of another, whomever that called.
    pub fn add<V>(&mut self, other: &Call<V>) {
        self.timings += &other.timings;
        self.held += other.held;
        self.network += other.network;
        self.unanswered += other.unanswered;
        self.refused += other.refused;
        self.full_backlog = self.full_backlog.max(other.full_backlog);
    }

    /// For choosing which to keep. Long polls have much time, and hold nobody up.
    fn weight(&self) -> f64 {
        self.held.ended + self.held.open + self.refused + self.timings.waited() / 100.0
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Traffic<W = Identity> {
    pub answers: Timings,
    /// The part of its slow answers that went to callers who waited in the background.
    #[serde(default)]
    pub background: Split,
    /// How many replies it got, from all peers.
    pub replies: f64,
    /// Only those that are [troubled](Call::is_troubled).
    pub calls: Vec<Call<W>>,
}

impl<W> Default for Traffic<W> {
    fn default() -> Self {
        let (answers, background, replies, calls) = Default::default();
        Self { answers, background, replies, calls }
    }
}

impl Traffic {
    /// With so many slow answers under way on average, a workload's threads get a closer look.
    pub const SLOW: f64 = 0.1;

    pub fn add(&mut self, other: &Self) {
        self.answers += &other.answers;
        self.background += other.background;
        self.replies += other.replies;
        other.calls.iter().for_each(|call| self.add_call(call));
    }

    pub fn add_call(&mut self, call: &Call) {
        let is_same = |kept: &&mut Call| {
            (kept.awaited, &kept.peer, &kept.target) == (call.awaited, &call.peer, &call.target)
        };
        match self.calls.iter_mut().find(is_same) {
            Some(sum) => sum.add(call),
            None => self.calls.push(call.clone()),
        }
        if self.calls.len() > MAX_CALLS {
            self.keep_calls(MAX_CALLS / 2);
        }
    }

    pub(crate) fn keep_calls(&mut self, most: usize) {
        self.calls.sort_by(|a, b| b.weight().total_cmp(&a.weight()));
        self.calls.truncate(most);
        self.calls.shrink_to_fit();
    }

    pub fn peers(&self) -> impl Iterator<Item = &Identity> {
        self.calls.iter().filter_map(|call| call.peer.neighbour())
    }
}
