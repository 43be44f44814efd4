//! Has new processes' mappings read while they live, since one can exit right after its first wait.

use std::{collections::BTreeMap, time::Duration};

use nix::{errno::Errno, sys::signal::kill, unistd::Pid};
use stallscope_ebpf::offcpu::Started;
use stallscope_model::Moment;

use crate::platform::symbols::Process;

/// By then a program has loaded its libraries, and most of a shell script's have ended.
const SETTLED: Duration = Duration::from_millis(100);
/// A command also looks this early.
const EARLY: Duration = Duration::from_millis(10);
/// Readings a second, for the daemon and for a command. Each takes the helper about 0.3 ms.
const RATES: [u32; 2] = [4, 100];
const BURST: Duration = Duration::from_secs(2);
const MAX_WAITING: usize = 512;

pub struct Newcomers {
    is_short_look: bool,
    /// By process id and turn.
    waiting: BTreeMap<(u32, Duration), (Moment, Process)>,
    spent_until: Moment,
}

impl Newcomers {
    pub fn new(is_short_look: bool) -> Self {
        Self { is_short_look, waiting: BTreeMap::new(), spent_until: Moment::default() }
    }

    /// It takes the place of the program that the process ran before.
    pub fn add(&mut self, started: &Started) {
        let Started { pid, process_start, execs, time, .. } = *started;
        let process = Process { pid, start: process_start, execs: execs as u32 };
        for delay in [SETTLED].into_iter().chain(self.is_short_look.then_some(EARLY)) {
            if self.waiting.len() < MAX_WAITING || self.waiting.contains_key(&(pid, delay)) {
                self.waiting.insert((pid, delay), (Moment::from_nanos(time) + delay, process));
            }
        }
    }

    pub fn take_due(&mut self, now: Moment) -> Vec<Process> {
        let gap = Duration::from_secs(1) / RATES[usize::from(self.is_short_look)];
        let mut due = Vec::new();
        for (_, (_, process)) in self.waiting.extract_if(.., |_, (at, _)| *at <= now) {
            let has_ended =
                || kill(Pid::from_raw(process.pid.cast_signed()), None) == Err(Errno::ESRCH);
            if due.last() != Some(&process) && self.spent_until < now + BURST && !has_ended() {
                self.spent_until = self.spent_until.max(now) + gap;
                due.push(process);
            }
        }
        due
    }

    /// The daemon doesn't wake for them.
    pub fn next_due(&self) -> Option<Moment> {
        self.waiting.values().filter(|_| self.is_short_look).map(|(at, _)| *at).min()
    }
}
