//! A state has one colour everywhere: warm if it is a stall, blue if it is a wait, grey if idle.

use stallscope_model::ThreadState;

pub fn colour(state: ThreadState) -> &'static str {
    match state {
        ThreadState::Running => "#3f9e63",
        ThreadState::Runqueue => "#e5484d",
        ThreadState::Throttled => "#f08c1a",
        ThreadState::Memory => "#a862d9",
        ThreadState::Io => "#d9b310",
        ThreadState::Kernel => "#e667b0",
        ThreadState::Futex => "#4c8dd9",
        ThreadState::FileLock => "#6f78d6",
        ThreadState::Socket => "#35a9bd",
        ThreadState::Pipe => "#8ab8e0",
        ThreadState::Poll => "#9aa3ad",
        ThreadState::Sleep => "#b6bdc5",
        ThreadState::Child => "#848d98",
        ThreadState::Other => "#6f7782",
    }
}
