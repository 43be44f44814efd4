//! The figures of a CPU and of a domain: the kernel's counters, and what follows from them.

use serde::{Serialize, Serializer};
use stallscope_collectors::schedstat::{Balance, CpuField, Format, Idle, SLOTS, Single};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Figure {
    Count(u64),
    Seconds(f64),
    Percent(f64),
    Ratio(f64),
    /// Not measured, or a quotient of nothing.
    Absent,
}

impl Figure {
    pub fn number(self) -> Option<f64> {
        match self {
            Self::Count(count) => Some(count as f64),
            Self::Seconds(number) | Self::Percent(number) | Self::Ratio(number) => Some(number),
            Self::Absent => None,
        }
    }

    fn over(self, divisor: Self, unit: fn(f64) -> Self) -> Self {
        match (self.number(), divisor.number()) {
            (Some(number), Some(divisor)) if divisor > 0.0 => unit(number / divisor),
            _ => Self::Absent,
        }
    }

    fn percent_of(self, whole: Self) -> Self {
        self.over(whole, |share| Self::Percent(share * 100.0))
    }
}

/// Values by name, which keep their order as a JSON object.
#[derive(Clone, Debug)]
pub struct Named<T>(pub Vec<(&'static str, T)>);

impl<T: Serialize> Serialize for Named<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

pub type Figures = Named<Figure>;

impl Figures {
    pub fn get(&self, name: &str) -> Figure {
        self.0.iter().find(|(key, _)| *key == name).map_or(Figure::Absent, |&(_, figure)| figure)
    }
}

pub type CpuGains = [u64; CpuField::ALL.len()];

pub fn of_cpu(gains: &CpuGains, is_counting: bool) -> Figures {
    use CpuField::*;
    let count = |field: CpuField| {
        if is_counting || field.is_basic() {
            Figure::Count(gains[field as usize])
        } else {
            Figure::Absent
        }
    };
    let seconds = |field: CpuField| Figure::Seconds(gains[field as usize] as f64 / 1e9);
    let mut figures = CpuField::ALL.map(|field| (field.name(), count(field))).to_vec();
    figures.extend([
        ("running_seconds", seconds(Running)),
        ("waiting_seconds", seconds(Waiting)),
        ("waiting_percent", count(Waiting).percent_of(count(Running))),
        ("idle_switch_percent", count(IdleSwitches).percent_of(count(Schedules))),
        ("local_wakeup_percent", count(LocalWakeups).percent_of(count(Wakeups))),
    ]);
    Named(figures)
}

/// The time between two snapshots.
#[derive(Clone, Copy, Serialize)]
pub struct Length {
    pub jiffies: u64,
    /// The file doesn't tell how long a jiffy is, so only a recording has this.
    pub seconds: Option<f64>,
}

/// What one level gained on some CPUs.
#[derive(Clone, Copy)]
pub struct DomainGains {
    pub counters: [u64; SLOTS],
    pub cpus: u32,
    /// It was rebuilt, so the counts cover an unknown part of the time.
    pub is_partial: bool,
}

pub fn of_balancing(format: &Format, gains: &DomainGains, idle: Idle, length: Length) -> Figures {
    let gain = |field: Balance| gains.counters[field.slot(idle)];
    let attempts = Figure::Count(gain(Balance::Attempts));
    // The counters aren't read at one instant, and an attempt can end as both.
    let unsuccessful = gain(Balance::Balanced) + gain(Balance::Failed);
    let successes = Figure::Count(gain(Balance::Attempts).saturating_sub(unsuccessful));
    let between = |time: Option<f64>, unit| {
        let on_all_cpus =
            time.filter(|_| !gains.is_partial).map(|time| time * f64::from(gains.cpus));
        on_all_cpus.map_or(Figure::Absent, Figure::Ratio).over(attempts, unit)
    };
    let counters = format.group.iter().map(|&field| (field.name(), Figure::Count(gain(field))));
    let derived = [
        ("successes", successes),
        ("pulled_per_success", Figure::Count(gain(Balance::Pulled)).over(successes, Figure::Ratio)),
        ("jiffies_between_attempts", between(Some(length.jiffies as f64), Figure::Ratio)),
        ("seconds_between_attempts", between(length.seconds, Figure::Seconds)),
    ];
    Named(counters.chain(derived).collect())
}

pub fn of_singles(format: &Format, gains: &DomainGains) -> Figures {
    let figure = |field: &Single| (field.name(), Figure::Count(gains.counters[field.slot()]));
    Named(format.singles.iter().map(figure).collect())
}
