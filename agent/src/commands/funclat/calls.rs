//! The slowest calls, and the slowest that failed, each with its branches and its stack.

use std::cmp::Reverse;

use serde_json::{Value, json};
use stallscope_analysis::text::printable;
use stallscope_collectors::platform::{Event, LastBranches};

use super::report::time;

/// Of each kind.
const KEPT: usize = 5;

#[derive(Default)]
pub struct Calls([Vec<Event>; 2]);

fn seconds(call: &Event) -> f64 {
    call.end.since(call.start).as_secs_f64()
}

fn stack(call: &Event) -> Vec<&str> {
    let frames = call.stack.iter().filter_map(|stack| stack.frames());
    frames.flat_map(|stack| &stack.frames).map(|frame| &*frame.function).collect()
}

impl Calls {
    pub fn add(&mut self, events: Vec<Event>) {
        for event in events {
            let kind = &mut self.0[usize::from(event.failure.is_some())];
            kind.push(event);
            kind.sort_by_key(|call| Reverse(call.end.since(call.start)));
            kind.truncate(KEPT);
        }
    }

    pub fn json(&self) -> Value {
        let call = |call: &Event| {
            json!({
                "function": call.name,
                "seconds": seconds(call),
                "errno": call.failure,
                "tid": call.thread.tid,
                "thread": call.thread.name,
                "branches": call.last_branches.as_ref().and_then(LastBranches::lines),
                "stack": stack(call),
            })
        };
        self.0.iter().flatten().map(call).collect()
    }

    pub fn render(&self) -> String {
        let mut page = String::new();
        for call in self.0.iter().flatten() {
            let failure = call.failure.as_ref().map(|errno| format!(" and failed with {errno}"));
            let name = &call.name;
            let thread = printable(&call.thread.name);
            let took = time(seconds(call));
            let failure = failure.unwrap_or_default();
            page += &format!("\n{name} took {took}{failure}, in {thread} ({})\n", call.thread.tid);
            page += &match call.last_branches.as_ref().and_then(LastBranches::lines) {
                Some(lines) => format!("  branches, last first:\n    {}\n", lines.join("\n    ")),
                None => "  branches: none\n".into(),
            };
            page += &format!("  stack:\n    {}\n", stack(call).join("\n    "));
        }
        page
    }
}
