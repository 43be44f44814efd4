#![no_main]

use stallscope_collectors::fuzz::PERF_DATA;

libfuzzer_sys::fuzz_target!(init: PERF_DATA.sow(), |input: &[u8]| {
    (PERF_DATA.check)(input);
});
