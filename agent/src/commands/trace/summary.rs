//! Counts and times by call, like `strace -c`.

use std::io;

use rustc_hash::FxHashMap;
use serde::Serialize;
use serde_json::json;
use stallscope_analysis::text;
use stallscope_collectors::syscalls::{Lost, Seen};
use stallscope_model::Clocks;

use super::{Printer, json::write_line};

/// A program can make up any number of unknown calls.
const MAX_ROWS: usize = 2048;

#[derive(Clone, Default, Serialize)]
struct Row {
    syscall: String,
    calls: u64,
    errors: u64,
    /// Of the calls that were seen to begin and to return.
    seconds: f64,
    max_seconds: f64,
    #[serde(skip)]
    timed: u64,
}

impl Row {
    fn add(&mut self, has_failed: bool, seconds: Option<f64>) {
        self.calls += 1;
        self.errors += u64::from(has_failed);
        self.timed += u64::from(seconds.is_some());
        self.seconds += seconds.unwrap_or(0.0);
        self.max_seconds = self.max_seconds.max(seconds.unwrap_or(0.0));
    }

    fn cells(&self, total: &Self) -> Vec<String> {
        let timed = |text: String| if self.timed > 0 { text } else { "-".into() };
        vec![
            timed(format!("{:.2}", 100.0 * self.seconds / total.seconds.max(f64::MIN_POSITIVE))),
            timed(format!("{:.6}", self.seconds)),
            timed(format!("{:.0}", 1e6 * self.seconds / self.timed as f64)),
            timed(format!("{:.0}", 1e6 * self.max_seconds)),
            self.calls.to_string(),
            if self.errors > 0 { self.errors.to_string() } else { String::new() },
            self.syscall.clone(),
        ]
    }
}

pub struct Summary {
    rows: FxHashMap<String, Row>,
    total: Row,
    is_json: bool,
}

impl Summary {
    pub fn new(is_json: bool) -> Self {
        let total = Row { syscall: "total".into(), ..Row::default() };
        Self { rows: FxHashMap::default(), total, is_json }
    }
}

impl Printer for Summary {
    fn add(&mut self, seen: &Seen, _: Clocks, _: &mut Vec<u8>) -> io::Result<()> {
        let Seen::Call(call, decoded, _) = *seen else { return Ok(()) };
        let fits = call.name().is_some() || self.rows.len() < MAX_ROWS;
        let name = if fits { decoded.name() } else { "unknown" };
        if !self.rows.contains_key(name) {
            self.rows.insert(name.into(), Row { syscall: name.into(), ..Row::default() });
        }
        for row in self.rows.get_mut(name).into_iter().chain([&mut self.total]) {
            row.add(decoded.errno().is_some(), call.duration().map(|time| time.as_secs_f64()));
        }
        Ok(())
    }

    fn finish(&mut self, lost: &Lost, out: &mut Vec<u8>) -> io::Result<()> {
        let mut rows: Vec<_> = self.rows.values().collect();
        rows.sort_by(|a, b| b.seconds.total_cmp(&a.seconds).then(a.syscall.cmp(&b.syscall)));
        if self.is_json {
            return write_line(&json!({ "type": "summary", "syscalls": rows, "lost": lost }), out);
        }
        let header = ["% time", "seconds", "µs/call", "max µs", "calls", "errors", "syscall"];
        let mut table = vec![header.map(String::from).into()];
        table.extend(rows.into_iter().chain([&self.total]).map(|row| row.cells(&self.total)));
        out.extend(text::table(0, "rrrrrrl", &table).as_bytes());
        Ok(())
    }
}
