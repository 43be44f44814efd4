//! Turns a traced wait into events: one for what the thread was doing, and one for each state.

use std::{sync::Arc, time::Duration};

use stallscope_ebpf::offcpu::Wait;
use stallscope_model::{Class, Culprit, Level, Moment, Stack, ThreadState};

use super::{calls, metrics, model_state};
use crate::platform::{
    Event, WaitDetails, clock,
    metric::Label,
    workload::{LiveCulprit, LiveThread, name_culprit},
};

/// The names behind a wait's ids.
pub struct Participants {
    pub thread: LiveThread,
    pub waker: Option<LiveThread>,
    pub culprit: LiveCulprit,
    pub stack: Option<Arc<Stack>>,
}

fn activity(wait: &Wait) -> Label {
    match usize::try_from(wait.call) {
        Ok(number) => calls::name(number, wait.is_compat != 0)
            .map_or_else(|| format!("system call {number}").into(), Label::from),
        Err(_) if wait.interval.own == 0 => "preempted".into(),
        Err(_) => "page fault".into(),
    }
}

fn culprit(participants: &Participants) -> Culprit {
    let victim = participants.thread.workload.identity();
    name_culprit(&participants.culprit, Duration::ZERO, clock::now())
        .for_victim(&victim, Level::Container)
}

/// The enclosing event comes first.
pub fn events(wait: &Wait, participants: Participants) -> Vec<Event> {
    let blocked =
        wait.traced.saturating_sub(wait.interval.throttled).saturating_sub(wait.interval.queued);
    let start = wait.end.saturating_sub(wait.traced);
    let mut next = start;
    let parts = [
        (model_state(wait.state), blocked),
        (ThreadState::Throttled, wait.interval.throttled),
        (ThreadState::Runqueue, wait.interval.queued),
    ];
    let mut events: Vec<Event> = Vec::new();
    for (state, length) in parts.into_iter().filter(|&(_, length)| length > 0) {
        let start = next;
        next = start.saturating_add(length);
        let mut event = Event::new(
            state.name(),
            participants.thread.clone(),
            Moment::from_nanos(start),
            Moment::from_nanos(next),
        );
        event.wait = Some(WaitDetails {
            state,
            culprit: (state == ThreadState::Runqueue).then(|| culprit(&participants)),
            waker: participants.waker.clone().filter(|_| state.class() == Class::Waiting),
        });
        if state.class() == Class::Stalled {
            event.counted_in.push((&metrics::STALL, vec![state.name().into()]));
        }
        if state == ThreadState::Runqueue {
            event.counted_in.push((&metrics::RUNQUEUE_WAIT, Vec::new()));
        }
        events.push(event);
    }
    // A worker's registers don't tell what it does.
    let name = if wait.is_worker != 0 { "kernel thread".into() } else { activity(wait) };
    let mut whole = Event::new(
        name,
        participants.thread,
        Moment::from_nanos(start),
        Moment::from_nanos(wait.end),
    );
    // Those of its longest part, so that a search by state or culprit finds it.
    whole.wait = events
        .iter()
        .max_by_key(|part| part.end.since(part.start))
        .and_then(|part| part.wait.clone());
    whole.stack = participants.stack;
    whole.is_placeholder = true;
    events.insert(0, whole);
    events
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use stallscope_ebpf::offcpu::Interval;
    use stallscope_model::Thread;

    use super::*;
    use crate::platform::workload::Workload;

    fn outline(state: ThreadState, call: libc::c_long, own: u64, traced: u64) -> Vec<String> {
        let interval = Interval { own, throttled: 0, queued: 200 };
        let wait = Wait {
            end: 1000,
            interval,
            traced,
            state: state as u32,
            call: call as i32,
            ..Wait::zeroed()
        };
        let thread =
            Thread { tid: 1, pid: 1, name: "t".into(), workload: Workload::new("/a", None, None) };
        let events = events(
            &wait,
            Participants { thread, waker: None, culprit: Culprit::Kernel, stack: None },
        );
        let nanoseconds = |moment: Moment| moment.since(Moment::default()).as_nanos();
        events
            .iter()
            .map(|event| {
                format!("{} {}-{}", event.name, nanoseconds(event.start), nanoseconds(event.end))
            })
            .collect()
    }

    #[test]
    fn a_stall_is_named_for_what_the_thread_did_with_a_part_for_each_state() {
        assert_eq!(
            outline(ThreadState::Io, libc::SYS_fsync, 500, 700),
            ["fsync 300-1000", "io 300-800", "runqueue 800-1000"]
        );
        assert_eq!(outline(ThreadState::Memory, -1, 500, 700)[0], "page fault 300-1000");
        assert_eq!(
            outline(ThreadState::Runqueue, -1, 0, 200),
            ["preempted 800-1000", "runqueue 800-1000"]
        );
    }

    #[test]
    fn the_idle_part_of_a_wait_is_left_out() {
        assert_eq!(
            outline(ThreadState::Poll, libc::SYS_ppoll, 500, 200),
            ["ppoll 800-1000", "runqueue 800-1000"]
        );
    }
}
