//! Divides every thread's time into states.
//!
//! In: `sched_switch`, which does all the accounting. Wakeups need no hook, since the scheduler
//! notes when it queued a thread. The other hooks are for rarer events.
//! Out: a sweep of every thread's account; reports of exits and cgroup moves; run-queue blame;
//! stall histograms; and stacks.
#![no_std]
#![no_main]

mod asynchronous;
mod blame;
mod context;
mod lifecycle;
mod maps;
mod queueing;
mod realtime;
mod sleeper;
mod stacks;
mod sweep;
mod switch;
mod traces;
mod unseen;
mod wait;

use lifecycle::{on_cgroup_move, on_migrate, on_new_task, on_task_free};
use stacks::{
    on_resume as resume_fentry, on_resume as resume_kprobe, on_resume as resume_tp, on_waking,
};
use sweep::sweep;
use switch::on_switch;

stallscope_ebpf::programs! {
    "tp_btf/sched_switch" => on_switch,
    "tp_btf/task_newtask" => on_new_task,
    "tp_btf/sched_process_free" => on_task_free,
    "tp_btf/sched_migrate_task" => on_migrate,
    "tp_btf/cgroup_attach_task" => on_cgroup_move,
    "tp_btf/sched_waking" => on_waking,
    "iter/task" => sweep,
    // At most one of these is loaded.
    "tp_btf/sched_exit_tp" => resume_tp,
    "fentry/finish_task_switch" => resume_fentry,
    "kprobe/finish_task_switch" => resume_kprobe,
}
