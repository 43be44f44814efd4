#![no_main]

use stallscope_collectors::fuzz::SYSCALLS;

libfuzzer_sys::fuzz_target!(init: SYSCALLS.sow(), |input: &[u8]| {
    (SYSCALLS.check)(input);
});
