//! Calls as JSON lines.

use std::io;

use serde::{Serialize, Serializer};
use serde_json::json;
use stallscope_collectors::syscalls::{
    Lost, Seen,
    catalog::errno_label,
    decode::{Argument, Decoded, Flaw, Form},
};
use stallscope_model::{Clocks, Moment};

use super::{Printer, lines::fate};

pub struct Json {
    pub has_cgroups: bool,
}

#[derive(Serialize)]
struct Line<'a> {
    r#type: &'static str,
    time: Option<Time>,
    tid: u32,
    pid: u32,
    thread: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    cgroup: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    container: Option<String>,
    syscall: &'a str,
    compat: bool,
    #[serde(serialize_with = "values")]
    args: &'a Decoded,
    #[serde(serialize_with = "flaws", skip_serializing_if = "is_whole")]
    incomplete: &'a Decoded,
    result: Option<i64>,
    result_text: &'a str,
    errno: Option<std::borrow::Cow<'static, str>>,
    duration_seconds: Option<f64>,
}

struct Time(Clocks, Moment);

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_rfc3339_nanos(self.0.wall_time(self.1)))
    }
}

#[derive(Serialize)]
#[serde(untagged)]
enum Value<'a> {
    Integer(i128),
    Text(&'a str),
}

fn value<'a>(argument: &Argument<'a>) -> Value<'a> {
    let text = argument.text;
    match argument.form {
        Form::Integer => text.parse().map_or(Value::Text(text), Value::Integer),
        // The escapes stay, since the bytes needn't be UTF-8.
        Form::String => Value::Text(text.get(1..text.rfind('"').unwrap_or(0)).unwrap_or(text)),
        Form::Other => Value::Text(text),
    }
}

fn values<S: Serializer>(decoded: &Decoded, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(decoded.arguments().map(|argument| (argument.name, value(&argument))))
}

fn flaws<S: Serializer>(decoded: &Decoded, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(decoded.arguments().filter_map(|argument| match argument.flaw? {
        Flaw::Cut => Some((argument.name, "cut")),
        Flaw::Unreadable => Some((argument.name, "unreadable")),
    }))
}

fn is_whole(decoded: &Decoded) -> bool {
    decoded.arguments().all(|argument| argument.flaw.is_none())
}

pub fn write_line(value: &impl Serialize, out: &mut Vec<u8>) -> io::Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    out.push(b'\n');
    Ok(())
}

impl Printer for Json {
    fn add(&mut self, seen: &Seen, clocks: Clocks, out: &mut Vec<u8>) -> io::Result<()> {
        match *seen {
            Seen::Call(call, decoded, workload) => {
                let line = Line {
                    r#type: "call",
                    time: call.start.or(call.end.map(|(end, _)| end)).map(|at| Time(clocks, at)),
                    tid: call.thread_info.tid,
                    pid: call.thread_info.pid,
                    thread: call.thread_info.name().escape_ascii().to_string(),
                    cgroup: self.has_cgroups.then_some(&workload.path),
                    container: self
                        .has_cgroups
                        .then(|| workload.identity())
                        .and_then(|name| name.label("container").map(Into::into)),
                    syscall: decoded.name(),
                    compat: call.is_compat,
                    args: decoded,
                    incomplete: decoded,
                    result: call.end.map(|(_, result)| result),
                    result_text: decoded.result(),
                    errno: decoded.errno().map(errno_label),
                    duration_seconds: call.duration().map(|time| time.as_secs_f64()),
                };
                write_line(&line, out)
            }
            Seen::Waiting(..) => Ok(()),
            Seen::Ending(ref ending) => {
                let time = Time(clocks, ending.time);
                let tid = ending.tid;
                let pid = ending.pid;
                let status = ending.status;
                let text = fate(ending);
                write_line(
                    &json!({ "type": "exit", "time": time, "tid": tid, "pid": pid, "wait_status": status, "text": text }),
                    out,
                )
            }
        }
    }

    fn finish(&mut self, lost: &Lost, out: &mut Vec<u8>) -> io::Result<()> {
        write_line(&json!({ "type": "end", "lost": lost }), out)
    }
}
