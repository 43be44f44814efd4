//! What the page asks for.

use std::time::Duration;

use serde::Deserialize;
use stallscope_analysis::{
    ranking::Order,
    render::page::{Query, Scale},
    times::{RECENT, Range},
};
use stallscope_collectors::platform::duration::parse_positive;
use stallscope_model::Moment;

use crate::http::request::{ErrorResponse, parse};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Parameters {
    since: Option<String>,
    from: Option<String>,
    to: Option<String>,
    scale: Option<String>,
    workload: Option<String>,
    #[serde(default)]
    find: String,
    #[serde(default)]
    order: Order,
    state: Option<String>,
    /// Only a recording has several.
    pub node: Option<String>,
}

fn moment(text: &str) -> Result<Moment, String> {
    let time = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let time = time.ok_or_else(|| format!("{text:?} is not a number of seconds since 1970"))?;
    Ok(Moment::default() + time)
}

impl Parameters {
    /// `now` is in wall time, as the range is.
    pub fn read(self, now: Moment) -> Result<(Range, Query), ErrorResponse> {
        let since = parse("since", self.since, parse_positive)?;
        let from = parse("from", self.from, |text| match since {
            Some(_) => Err("give either from or since".into()),
            None => moment(text),
        })?;
        let start = from.unwrap_or(now.minus(since.unwrap_or(RECENT)));
        let end = parse("to", self.to, |text| match moment(text)? {
            to if to < start => Err("it is before the start".into()),
            // An instant stands for the period that it is in.
            to => Ok(to.max(start + Duration::from_millis(1))),
        })?;
        let around = end.map(|end| (start + end.since(start) / 2).min(now));
        let query = Query {
            workload: self.workload,
            find: self.find,
            order: self.order,
            states: parse("state", self.state, str::parse)?,
            scale: Scale { length: parse("scale", self.scale, parse_positive)?, around },
        };
        Ok((Range { start: Some(start), end }, query))
    }
}
