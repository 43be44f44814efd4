#![no_main]

use stallscope_collectors::fuzz::BTF;

libfuzzer_sys::fuzz_target!(init: BTF.sow(), |input: &[u8]| {
    (BTF.check)(input);
});
