use std::time::SystemTime;

/// Durations in seconds, in the exponential buckets that the kernel counts in.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Histogram {
    pub sum: f64,
    /// The bucket of `counts[0]`. Empty buckets at both ends take no memory.
    first: usize,
    counts: Vec<u64>,
    /// At most one a bucket.
    exemplars: Vec<Exemplar>,
}

/// One observation, and the trace that tells its story.
#[derive(Clone, Debug, PartialEq)]
pub struct Exemplar {
    pub seconds: f64,
    pub time: SystemTime,
    pub trace_id: [u8; 16],
    pub span_id: [u8; 8],
}

impl Exemplar {
    pub fn bucket(&self) -> usize {
        Histogram::bucket_of(self.seconds)
    }
}

impl Histogram {
    pub const BUCKETS: usize = 112;
    /// Prometheus's schema and OpenTelemetry's scale.
    pub const SCHEMA: i32 = 2;
    /// The bucket that ends at 1 s.
    pub const ONE_SECOND: i32 = 80;

    /// Exporters leave the zero bucket empty, since Grafana's heatmap can't place it and then draws
    /// nothing. So the first bucket also holds all that is shorter.
    pub const ZERO_THRESHOLD: f64 = 1.0 / (1 << 21) as f64;

    /// The inclusive upper bound of a bucket, in seconds. The last also holds all that is longer.
    pub fn bound(bucket: usize) -> f64 {
        (f64::from(bucket as i32 - Self::ONE_SECOND) / f64::from(1 << Self::SCHEMA)).exp2()
    }

    pub fn bucket_of(seconds: f64) -> usize {
        let steps = seconds.log2() * f64::from(1 << Self::SCHEMA);
        ((steps.ceil() + f64::from(Self::ONE_SECOND)) as usize).min(Self::BUCKETS - 1)
    }

    pub fn add(&mut self, bucket: usize, count: u64) {
        if count == 0 {
            return;
        }
        if self.counts.is_empty() {
            self.first = bucket;
        } else if bucket < self.first {
            self.counts.splice(..0, std::iter::repeat_n(0, self.first - bucket));
            self.first = bucket;
        }
        let at = bucket - self.first;
        if at >= self.counts.len() {
            self.counts.resize(at + 1, 0);
        }
        self.counts[at] += count;
    }

    /// Replaces the exemplar of its bucket.
    pub fn add_exemplar(&mut self, exemplar: Exemplar) {
        self.exemplars.retain(|kept| kept.bucket() != exemplar.bucket());
        self.exemplars.push(exemplar);
    }

    /// Adds a later histogram to this one.
    pub fn merge(&mut self, later: &Self) {
        self.sum += later.sum;
        for (bucket, count) in later.buckets() {
            self.add(bucket, count);
        }
        for exemplar in &later.exemplars {
            self.add_exemplar(exemplar.clone());
        }
    }

    /// What this one has that an earlier state of it lacked.
    pub fn since(&self, earlier: &Self) -> Self {
        let then =
            |bucket: usize| bucket.checked_sub(earlier.first).and_then(|at| earlier.counts.get(at));
        let exemplars = self.exemplars.iter().filter(|one| !earlier.exemplars.contains(one));
        let mut gain = Self {
            sum: self.sum - earlier.sum,
            exemplars: exemplars.cloned().collect(),
            ..Self::default()
        };
        for (bucket, count) in self.buckets() {
            gain.add(bucket, count.saturating_sub(*then(bucket).unwrap_or(&0)));
        }
        gain
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// The duration that a share of the observations stay under, interpolated within its bucket.
    pub fn quantile(&self, share: f64) -> Option<f64> {
        let mut rank = share * self.count() as f64;
        self.buckets().filter(|&(_, count)| count > 0).find_map(|(bucket, count)| {
            let within = rank / count as f64;
            rank -= count as f64;
            let low = bucket.checked_sub(1).map_or(0.0, Self::bound);
            (within <= 1.0).then(|| low + within * (Self::bound(bucket) - low))
        })
    }

    /// Each bucket from the first to the last that was ever used, with its count.
    pub fn buckets(&self) -> impl Iterator<Item = (usize, u64)> {
        (self.first..).zip(self.counts.iter().copied())
    }

    pub fn exemplars(&self) -> &[Exemplar] {
        &self.exemplars
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantile_lies_in_the_bucket_of_its_rank() {
        let mut histogram = Histogram::default();
        assert_eq!(histogram.quantile(0.5), None);
        histogram.add(Histogram::bucket_of(0.001), 98);
        histogram.add(Histogram::bucket_of(1.0), 2);
        for (share, truth) in [(0.5, 0.001), (0.99, 1.0), (1.0, 1.0)] {
            assert!((histogram.quantile(share).unwrap() / truth - 1.0).abs() < 0.2, "{share}");
        }
    }

    #[test]
    fn merging_adds_buckets_on_both_sides_and_keeps_the_later_exemplar() {
        let exemplar = |seconds| Exemplar {
            seconds,
            time: SystemTime::UNIX_EPOCH,
            trace_id: [1; 16],
            span_id: [1; 8],
        };
        let (mut early, mut late) = (Histogram::default(), Histogram::default());
        early.add(40, 2);
        early.add_exemplar(exemplar(0.30));
        early.add_exemplar(exemplar(2.0));
        late.add(42, 1);
        late.add(38, 5);
        late.add(40, 1);
        late.add_exemplar(exemplar(0.31));
        early.merge(&late);
        assert_eq!(
            early.buckets().collect::<Vec<_>>(),
            [(38, 5), (39, 0), (40, 3), (41, 0), (42, 1)]
        );
        assert_eq!(early.exemplars(), [exemplar(2.0), exemplar(0.31)]);
    }
}
