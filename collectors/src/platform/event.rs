//! Timed events, which become spans.

use std::sync::Arc;

use stallscope_model::{Culprit, Moment, Stack, ThreadState};

use super::{
    LastBranches,
    metric::{Label, Metric},
    workload::LiveThread,
};

/// Something that one thread spent a stretch of time on. Events of one thread nest by containment.
#[derive(Clone, Debug)]
pub struct Event {
    pub name: Label,
    pub thread: LiveThread,
    pub start: Moment,
    pub end: Moment,
    /// If it is a wait.
    pub wait: Option<WaitDetails>,
    /// What only exporters read.
    pub attributes: Vec<(Label, Attribute)>,
    pub stack: Option<Arc<Stack>>,
    pub last_branches: Option<LastBranches>,
    /// The histograms that counted its length, each with its labels. It can be their exemplar.
    pub counted_in: Vec<(&'static Metric, Vec<Label>)>,
    /// The kind of error in which it ended, such as `ENOENT`.
    pub failure: Option<Label>,
    /// It only groups the events inside it, and is left out if another encloses it.
    pub is_placeholder: bool,
    /// If it is an exchange on a socket. A thread may have many at once, so they don't nest.
    pub side: Option<Side>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Client,
    Server,
}

#[derive(Clone, Debug)]
pub struct WaitDetails {
    pub state: ThreadState,
    /// Who was in the way at one instant of it.
    pub culprit: Option<Culprit>,
    pub waker: Option<LiveThread>,
}

/// What may yet become an event, and enclose those of its thread that end meanwhile.
#[derive(Clone, Copy, Debug)]
pub struct OpenCall {
    pub tid: u32,
    pub start: Moment,
}

impl Event {
    pub fn new(name: impl Into<Label>, thread: LiveThread, start: Moment, end: Moment) -> Self {
        Self {
            name: name.into(),
            thread,
            start,
            end,
            wait: None,
            attributes: Vec::new(),
            stack: None,
            last_branches: None,
            counted_in: Vec::new(),
            failure: None,
            is_placeholder: false,
            side: None,
        }
    }

    /// Whether its stack and its branches have their names.
    pub fn is_named(&self) -> bool {
        self.stack.as_ref().is_none_or(|stack| stack.frames().is_some())
            && self.last_branches.as_ref().is_none_or(LastBranches::is_named)
    }
}

#[derive(Clone, Debug)]
pub enum Attribute {
    Text(Label),
    Integer(i64),
}

impl Attribute {
    pub fn text(text: impl Into<Label>) -> Self {
        Self::Text(text.into())
    }
}
