//! Times as people type them, and as they are shown.

use std::{str::FromStr, time::Duration};

use clap::Args;
use jiff::{Timestamp, ToSpan, Zoned, civil, tz::TimeZone};
use stallscope_model::{Clocks, Moment, Span, Stretch};

use crate::text::{count, printable};

/// What `--at` covers.
const AT: Duration = Duration::from_secs(60);
/// What `--until` covers by itself, and a question without times.
pub const RECENT: Duration = Duration::from_secs(15 * 60);
const MAX_GAPS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    /// As far back as there is a history.
    Oldest,
    Ago(Duration),
    Exact(Timestamp),
    /// On whichever day fits.
    Clock(civil::Time),
    DaysAgo(u8, civil::Time),
    Civil(civil::DateTime),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Time {
    form: Form,
    /// Or else it is in the reader's zone.
    is_utc: bool,
}

fn clock(text: &str) -> Option<civil::Time> {
    let text = text.replace(' ', "");
    let formats = ["%H:%M", "%H:%M:%S%.f", "%I:%M%p", "%I:%M:%S%p", "%I%p"];
    formats.into_iter().find_map(|format| civil::Time::strptime(format, &text).ok())
}

fn form(text: &str) -> Option<Form> {
    let (day, rest) = match text.split_once(' ') {
        Some(parts) => parts,
        None if text.starts_with(char::is_numeric) => text.split_once('t').unwrap_or((text, "")),
        None => (text, ""),
    };
    let time = if rest.is_empty() { Some(civil::Time::midnight()) } else { clock(rest) };
    let on_day = || match day {
        "today" => Some(Form::DaysAgo(0, time?)),
        "yesterday" => Some(Form::DaysAgo(1, time?)),
        _ => Some(Form::Civil(civil::Date::strptime("%F", day).ok()?.to_datetime(time?))),
    };
    // Logs, git and kubectl put a space before the offset.
    let exact = || text.replace(" +", "+").replace(" -", "-").parse().ok().map(Form::Exact);
    let ago = || humantime::parse_duration(text.trim_end_matches(" ago")).ok().map(Form::Ago);
    match text {
        "all" => Some(Form::Oldest),
        "now" => Some(Form::Ago(Duration::ZERO)),
        _ => clock(text).map(Form::Clock).or_else(on_day).or_else(exact).or_else(ago),
    }
}

impl FromStr for Time {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        // To humantime a capital M is a month, which nobody means here.
        let text = typed.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
        let in_utc = text.strip_suffix("utc").or(text.strip_suffix('z')).map(str::trim_end);
        let form = form(in_utc.unwrap_or(&text)).ok_or_else(|| {
            format!(
                "{typed:?} is not a time; write how long ago, such as 2h, or a time such as 03:10, \
                 \"2026-12-29 03:10\" or 2026-12-29T03:10:00+01:00"
            )
        })?;
        Ok(Self { form, is_utc: in_utc.is_some() })
    }
}

impl Time {
    pub const OLDEST: Self = Self { form: Form::Oldest, is_utc: false };

    pub const fn ago(duration: Duration) -> Self {
        Self { form: Form::Ago(duration), is_utc: false }
    }

    /// A time of day is the first one `after` that, or else the latest up to now.
    fn resolve(self, now: &Zoned, after: Option<Timestamp>) -> Result<Timestamp, jiff::Error> {
        let zone = if self.is_utc { TimeZone::UTC } else { now.time_zone().clone() };
        let on_day = |day: Timestamp, days: i32, time| {
            zone.to_timestamp(
                zone.to_datetime(day).date().checked_add(days.days())?.to_datetime(time),
            )
        };
        let now = now.timestamp();
        match (self.form, after) {
            (Form::Oldest, _) => Ok(Timestamp::UNIX_EPOCH),
            (Form::Ago(duration), _) => now.checked_sub(duration),
            (Form::Exact(time), _) => Ok(time),
            (Form::Civil(time), _) => zone.to_timestamp(time),
            (Form::DaysAgo(days, time), _) => on_day(now, -i32::from(days), time),
            (Form::Clock(time), Some(after)) => {
                on_day(after, (on_day(after, 0, time)? <= after).into(), time)
            }
            (Form::Clock(time), None) => on_day(now, -i32::from(on_day(now, 0, time)? > now), time),
        }
    }
}

/// A stretch of the past, as a user asks for it.
#[derive(Args, Clone, Copy, Debug, Default)]
#[group(id = "past")]
pub struct Past {
    /// Look back to this time: 2h, 03:10, "2026-12-29 03:10", RFC 3339, or `all`
    #[arg(long, value_name = "TIME")]
    pub since: Option<Time>,
    /// Look up to this time [default: now]
    #[arg(long, value_name = "TIME")]
    pub until: Option<Time>,
    /// Look at the minute from this time
    #[arg(long, value_name = "TIME", conflicts_with_all = ["since", "until"])]
    pub at: Option<Time>,
}

