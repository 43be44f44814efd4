use std::sync::Arc;

use super::{Label, Moment};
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
    pub attributes: Vec<(&'static str, Attribute)>,
}

#[derive(Clone, Debug)]
pub enum Attribute {
    Text(Label),
    Integer(i64),
}
