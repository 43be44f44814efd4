//! Signals, their structs, and wait statuses.

use super::{
    items::{extend, signed, unsigned},
    printer::Printer,
    text::Text,
};
use crate::syscalls::catalog::names::{
    ACTION, CHILD_EVENT, HANDLER, SENDER, SIGNAL_STACK, SIGNALS,
};

const SIGCHLD: u64 = 17;
const SIGRTMIN: u64 = 32;
const SIGRTMAX: u64 = 64;
const SA_RESTORER: u64 = 0x400_0000;
const CLD_EXITED: u64 = 1;
/// The senders that say who they are: `kill`, `sigqueue` and `tgkill`.
const PROCESS_SENDERS: [i64; 3] = [0, -1, -6];

impl Printer<'_> {
    pub fn signal(&mut self, number: u64) -> &mut Text {
        if (1..=SIGRTMAX).contains(&number) {
            self.out.put("SIG");
            self.short_signal(number)
        } else {
            self.out.signed(extend(number, 32))
        }
    }

    fn short_signal(&mut self, number: u64) -> &mut Text {
        match self.choice(&SIGNALS, number) {
            Some(name) => self.out.put(name.trim_start_matches("SIG")),
            None => self.out.put("RT_").unsigned(number - SIGRTMIN),
        }
    }

    /// A set that is two-thirds full prints as `~` and what it lacks.
    pub fn signal_set(&mut self, set: u64) {
        let is_full = set.count_ones() >= u64::BITS * 2 / 3;
        let shown = if is_full { !set } else { set };
        let start = self.out.put(if is_full { "~[" } else { "[" }).len();
        for number in (1..=SIGRTMAX).filter(|number| shown >> (number - 1) & 1 != 0) {
            self.out.separate(start, " ");
            self.short_signal(number);
        }
        self.out.put("]");
    }

    pub fn signal_action(&mut self, bytes: &[u8]) {
        let word = self.abi_sizes.word;
        let [handler, flags, restorer] = [0, 1, 2].map(|index| unsigned(bytes, index * word, word));
        self.out.put("{sa_handler=");
        self.named(&HANDLER, handler).put(", sa_mask=");
        self.signal_set(unsigned(bytes, 3 * word, 8));
        self.out.put(", sa_flags=");
        self.named(&ACTION, flags);
        if flags & SA_RESTORER != 0 {
            self.out.put(", sa_restorer=").pointer(restorer);
        }
        self.out.put("}");
    }

    pub fn signal_stack(&mut self, bytes: &[u8]) {
        let word = self.abi_sizes.word;
        self.out.put("{ss_sp=").pointer(unsigned(bytes, 0, word)).put(", ss_flags=");
        self.named(&SIGNAL_STACK, unsigned(bytes, word, 4));
        self.out.put(", ss_size=").unsigned(unsigned(bytes, 2 * word, word)).put("}");
    }

    pub fn signal_info(&mut self, bytes: &[u8]) {
        let number = unsigned(bytes, 0, 4);
        let code = unsigned(bytes, 8, 4);
        if number == 0 {
            self.out.put("{}");
            return;
        }
        let child_event = self.choice(&CHILD_EVENT, code).filter(|_| number == SIGCHLD);
        self.out.put("{si_signo=");
        self.signal(number).put(", si_code=");
        match child_event {
            Some(event) => self.out.put(event),
            None => self.named(&SENDER, code),
        };
        let details = 12_usize.next_multiple_of(self.abi_sizes.word);
        if child_event.is_some() || PROCESS_SENDERS.contains(&extend(code, 32)) {
            self.out.put(", si_pid=").signed(signed(bytes, details, 4));
            self.out.put(", si_uid=").unsigned(unsigned(bytes, details + 4, 4));
        }
        if child_event.is_some() {
            let status = unsigned(bytes, details + 8, 4);
            self.out.put(", si_status=");
            if code == CLD_EXITED {
                self.out.unsigned(status)
            } else {
                self.signal(status)
            };
        }
        self.out.put(", ...}");
    }

    pub fn wait_status(&mut self, status: u64) {
        let low = status & 0xff;
        let high = status >> 8 & 0xff;
        match low {
            0 => self.out.put("[{WIFEXITED(s) && WEXITSTATUS(s) == ").unsigned(high),
            0xff => self.out.put("[{WIFCONTINUED(s)"),
            0x7f => {
                self.out.put("[{WIFSTOPPED(s) && WSTOPSIG(s) == ");
                self.signal(high & 0x7f).put(if high & 0x80 == 0 { "" } else { "|0x80" })
            }
            _ => {
                self.out.put("[{WIFSIGNALED(s) && WTERMSIG(s) == ");
                self.signal(low & 0x7f).put(if low & 0x80 == 0 { "" } else { " && WCOREDUMP(s)" })
            }
        };
        self.out.put("}");
        // A tracer finds its event here.
        if status >> 16 != 0 {
            self.out.put("|").hex(status & !0xffff);
        }
        self.out.put("]");
    }
}
