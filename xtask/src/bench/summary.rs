//! The middle and the spread of a few measurements.

use std::fmt;

#[derive(Clone, Copy)]
pub struct Summary {
    median: f64,
    min: f64,
    max: f64,
}

impl Summary {
    /// `None` without values.
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values: Vec<f64> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let (&min, &max) = (values.first()?, values.last()?);
        let median = values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]);
        Some(Self { median, min, max })
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { median, min, max } = self;
        let digits = f.precision().unwrap_or(0);
        write!(f, "{median:.digits$} ({min:.digits$}-{max:.digits$})")
    }
}

/// A column of a table: the median and range of `values`.
pub fn cell(values: impl Iterator<Item = f64>, digits: usize) -> String {
    let text = Summary::of(values).map(|summary| format!("{summary:.digits$}"));
    format!("{:<20}", text.unwrap_or_default())
}

/// The median and its 95% interval. That is by ranks, which assumes nothing of the noise.
pub fn median_with_interval(mut values: Vec<f64>) -> String {
    values.sort_by(f64::total_cmp);
    let count = values.len() as f64;
    let outside = (count / 2.0 - count.sqrt()) as usize;
    let inside = Summary::of(values[outside..values.len() - outside].iter().copied());
    inside
        .map(|Summary { median, min, max }| format!("{median:.2} ({min:.2} to {max:.2})"))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outlier_shows_in_the_spread_and_not_in_the_median() {
        let odd = Summary::of([900.0, 2.0, 4.0]).unwrap();
        assert_eq!(odd.to_string(), "4 (2-900)");
        let even = Summary::of([900.0, 2.0, 4.0, 1.0]).unwrap();
        assert_eq!(format!("{even:.1}"), "3.0 (1.0-900.0)");
    }
}
