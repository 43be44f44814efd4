//! Asks for stacks to be unwound.

use std::sync::Arc;

use stallscope_ebpf::unwinding::{Program, Recipe, Registers};
use stallscope_model::Stack;

use super::{
    Process, Symbols, UserFrames,
    learner::{Learner, Unwinding},
    pending::{Pending, Ticket},
    queues::{KernelJob, WorkloadJob},
    wire::{self, Source},
};

/// Copies of stacks that wait for the helper, at up to 28 KiB each.
const MAX_COPIES: usize = 256;

/// Where the helper gets a stack's content.
pub enum Content<'a> {
    /// Whole pages, from the one that holds the stack pointer.
    Copy(&'a [u8]),
    /// This thread, as long as it stays blocked.
    Thread(u32),
}

impl Process {
    pub fn key(self) -> u64 {
        Program::key(self.pid, self.start, self.execs)
    }
}

impl Symbols {
    /// Like [`stack_with`](Self::stack_with), whose `user` frames are the fallback.
    pub fn unwind(
        &self,
        kernel: &[u64],
        user: UserFrames,
        (registers, content): (&Registers, Content),
        learner: &Arc<dyn Learner>,
    ) -> Arc<Stack> {
        let (source, copy) = match content {
            Content::Copy(bytes) => (Source::Copy(bytes.len()), bytes),
            Content::Thread(tid) => (Source::Thread(tid), &[][..]),
        };
        let is_full = !copy.is_empty() && Arc::strong_count(&self.copies) > MAX_COPIES;
        if is_full || !self.reads_workloads {
            return self.stack_with(kernel, user);
        }
        let stack = Arc::<Stack>::default();
        let ticket = Ticket::new(&self.shared);
        let pending = Pending::new(ticket, None, Arc::clone(&stack), !kernel.is_empty(), true);
        if !kernel.is_empty() {
            match self.stack(None, kernel, &[]).frames() {
                Some(frames) => pending.answer_kernel_with(frames),
                None => {
                    self.submit(&self.kernel, KernelJob::Stack(Arc::clone(&pending), kernel.into()))
                }
            }
        }
        let unwinding = Unwinding {
            _counted: (!copy.is_empty()).then(|| Arc::clone(&self.copies)),
            copy: copy.into(),
            key: Recipe::key(user.process.key(), registers),
            learner: Arc::clone(learner),
        };
        let job = WorkloadJob::Stack {
            pending,
            process: user.process,
            stack: user.for_wire(Some((bytemuck::cast(*registers), source))),
            asked: wire::now(),
            unwinding: Some(unwinding),
        };
        self.submit(&self.workloads, job);
        stack
    }

    /// Like [`notice`](Self::notice), and tells the `learner` what kind of program it is.
    pub fn introduce(&self, process: Process, learner: &Arc<dyn Learner>) {
        if self.reads_workloads {
            let job = WorkloadJob::Introduce {
                process,
                asked: wire::now(),
                learner: Arc::clone(learner),
            };
            self.submit(&self.workloads, job);
        }
    }
}
