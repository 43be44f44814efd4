//! A period as people and their tools read it. `explain` and the debug routes share these.

pub mod branches;
mod context;
mod finding;
mod flame;
pub mod page;
mod palette;
mod pprof;
mod render;
mod report;

use std::str::FromStr;

use clap::ValueEnum;
use context::Controls;
use report::Report;
use stallscope_collectors::{
    model::{Class, ThreadState},
    workload::CpuControls,
};

use crate::history::Period;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// A table, stacks and a finding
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
    fn contains(choice: Option<&Self>, state: ThreadState) -> bool {
        choice.map_or(state.class() != Class::Idle, |states| states.chosen.contains(&state))
    }
}

impl FromStr for States {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let off_cpu =
            || ThreadState::ALL.into_iter().filter(|state| state.class() != Class::Working);
        let mut chosen = Vec::new();
        for name in text.split(',').map(str::trim) {
            let before = chosen.len();
            chosen.extend(
                off_cpu()
                    .filter(|state| [state.name(), state.class().name(), "all"].contains(&name)),
            );
            if chosen.len() == before {
                let states = off_cpu().map(ThreadState::name).collect::<Vec<_>>().join(", ");
                return Err(format!(
                    "{name:?} is not one of: all, stalled, waiting, idle, {states}"
                ));
            }
        }
        Ok(Self { text: text.into(), chosen })
    }
}

pub struct View<'a> {
    pub format: Format,
    /// `None` leaves out the idle states.
    pub states: Option<&'a States>,
    pub controls: &'a CpuControls,
    /// The cgroup of a workload that is a process or a command.
    pub cgroup: Option<String>,
}

impl View<'_> {
    pub fn show(&self, period: &Period) -> anyhow::Result<Vec<u8>> {
        let mut profile = period.profile();
        profile.retain(|waits| States::contains(self.states, waits.state));
        let report = || {
            Report::new(
                period,
                &profile,
                &Controls { cpu: self.controls, cgroup: self.cgroup.as_deref() },
            )
        };
        Ok(match self.format {
            Format::Text => render::render(&report()).into(),
            Format::Json => (serde_json::to_string_pretty(&report())? + "\n").into(),
            Format::Svg => flame::svg(&profile, period.length())?,
            Format::Folded => flame::folded(&profile).into(),
            Format::Pprof => pprof::encode(&profile, period.length())?,
        })
    }
}
