use proptest::{prelude::*, test_runner::RngSeed};

use super::{builder::Builder, *};

fn sample() -> Vec<u8> {
    let mut btf = Builder::new();
    let int = btf.integer("int", 4);
    let pid = btf.typedef("pid_t", int);
    let inner = btf.structure("", &[("pid", pid, 32, 0), ("frozen", int, 67, 1)]);
    let entity = btf.structure("entity", &[("depth", int, 64, 0)]);
    let pointer = btf.pointer(entity);
    let array = btf.array(pointer, 4);
    btf.constant("third", 2);
    btf.structure("task", &[("", inner, 128, 0), ("se", entity, 512, 0), ("all", array, 1024, 0)]);
    btf.tracepoint("tick", &[int, pointer]);
    btf.bytes()
}

#[test]
fn members_are_found_in_anonymous_structs_bit_fields_and_arrays() {
    let btf = Btf::parse(sample()).unwrap();
    let int = Type::Integer { bytes: 4 };
    let member = |bit_offset, bit_width, kind| Some(Member { bit_offset, bit_width, kind });
    assert_eq!(btf.member("task", "pid"), member(160, 0, int.clone()));
    assert_eq!(btf.member("task", "frozen"), member(195, 1, int.clone()));
    assert_eq!(btf.member("task", "se.depth"), member(576, 0, int));
    assert_eq!(
        btf.member("task", "all[third]"),
        member(1152, 0, Type::Pointer { to: "entity".into() })
    );
    assert_eq!(btf.member("task", "depth"), None);
}

#[test]
fn what_is_not_whole_btf_is_refused() {
    assert_eq!(Btf::parse(b"\x7fELF".to_vec()).err(), Some(Error::Magic));
    let mut cut = sample();
    cut.truncate(cut.len() - 1);
    assert_eq!(Btf::parse(cut).err(), Some(Error::Truncated));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

    #[test]
    fn damage_never_causes_a_panic(damage in prop::collection::vec(any::<(usize, u8)>(), 1..6)) {
        let mut bytes = sample();
        for (at, byte) in damage {
            let at = at % bytes.len();
            bytes[at] = byte;
        }
        if let Ok(btf) = Btf::parse(bytes) {
            for path in ["pid", "frozen", "se.depth", "all[third]"] {
                prop_assert!(btf.member("task", path).is_none_or(|member| member.bit_width < 256));
            }
            prop_assert!(btf.tracepoint("tick").is_none_or(|arguments| arguments.len() < 64));
        }
    }
}
