#![no_main]

use stallscope_collectors::fuzz::BINARIES;

libfuzzer_sys::fuzz_target!(init: BINARIES.sow(), |input: &[u8]| {
    (BINARIES.check)(input);
});
