//! What a workload's callers tell about its slow answers.

use crate::{Awaited, Period, SERVING, Split};

impl Period {
    /// Fills in [`background`](crate::Traffic::background). A caller waits in the background if it goes on answering its
    /// own callers, or if the workload is its sidecar. This is noted with the callee, since a period
    /// that is narrowed to it no longer has the callers.
    pub fn note_background_callers(&mut self) {
        let length = self.coverage.sockets.measured.as_secs_f64();
        let mut found = Vec::new();
        for (caller, traffic) in &self.traffic {
            for call in traffic.calls.iter().filter(|call| call.awaited == Awaited::Reply) {
                let Some(callee) = call.peer.workload() else { continue };
                let is_sidecar =
                    callee == caller || callee.pod().is_some() && callee.pod() == caller.pod();
                if is_sidecar || traffic.answers.count >= SERVING * length {
                    let ended = (call.timings.slow_seconds - call.held.ended).max(0.0);
                    let open = (call.timings.open_seconds - call.held.open).max(0.0);
                    found.push((callee.clone(), Split { ended, open }));
                }
            }
        }
        for (callee, seconds) in found {
            self.traffic.entry(callee).and_modify(|traffic| traffic.background += seconds);
        }
    }
}
