//! The stacks of waits that haven't ended. A blocked thread holds still, so the helper reads its
//! user frames from the process itself, once for each wait.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use stallscope_ebpf::offcpu::Stuck;
use stallscope_model::{Frames, Stack, ThreadState};

use super::model_state;
use crate::platform::symbols::{Content, Learner, Process, Symbols, UserFrames};

/// Threads that are read for one sweep, by the daemon and by a command.
const MOST: [usize; 2] = [64, 768];
/// A reading fails if the helper is behind, or if the thread stirs.
const MAX_TRIES: u8 = 3;

/// A thread, and how often it had left a CPU.
type Wait = (u32, u32);

struct Reading {
    stack: Arc<Stack>,
    tries: u8,
}

impl Reading {
    fn is_worth_repeating(&self) -> bool {
        let has_failed = |stack: &Frames| stack.frames.iter().all(|frame| frame.is_kernel);
        self.tries < MAX_TRIES && self.stack.frames().is_some_and(has_failed)
    }
}

pub struct OpenStacks {
    has_user_frames: bool,
    most: usize,
    left: usize,
    earlier: FxHashMap<Wait, Reading>,
    present: FxHashMap<Wait, Reading>,
}

impl OpenStacks {
    pub fn new(has_user_frames: bool, is_short_look: bool) -> Self {
        let (earlier, present) = Default::default();
        Self { has_user_frames, most: MOST[usize::from(is_short_look)], left: 0, earlier, present }
    }

    pub fn begin_sweep(&mut self) {
        self.earlier = std::mem::take(&mut self.present);
        self.left = self.most;
    }

    pub fn stack(
        &mut self,
        stuck: &Stuck,
        symbols: &Symbols,
        learner: &Arc<dyn Learner>,
    ) -> Arc<Stack> {
        let kernel = stuck.frames.get(..stuck.depth as usize).unwrap_or_default();
        let Stuck { thread_info: thread, registers, .. } = stuck;
        let wait = (thread.tid, stuck.switches);
        // A reader of its memory could queue on the very lock that these wait for.
        let is_safe =
            !matches!(model_state(stuck.state), ThreadState::Kernel | ThreadState::Memory);
        let mut read = || {
            (self.has_user_frames && is_safe && registers.stack != 0).then_some(())?;
            self.left = self.left.checked_sub(1)?;
            let process =
                Process { pid: thread.pid, start: stuck.process_start, execs: stuck.execs };
            let innermost = [registers.instruction];
            let user = UserFrames::by_pointers(process, &innermost);
            Some(symbols.unwind(kernel, user, (registers, Content::Thread(thread.tid)), learner))
        };
        let reading = match self.earlier.remove(&wait) {
            Some(last) if !last.is_worth_repeating() => Some(last),
            last => {
                let tries = last.as_ref().map_or(0, |last| last.tries) + 1;
                read().map(|stack| Reading { stack, tries }).or(last)
            }
        };
        match reading {
            Some(reading) => Arc::clone(&self.present.entry(wait).or_insert(reading).stack),
            None => symbols.stack(None, kernel, &[]),
        }
    }
}