/// In wall time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Range {
    /// `None` is the start of the history.
    pub start: Option<Moment>,
    /// `None` is its end.
    pub end: Option<Moment>,
}

impl Past {
    pub fn is_given(&self) -> bool {
        self.since.or(self.until).or(self.at).is_some()
    }

    /// The parameters with which an agent is asked about it.
    pub fn query(&self, now: &Zoned) -> Result<Vec<(&'static str, String)>, String> {
        let range = self.resolve(now)?;
        let since = match (self.since.map(|time| time.form), self.until) {
            // Two machines agree on that even if their clocks differ.
            (Some(Form::Ago(duration)), None) => format!("{}ms", duration.as_millis()),
            _ => range.start.map_or("all".into(), rfc3339),
        };
        let until = range.end.map(|end| ("until", rfc3339(end)));
        Ok([("since", since)].into_iter().chain(until).collect())
    }

    pub fn resolve(&self, now: &Zoned) -> Result<Range, String> {
        let resolve = |name: &str, time: Option<Time>, after| {
            let time = time.map(|time| time.resolve(now, after)).transpose();
            let time = time.ok().filter(|time| time.is_none_or(|time| time.as_second() >= 0));
            time.ok_or_else(|| format!("{name}: that is before 1970, or too far away"))
        };
        let moment = |time: Timestamp| Moment::of_wall_time(time.into());
        let present = moment(now.timestamp());
        let show = |moment| full(moment, now.time_zone());
        let at = resolve("at", self.at, None)?.map(moment);
        let since = resolve("since", self.since, None)?.filter(|time| !time.is_zero());
        let until = resolve("until", self.until, since)?.map(moment);
        let end = at.map(|at| at + AT).or(until).filter(|&end| end < present);
        let start = match (at, self.since) {
            (Some(_), _) if self.since.or(self.until).is_some() => {
                return Err("at: give either at, or since and until".into());
            }
            (Some(at), _) if at > present => Some(at),
            (Some(_), _) => Some(end.unwrap_or(present).minus(AT)),
            (None, Some(_)) => since.map(moment),
            (None, None) => Some(end.unwrap_or(present).minus(RECENT)),
        };
        let name = if at.is_some() { "at" } else { "since" };
        match (start, end) {
            (Some(start), _) if start >= present => Err(format!(
                "{name}: {} is not in the past; it is now {}",
                show(start),
                show(present)
            )),
            (Some(start), Some(end)) if end <= start => {
                Err(format!("until: {} is not after the start, {}", show(end), show(start)))
            }
            _ => Ok(Range { start, end }),
        }
    }
}

/// Of a moment in wall time.
fn zoned(moment: Moment, zone: &TimeZone) -> Zoned {
    let time = Timestamp::try_from(Clocks::WALL.wall_time(moment));
    time.unwrap_or(Timestamp::MAX).to_zoned(zone.clone())
}

pub fn rfc3339(moment: Moment) -> String {
    format!("{:.0}", zoned(moment, &TimeZone::UTC).timestamp())
}

fn full(moment: Moment, zone: &TimeZone) -> String {
    zoned(moment, zone).strftime("%F %T %Z").to_string()
}

/// Such as "2026-12-29 03:10:00 to 03:11:15 CET".
pub fn span(span: Span, zone: &TimeZone) -> String {
    let [start, end] = [span.start, span.end].map(|moment| zoned(moment, zone));
    let first = if start.offset() == end.offset() { "%F %T" } else { "%F %T %Z" };
    let second = if start.date() == end.date() { "%T %Z" } else { "%F %T %Z" };
    format!("{} to {}", start.strftime(first), end.strftime(second))
}

/// To the second if it is short, and else to the minute.
pub fn length(span: Span) -> String {
    let seconds = span.length().as_secs();
    let rounded = if seconds < 120 { seconds } else { (seconds + 30) / 60 * 60 };
    humantime::format_duration(Duration::from_secs(rounded)).to_string()
}

/// The span as a sentence, with the zone's offset.
pub fn heading(whole: Span, zone: &TimeZone) -> String {
    let offset = zoned(whole.end, zone);
    let offset = (!offset.offset().is_zero()).then(|| offset.strftime(" (UTC%:z)").to_string());
    format!("From {}{}.", span(whole, zone), offset.unwrap_or_default())
}

/// A few lines that say which time an answer is about.
pub fn describe(stretch: &Stretch, zone: &TimeZone) -> String {
    let mut lines = vec![heading(stretch.span, zone)];
    let gaps = stretch.unmeasured.iter().take(MAX_GAPS);
    lines.extend(gaps.map(|&gap| format!("Not measured: {} ({}).", span(gap, zone), length(gap))));
    if let Some(more @ 1..) = stretch.unmeasured.len().checked_sub(MAX_GAPS) {
        lines.push(format!("Not measured: {}, which --json lists.", count(more, "later part")));
    }
    lines.extend(stretch.problems.iter().map(|problem| format!("note: {}", printable(problem))));
    lines.join("\n")
}

