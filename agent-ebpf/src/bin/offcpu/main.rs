//! Divides every thread's time into states.
//!
//! In: `sched_switch`, which does all the accounting. Wakeups need no hook, since the scheduler
//! notes when it queued a thread. The other hooks are for rarer events.
//! Out: a sweep of every thread's account; reports of exits and cgroup moves; run-queue blame;
//! stall histograms; stacks; and what is behind waits for disks, memory and locks.
#![no_std]
#![no_main]

mod asynchronous;
mod blame;
mod context;
mod disks;
mod lifecycle;
mod locks;
mod maps;
mod queueing;
mod realtime;
mod reclaim;
mod sleeper;
mod stacks;
mod sweep;
mod switch;
mod ticks;
mod traces;
mod unseen;
mod user_stack;
mod wait;

use disks::{on_complete, on_dirty, on_request};
use lifecycle::{on_cgroup_move, on_exec, on_migrate, on_new_task, on_task_free};
use locks::{find_holders, find_lock_waits};
use reclaim::{begin_reclaim, end_reclaim};
use stacks::{
    on_resume as resume_fentry, on_resume as resume_kprobe, on_resume as resume_tp, on_waking,
};
use sweep::sweep;
use switch::on_switch;
use ticks::on_tick;

stallscope_ebpf::programs! {
    "tp_btf/sched_switch" => on_switch,
    "tp_btf/task_newtask" => on_new_task,
    "tp_btf/sched_process_free" => on_task_free,
    "tp_btf/sched_migrate_task" => on_migrate,
    "tp_btf/cgroup_attach_task" => on_cgroup_move,
    "tp_btf/sched_waking" => on_waking,
    "tp_btf/sched_process_exec" => on_exec,
    "perf_event" => on_tick,
    "iter/task" => sweep,
    "tp_btf/block_getrq" => on_request,
    "tp_btf/block_rq_complete" => on_complete,
    "tp_btf/writeback_mark_inode_dirty" => on_dirty,
    // These two are loaded for each way into reclaim.
    "tp_btf/mm_vmscan_direct_reclaim_begin" => begin_reclaim,
    "tp_btf/mm_vmscan_direct_reclaim_end" => end_reclaim,
    "iter/task" => find_lock_waits,
    "iter/task" => find_holders,
    // At most one of these is loaded.
    "tp_btf/sched_exit_tp" => resume_tp,
    "fentry/finish_task_switch" => resume_fentry,
    "kprobe/finish_task_switch" => resume_kprobe,
}
