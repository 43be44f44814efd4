//! Calls as lines like strace's.

use std::io::{self, Write};

use nix::sys::signal::Signal;
use stallscope_collectors::syscalls::{Call, Ending, Seen, decode::Decoded};
use stallscope_model::{Clocks, Moment};

use super::Printer;

pub struct Lines {
    pub has_times: bool,
}

impl Lines {
    fn time(&self, time: Option<Moment>, clocks: Clocks, out: &mut Vec<u8>) -> io::Result<()> {
        match time.filter(|_| self.has_times) {
            Some(time) => {
                write!(out, "{} ", humantime::format_rfc3339_micros(clocks.wall_time(time)))
            }
            None => Ok(()),
        }
    }

    fn call(
        &self,
        call: &Call,
        decoded: &Decoded,
        clocks: Clocks,
        out: &mut Vec<u8>,
    ) -> io::Result<()> {
        self.time(call.start.or(call.end.map(|(end, _)| end)), clocks, out)?;
        write!(out, "{}", call.thread_info.tid)?;
        if let name @ [_, ..] = call.thread_info.name() {
            write!(out, "<{}>", name.escape_ascii())?;
        }
        out.extend(if call.is_compat { &b" [32-bit] "[..] } else { b" " });
        out.extend(decoded.name().as_bytes());
        out.push(b'(');
        for (index, argument) in decoded.arguments().enumerate() {
            out.extend(if index > 0 { &b", "[..] } else { b"" });
            out.extend(argument.text.as_bytes());
        }
        out.push(b')');
        Ok(())
    }
}

/// How a thread ended, from its wait status.
pub fn fate(ending: &Ending) -> String {
    let Some(status) = ending.status else { return "replaced by an exec in another thread".into() };
    let signal = status & 0x7f;
    let core = if status & 0x80 != 0 { " (core dumped)" } else { "" };
    match Signal::try_from(signal) {
        _ if signal == 0 => format!("exited with {}", status >> 8 & 0xff),
        Ok(signal) => format!("killed by {signal}{core}"),
        Err(_) => format!("killed by signal {signal}{core}"),
    }
}

impl Printer for Lines {
    fn add(&mut self, seen: &Seen, clocks: Clocks, out: &mut Vec<u8>) -> io::Result<()> {
        match *seen {
            Seen::Call(call, decoded, _) => {
                self.call(call, decoded, clocks, out)?;
                out.extend(b" = ");
                out.extend(decoded.result().as_bytes());
                match call.duration() {
                    Some(time) => {
                        writeln!(out, " <{}.{:06}>", time.as_secs(), time.subsec_micros())
                    }
                    None => writeln!(out),
                }
            }
            Seen::Waiting(call, decoded) => {
                self.call(call, decoded, clocks, out)?;
                writeln!(out, " <still waiting ...>")
            }
            Seen::Ending(ref ending) => {
                self.time(Some(ending.time), clocks, out)?;
                writeln!(out, "{} +++ {} +++", ending.tid, fate(ending))
            }
        }
    }
}
