//! No record makes the decoder panic, or gets a control character through it.

use std::sync::LazyLock;

use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use stallscope_ebpf::syscalls::Item;

use super::*;

static DECODER: LazyLock<Decoder> =
    LazyLock::new(|| Decoder::new(Some(&kernel::btf()), EVERYTHING));

/// Mostly the small numbers that choose commands, families and lengths.
fn register() -> impl Strategy<Value = u64> {
    prop_oneof![4 => 0..24_u64, 1 => 0..2048_u64, 1 => Just(u64::MAX), 1 => any::<u64>()]
}

fn content() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![
        vec(any::<u8>(), 0..160),
        vec(register(), 0..20).prop_map(|numbers| words(&numbers))
    ]
}

/// An item at entry and one at exit for each step, so that most get past the first check.
fn well_formed() -> impl Strategy<Value = Vec<u8>> {
    let flags = prop_oneof![Just(0), any::<u8>()];
    vec((flags, content()), 2 * Plan::STEPS + 4).prop_map(|pieces| {
        let items = pieces.iter().enumerate().flat_map(|(index, (flags, bytes))| {
            item(
                (index / 2).min(Plan::LIST),
                flags & !Item::AT_EXIT | index as u8 & Item::AT_EXIT,
                bytes,
            )
        });
        items.collect()
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_call_gives_printable_text(
        arguments in proptest::array::uniform6(register()),
        result in proptest::option::weighted(0.9, prop_oneof![3 => register().prop_map(|result| result as i64), 1 => -4100..0_i64]),
        items in prop_oneof![4 => well_formed(), 1 => content()],
    ) {
        let mut decoded = Decoded::default();
        for (abi, number) in Abi::ALL.into_iter().flat_map(|abi| (-1..=CALLS as i32).map(move |number| (abi, number))) {
            DECODER.decode(&Call { abi, number, arguments, result, items: &items }, &mut decoded);
            let is_sound = |text: &str| !text.is_empty() && text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
            prop_assert!(is_sound(decoded.name()) && is_sound(decoded.result()), "{}", line(&decoded));
            for Argument { text, form, .. } in decoded.arguments() {
                let fits_its_form = match form {
                    Form::Integer => text.parse::<i64>().is_ok() || text.parse::<u64>().is_ok(),
                    Form::String => text.starts_with('"') && text.trim_end_matches('.').ends_with('"'),
                    Form::Other => true,
                };
                prop_assert!(is_sound(text) && fits_its_form, "{}", line(&decoded));
            }
        }
    }
}
