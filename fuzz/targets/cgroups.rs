#![no_main]

use stallscope_collectors::fuzz::CGROUPS;

libfuzzer_sys::fuzz_target!(init: CGROUPS.sow(), |input: &[u8]| {
    (CGROUPS.check)(input);
});