/// An empty report would read as a node on which nothing was wrong.
pub fn nothing_measured(stretch: &Stretch, zone: &TimeZone) -> String {
    let notes = stretch.problems.iter().map(|problem| format!("\n  note: {}", printable(problem)));
    format!(
        "the history has nothing from {}{}\n  `stallscope incidents` says which times it has.",
        span(stretch.span, zone),
        notes.collect::<String>(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In Berlin, whose clocks went back an hour at 03:00 that morning.
    fn now() -> Zoned {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        "2026-10-25T08:30:00Z".parse::<Timestamp>().unwrap().to_zoned(zone)
    }

    fn resolve([since, until, at]: [&str; 3]) -> Result<[String; 2], String> {
        let time = |text: &str| (!text.is_empty()).then(|| text.parse()).transpose();
        let past = Past { since: time(since)?, until: time(until)?, at: time(at)? };
        let Range { start, end } = past.resolve(&now())?;
        Ok([start, end].map(|moment| moment.map(rfc3339).unwrap_or_default()))
    }

    #[test]
    fn a_time_is_read_as_people_type_it() {
        for (typed, utc) in [
            ("2h", "10-25T06:30:00"),
            ("90M", "10-25T07:00:00"),
            ("1h 30min ago", "10-25T07:00:00"),
            ("03:10", "10-25T02:10:00"),
            ("3:10\u{a0}AM", "10-25T02:10:00"),
            ("01:10:05", "10-24T23:10:05"),
            ("11pm", "10-24T21:00:00"),
            ("09:31", "10-24T07:31:00"),
            ("03:10 UTC", "10-25T03:10:00"),
            ("yesterday 03:10", "10-24T01:10:00"),
            ("today", "10-24T22:00:00"),
            (" 2026-10-20  03:10\n", "10-20T01:10:00"),
            ("2026-10-20T03:10", "10-20T01:10:00"),
            ("2026-10-20", "10-19T22:00:00"),
            ("2026-10-20T03:10:00Z", "10-20T03:10:00"),
            ("2026-10-20T03:10:00.123456789Z", "10-20T03:10:00"),
            ("2026-10-20T03:10:00-05:00", "10-20T08:10:00"),
            ("2026-10-20 03:10:00 +0530", "10-19T21:40:00"),
            ("2026-10-20 03:10:00.5 +0000 UTC", "10-20T03:10:00"),
        ] {
            assert_eq!(
                resolve([typed, "", ""]),
                Ok([format!("2026-{utc}Z"), "".into()]),
                "{typed}"
            );
        }
    }

    #[test]
    fn an_end_follows_its_start_and_stops_at_the_present() {
        for (typed, start, end) in [
            (["23:00", "01:00", ""], "2026-10-24T21:00:00Z", "2026-10-24T23:00:00Z"),
            (["2026-10-20 03:10", "03:20", ""], "2026-10-20T01:10:00Z", "2026-10-20T01:20:00Z"),
            (["09:00", "10:00", ""], "2026-10-25T08:00:00Z", ""),
            (["all", "1h", ""], "", "2026-10-25T07:30:00Z"),
            (["", "1h", ""], "2026-10-25T07:15:00Z", "2026-10-25T07:30:00Z"),
            (["", "", "03:10"], "2026-10-25T02:10:00Z", "2026-10-25T02:11:00Z"),
            (["", "", "now"], "2026-10-25T08:29:00Z", ""),
        ] {
            assert_eq!(resolve(typed), Ok([start, end].map(String::from)), "{typed:?}");
        }
    }

    #[test]
    fn a_mistake_is_named() {
        for (typed, reason) in [
            (["10", "", ""], "\"10\" is not a time"),
            (["25:00", "", ""], "is not a time"),
            (["2026-02-30", "", ""], "is not a time"),
            (["03:10 CET", "", ""], "is not a time"),
            (["900y", "", ""], "before 1970"),
            (["0s", "", ""], "not in the past"),
            (["", "", "2027-01-01"], "at: 2027-01-01 00:00:00 CET is not in the past"),
            (["1h", "2h", ""], "is not after the start"),
            (["1h", "", "2h"], "either"),
        ] {
            let error = resolve(typed).unwrap_err();
            assert!(error.contains(reason), "{typed:?}: {error}");
        }
    }

    #[test]
    fn a_stretch_is_told_in_the_readers_zone() {
        let ago = |minutes: u64| {
            Moment::of_wall_time(now().timestamp().into()).minus(Duration::from_secs(minutes * 60))
        };
        let stretch = Stretch {
            span: Span { start: ago(720), end: ago(0) },
            unmeasured: vec![Span { start: ago(90), end: ago(20) }],
            problems: Vec::new(),
        };
        assert_eq!(
            describe(&stretch, now().time_zone()),
            "From 2026-10-24 22:30:00 CEST to 2026-10-25 09:30:00 CET (UTC+01:00).\n\
             Not measured: 2026-10-25 08:00:00 to 09:10:00 CET (1h 10m)."
        );
    }
}
