use std::sync::Arc;

use super::{Label, Metric, Moment, Stack, Trail};
use crate::workload::Workload;

/// A thread, with the ids that it has in the agent's PID namespace.
#[derive(Clone, Debug)]
pub struct Thread {
    pub tid: u32,
    pub pid: u32,
    pub name: String,
    pub workload: Arc<Workload>,
}

/// Something that one thread spent a stretch of time on. Events of one thread nest by containment.
#[derive(Clone, Debug)]
pub struct Event {
    pub name: Label,
    pub thread: Thread,
    pub start: Moment,
    pub end: Moment,
    pub attributes: Vec<(Label, Attribute)>,
    pub stack: Option<Arc<Stack>>,
    pub trail: Option<Trail>,
    /// The histograms that counted its length, each with its labels. It can be their exemplar.
    pub counted_in: Vec<(&'static Metric, Vec<Label>)>,
    /// The kind of error in which it ended, such as `ENOENT`.
    pub failure: Option<Label>,
    /// It only groups the events inside it, and is left out if another encloses it.
    pub is_stand_in: bool,
}

/// What may yet become an event, and enclose those of its thread that end meanwhile.
#[derive(Clone, Copy, Debug)]
pub struct Underway {
    pub tid: u32,
    pub start: Moment,
}

impl Event {
    pub fn new(name: impl Into<Label>, thread: Thread, start: Moment, end: Moment) -> Self {
        Self {
            name: name.into(),
            thread,
            start,
            end,
            attributes: Vec::new(),
            stack: None,
            trail: None,
            counted_in: Vec::new(),
            failure: None,
            is_stand_in: false,
        }
    }

    /// Whether its stack and its trail have their names.
    pub fn is_named(&self) -> bool {
        self.stack.as_ref().is_none_or(|stack| stack.frames().is_some())
            && self.trail.as_ref().is_none_or(Trail::is_named)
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
