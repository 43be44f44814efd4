//! The pprof format: a gzipped protobuf. The tags are those of its `profile.proto`.

use std::{io, io::Write, time::SystemTime};

use flate2::{Compression, write::GzEncoder};
use prost::Message;
use rustc_hash::FxHashMap;
use stallscope_model::{Coverage, Identity, Period, Waits};

use super::flame::INCOMPLETE;

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = "4")]
    location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    function: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    string_table: Vec<String>,
    #[prost(int64, tag = "9")]
    time_nanos: i64,
    #[prost(int64, tag = "10")]
    duration_nanos: i64,
}

#[derive(Message)]
struct ValueType {
    #[prost(int64, tag = "1")]
    kind: i64,
    #[prost(int64, tag = "2")]
    unit: i64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    value: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    label: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(int64, tag = "1")]
    key: i64,
    #[prost(int64, tag = "2")]
    text: i64,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, repeated, tag = "4")]
    line: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function_id: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "2")]
    name: i64,
    #[prost(int64, tag = "4")]
    filename: i64,
}

#[derive(Default)]
pub struct Builder<'a> {
    profile: Profile,
    strings: FxHashMap<&'a str, i64>,
    locations: FxHashMap<(&'a str, bool), u64>,
}

impl<'a> Builder<'a> {
    /// For what a period has of this `coverage`. Viewers show the last kind and unit first.
    pub fn new(kinds: &[(&'a str, &'a str)], period: &Period, coverage: Coverage) -> Self {
        let mut builder = Self::default();
        // The format wants this first.
        builder.string("");
        builder.profile.sample_type = (kinds.iter())
            .map(|(kind, unit)| ValueType {
                kind: builder.string(kind),
                unit: builder.string(unit),
            })
            .collect();
        let start = coverage.span.and_then(|span| period.wall_time(span.start));
        let start = start.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
        builder.profile.time_nanos = start.unwrap_or_default().as_nanos() as i64;
        builder.profile.duration_nanos = coverage.measured.as_nanos() as i64;
        builder
    }

    fn string(&mut self, text: &'a str) -> i64 {
        let table = &mut self.profile.string_table;
        *self.strings.entry(text).or_insert_with(|| {
            table.push(text.into());
            table.len() as i64 - 1
        })
    }

    /// One location a function, with no address.
    fn location(&mut self, function: &'a str, is_kernel: bool) -> u64 {
        let name = self.string(function);
        let filename = self.string(if is_kernel { "[kernel]" } else { "" });
        *self.locations.entry((function, is_kernel)).or_insert_with(|| {
            let id = self.profile.location.len() as u64 + 1;
            self.profile.function.push(Function { id, name, filename });
            self.profile.location.push(Location { id, line: vec![Line { function_id: id }] });
            id
        })
    }

    /// `frames` are functions, innermost first, and whether each is the kernel's.
    pub fn add(
        &mut self,
        frames: impl IntoIterator<Item = (&'a str, bool)>,
        labels: impl IntoIterator<Item = (&'a str, &'a str)>,
        values: &[i64],
    ) {
        let location_id = frames
            .into_iter()
            .map(|(function, is_kernel)| self.location(function, is_kernel))
            .collect();
        let label = labels
            .into_iter()
            .map(|(key, text)| Label { key: self.string(key), text: self.string(text) })
            .collect();
        self.profile.sample.push(Sample { location_id, value: values.into(), label });
    }

    pub fn finish(self) -> io::Result<Vec<u8>> {
        let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
        gzip.write_all(&self.profile.encode_to_vec())?;
        gzip.finish()
    }
}

/// The same as in metrics.
pub fn labels(workload: &Identity) -> impl Iterator<Item = (&str, &str)> {
    workload.labels().iter().map(|(name, value)| (*name, &**value))
}

pub fn encode(profile: &[Waits], period: &Period) -> io::Result<Vec<u8>> {
    let mut builder = Builder::new(&[("off_cpu", "nanoseconds")], period, period.coverage.threads);
    for waits in profile {
        let frames = waits.frames().frames.iter().map(|frame| (&*frame.function, frame.is_kernel));
        let frames = frames.chain(waits.frames().is_incomplete.then_some((INCOMPLETE, false)));
        let state = [("state", waits.state.name()), ("class", waits.state.class().name())];
        let labels = labels(&waits.workload).chain(state);
        builder.add(frames, labels, &[(waits.seconds * 1e9) as i64]);
    }
    builder.finish()
}
