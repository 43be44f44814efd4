#![no_main]

use stallscope_collectors::fuzz::PYTHON;

libfuzzer_sys::fuzz_target!(init: PYTHON.sow(), |input: &[u8]| {
    (PYTHON.check)(input);
});
