#![no_main]

use stallscope_collectors::fuzz::SCHEDSTAT;

libfuzzer_sys::fuzz_target!(init: SCHEDSTAT.sow(), |input: &[u8]| {
    (SCHEDSTAT.check)(input);
});
