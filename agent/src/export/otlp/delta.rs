//! Turns totals into what they gained since a backend last had them.

use std::time::Duration;

use rustc_hash::FxHashMap;
use stallscope_collectors::platform::metric::{Label, Value};
use stallscope_model::Moment;

use crate::metrics::{Series, Snapshot};

/// A series is absent for as long as its collector is paused.
const ABSENCE: Duration = Duration::from_mins(15);

/// A series that begins anew, with another start, is another.
#[derive(PartialEq, Eq, Hash)]
struct Key(&'static str, Vec<(&'static str, Label)>, Moment);

fn key(metric: &'static str, series: &Series) -> Key {
    Key(metric, series.labels.clone(), series.start)
}

/// A series' total at one time.
pub struct Total(Key, Value, Moment);

impl Total {
    pub fn of(metric: &'static str, series: &Series, at: Moment) -> Self {
        Self(key(metric, series), series.value.clone(), at)
    }
}

/// The totals that the backend has answered for. What was given up goes into the next delta.
#[derive(Default)]
pub struct Delivered {
    totals: FxHashMap<Key, (Value, Moment)>,
    /// Absent series that were last delivered before then are forgotten.
    horizon: Moment,
}

fn difference(now: &Value, then: &Value) -> Value {
    match (now, then) {
        (Value::Number(now), Value::Number(then)) if now >= then => (now - then).into(),
        (Value::Histogram(now), Value::Histogram(then)) => now.since(then).into(),
        _ => now.clone(),
    }
}

impl Delivered {
    /// What a series has gained up to `now`, and since when.
    pub fn gain(&self, metric: &'static str, series: &Series, now: Moment) -> (Value, Moment) {
        let Series { value, start, .. } = series;
        match self.totals.get(&key(metric, series)) {
            Some((then, at)) => (difference(value, then), *at),
            // An earlier agent may have sent a part of a total that counts from boot.
            None if *start <= self.horizon => (difference(value, value), now),
            None => (value.clone(), *start),
        }
    }

    pub fn note(&mut self, totals: Vec<Total>) {
        self.totals.extend(totals.into_iter().map(|Total(key, value, at)| (key, (value, at))));
    }

    /// `previous` is the time of the export before this one.
    pub fn forget_ended(&mut self, snapshot: &Snapshot, previous: Moment) {
        self.horizon = previous.minus(ABSENCE);
        let present = snapshot
            .families()
            .flat_map(|family| family.series.iter().map(|one| key(family.metric.name, one)));
        let mut kept: FxHashMap<_, _> =
            present.filter_map(|key| self.totals.remove_entry(&key)).collect();
        kept.extend(self.totals.drain().filter(|(_, (_, at))| *at > self.horizon));
        self.totals = kept;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::own::DIAGNOSED;

    fn minute(number: u64) -> Moment {
        Moment::default() + Duration::from_mins(number)
    }

    /// A minute, the series' start and total if it is there, and whether the backend answers.
    type Step = (u64, Option<(u64, f64)>, bool);

    fn gains(steps: &[Step]) -> Vec<(f64, Moment)> {
        let mut delivered = Delivered::default();
        let mut all = Vec::new();
        for &(at, series, is_answered) in steps {
            let mut snapshot = Snapshot::default();
            series.inspect(|&(start, total)| {
                snapshot.add(&DIAGNOSED, Vec::new(), total.into(), minute(start))
            });
            delivered.forget_ended(&snapshot, minute(at - 1));
            for series in snapshot.families().flat_map(|family| &family.series) {
                let (Value::Number(gain), since) =
                    delivered.gain(DIAGNOSED.name, series, minute(at))
                else {
                    panic!()
                };
                all.push((gain, since));
                delivered.note(Vec::from_iter(
                    is_answered.then(|| Total::of(DIAGNOSED.name, series, minute(at))),
                ));
            }
        }
        all
    }

    #[test]
    fn what_was_not_delivered_comes_with_the_next_delta() {
        let steps = [
            (101, Some((100, 5.0)), true),
            (102, Some((100, 7.0)), false),
            (200, Some((100, 8.0)), true),
        ];
        assert_eq!(gains(&steps), [(5.0, minute(100)), (2.0, minute(101)), (3.0, minute(101))]);
    }

    #[test]
    fn nothing_is_counted_twice() {
        let since_boot = [(1, Some((0, 900.0)), true), (2, Some((0, 901.0)), true)];
        assert_eq!(gains(&since_boot), [(0.0, minute(1)), (1.0, minute(1))]);
        for (back, gain) in [(110, 1.0), (200, 0.0)] {
            let paused = [
                (101, Some((100, 5.0)), true),
                (back - 1, None, true),
                (back, Some((100, 6.0)), true),
            ];
            assert_eq!(gains(&paused)[1].0, gain);
        }
        let begun_anew = [(101, Some((100, 5.0)), true), (103, Some((102, 6.0)), true)];
        assert_eq!(gains(&begun_anew)[1], (6.0, minute(102)));
    }
}
