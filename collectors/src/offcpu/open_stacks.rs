//! The stacks of waits that haven't ended. A blocked thread holds still, so the helper reads its
//! user frames from the process itself, once for each wait.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use stallscope_ebpf::offcpu::Stuck;
use stallscope_model::{Stack, ThreadState};

use super::model_state;
use crate::platform::symbols::{Content, Learner, Process, Symbols, UserFrames};

/// Threads that are read for one sweep, by the daemon and by a command.
const MOST: [usize; 2] = [64, 768];

/// A thread, and how often it had left a CPU.
type Wait = (u32, u32);

pub struct OpenStacks {
    has_user_frames: bool,
    most: usize,
    left: usize,
    earlier: FxHashMap<Wait, Arc<Stack>>,
    present: FxHashMap<Wait, Arc<Stack>>,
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
        let read = || {
            (self.has_user_frames && is_safe && registers.stack != 0).then_some(())?;
            self.left = self.left.checked_sub(1)?;
            let process =
                Process { pid: thread.pid, start: stuck.process_start, execs: stuck.execs };
            let innermost = [registers.instruction];
            let user = UserFrames::by_pointers(process, &innermost);
            Some(symbols.unwind(kernel, user, (registers, Content::Thread(thread.tid)), learner))
        };
        match self.earlier.remove(&wait).or_else(read) {
            Some(stack) => Arc::clone(self.present.entry(wait).or_insert(stack)),
            None => symbols.stack(None, kernel, &[]),
        }
    }
}
