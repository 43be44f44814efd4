//! The formats of `explain`, for one node.

use std::{io, str::FromStr};

use clap::ValueEnum;
use stallscope_model::{Class, Period, ThreadState, Waits};

use super::{flame, plain, pprof};
use crate::{
    diagnosis::{Diagnoses, diagnose},
    finding::add_findings,
    ranking::{Order, rank},
    report::Report,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// The verdict, a table, stacks and findings
    Text,
    /// The same for programs, and for every workload
    Json,
    /// A flame graph
    Svg,
    /// One stack a line, with its microseconds
    Folded,
    /// A profile for `go tool pprof`
    Pprof,
}

impl Format {
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Text | Self::Folded => "text/plain; charset=utf-8",
            Self::Json => "application/json",
            Self::Svg => "image/svg+xml",
            Self::Pprof => "application/octet-stream",
        }
    }
}

/// The states whose stacks are shown: names of states or classes, or `all`, separated by commas.
#[derive(Clone, Debug)]
pub struct States {
    pub text: String,
    chosen: Vec<ThreadState>,
}

impl States {
    pub(super) fn contains(choice: Option<&Self>, state: ThreadState) -> bool {
        choice.map_or(matches!(state.class(), Class::Stalled | Class::Waiting), |states| {
            states.chosen.contains(&state)
        })
    }
}

impl FromStr for States {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let all = || ThreadState::ALL.into_iter();
        let mut chosen = Vec::new();
        for name in text.split(',').map(str::trim) {
            let before = chosen.len();
            chosen.extend(
                all().filter(|state| [state.name(), state.class().name(), "all"].contains(&name)),
            );
            if chosen.len() == before {
                let states = all().map(ThreadState::name).collect::<Vec<_>>().join(", ");
                return Err(format!(
                    "{name:?} is not one of: all, working, stalled, waiting, idle, {states}"
                ));
            }
        }
        Ok(Self { text: text.into(), chosen })
    }
}

/// Without `states`, the stacks of idle and of running threads are left out.
pub(super) fn profile(period: &Period, states: Option<&States>) -> Vec<Waits> {
    let mut profile = period.profile();
    profile.retain(|waits| States::contains(states, waits.state));
    profile
}

pub(super) fn report(period: &Period, profile: &[Waits], diagnoses: &Diagnoses) -> Report {
    let now = period.end().unwrap_or_default();
    let mut report = Report::new(period, &rank(period, Order::Ratio), profile, now);
    for workload in &mut report.workloads {
        workload.diagnoses = diagnoses.of(&workload.name).to_vec();
    }
    // One that waits for a peer has no stalled thread.
    report.workloads.sort_by_key(|workload| !workload.stalled && workload.leading().is_none());
    add_findings(&mut report);
    report
}

pub fn render(period: &Period, format: Format, states: Option<&States>) -> io::Result<Vec<u8>> {
    let profile = profile(period, states);
    let report = || report(period, &profile, &diagnose(period));
    Ok(match format {
        Format::Text => plain::render(&report()).into(),
        Format::Json => (serde_json::to_string_pretty(&report())? + "\n").into(),
        Format::Svg => flame::svg(&profile, period.length())?,
        Format::Folded => flame::folded(&profile).into(),
        Format::Pprof => pprof::encode(&profile, period)?,
    })
}
