//! The traces that wait for a backend. The longest stalls are sent first, and lost last.

use std::{collections::BTreeMap, time::Duration};

use crate::traces::Trace;

const BATCH_SPANS: usize = 512;

pub struct Queue {
    traces: BTreeMap<(Duration, [u8; 16]), Trace>,
    spans: usize,
    max_spans: usize,
    /// The spans of the batch that was taken last.
    in_flight: usize,
}

impl Queue {
    pub fn new(max_spans: usize) -> Self {
        Self { traces: BTreeMap::new(), spans: 0, max_spans, in_flight: 0 }
    }

    /// Returns how many spans were lost to make room.
    pub fn extend(&mut self, traces: Vec<Trace>) -> usize {
        for trace in traces {
            let root = &trace.spans[0].event;
            self.spans += trace.spans.len();
            self.traces.insert((root.end.since(root.start), trace.id), trace);
        }
        let before = self.spans;
        while self.spans > self.max_spans
            && let Some((_, shortest)) = self.traces.pop_first()
        {
            self.spans -= shortest.spans.len();
        }
        before - self.spans
    }

    /// Whole traces. The batch before is taken to be done with.
    pub fn next_batch(&mut self) -> Vec<Trace> {
        let mut batch = Vec::new();
        self.in_flight = 0;
        while self.in_flight < BATCH_SPANS
            && let Some((_, longest)) = self.traces.pop_last()
        {
            self.in_flight += longest.spans.len();
            batch.push(longest);
        }
        self.spans -= self.in_flight;
        batch
    }

    pub fn unsent(&self) -> usize {
        self.spans + self.in_flight
    }
}
