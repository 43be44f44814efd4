//! Histogram buckets that are exactly Prometheus's native and OpenTelemetry's exponential buckets
//! at schema 2, in seconds: each bound is 2^(1/4) times the one before.

use crate::is_below;

pub const SCHEMA: i32 = 2;
/// Bucket 0 holds everything up to 2^-20 s (about 1 µs). The last one also holds whatever is
/// longer than its bound of 215 s.
pub const COUNT: usize = 112;
/// Bucket `n` ends at 2^((n + FIRST_EXPONENT) / 4) seconds.
pub const FIRST_EXPONENT: i32 = -80;

/// The largest whole number of nanoseconds in each bucket, padded for the search.
const BOUNDS: [u64; 128] = {
    // 2^(k/4), scaled by 2^62.
    const ROOTS: [u128; 4] = [
        0x4000_0000_0000_0000,
        0x4c1b_f828_c6dc_54b7,
        0x5a82_7999_fcef_3242,
        0x6ba2_7e65_6b4e_b57a,
    ];
    let mut bounds = [i64::MAX as u64; 128];
    let mut n = 0;
    while n < COUNT - 1 {
        let shift = 62 - FIRST_EXPONENT / 4 - (n / 4) as i32;
        bounds[n] = ((ROOTS[n % 4] * 1_000_000_000) >> shift) as u64;
        n += 1;
    }
    bounds
};

/// The bucket of a duration below 2^63 ns. It has no branches, so the verifier walks it once. Each
/// round picks one of five parts, by comparisons that a CPU makes side by side.
#[inline(always)]
pub fn index(nanoseconds: u64) -> usize {
    let mut bucket = 0;
    for width in [25, 5, 1] {
        let is_past = |part: usize| is_below(BOUNDS[bucket + part * width - 1], nanoseconds);
        bucket += (is_past(1) + is_past(2) + is_past(3) + is_past(4)) * width;
    }
    bucket
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bound_in_nanoseconds(bucket: usize) -> f64 {
        (f64::from(bucket as i32 + FIRST_EXPONENT) / 4.0).exp2() * 1e9
    }

    #[test]
    fn every_bound_is_the_exponential_one_and_is_inclusive() {
        for bucket in 0..COUNT - 1 {
            let last = bound_in_nanoseconds(bucket).floor() as u64;
            assert_eq!(index(last), bucket);
            assert_eq!(index(last + 1), bucket + 1);
        }
    }

    #[test]
    fn the_ends_hold_what_is_out_of_range() {
        assert_eq!(index(0), 0);
        assert_eq!(index(i64::MAX as u64), COUNT - 1);
    }
}
