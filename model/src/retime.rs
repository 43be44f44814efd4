//! Moves a period to another clock. Each boot has a monotonic clock of its own, so periods of two
//! boots add up only in wall time.

use crate::{Clocks, Coverage, Moment, Period, Span};

impl Period {
    /// Counts its moments from 1970, as these clocks relate the two.
    pub fn move_to_wall_time(&mut self, clocks: Clocks) {
        self.retime(&|moment| Moment::of_wall_time(clocks.wall_time(moment)));
        self.clocks = Some(Clocks::WALL);
    }

    fn retime(&mut self, change: &dyn Fn(Moment) -> Moment) {
        let move_span =
            |span: &mut Span| *span = Span { start: change(span.start), end: change(span.end) };
        let all = &mut self.coverage;
        let coverages = [
            &mut all.threads,
            &mut all.pressure,
            &mut all.sockets,
            &mut all.causes,
            &mut all.user_stacks,
            &mut all.on_cpu,
            &mut all.branches,
        ];
        coverages.into_iter().flat_map(|Coverage { span, .. }| span).for_each(move_span);
        self.span.iter_mut().for_each(move_span);
        let intervals = self.workloads.values_mut().flat_map(|usage| &mut usage.worst_intervals);
        intervals.for_each(|interval| move_span(&mut interval.span));
        self.diagnosed.iter_mut().for_each(|one| move_span(&mut one.span));
        self.events.iter_mut().for_each(|event| move_span(&mut event.span));
        for wait in self.open_waits.iter_mut().chain(&mut self.freed) {
            wait.seen = change(wait.seen);
        }
        let kinds = [&mut self.episodes, &mut self.call_episodes, &mut self.inner_episodes];
        for episode in kinds.into_iter().flat_map(|all| all.values_mut()).flatten() {
            episode.began = change(episode.began);
            episode.figures.retime(change);
        }
    }
}
