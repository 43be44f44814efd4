//! Fuzzes the reader.

use std::fmt::Debug;

use super::{Btf, builder::Builder, shape::Shape};

pub fn check(input: &[u8]) -> Option<Btf> {
    let btf = Btf::parse(input.into()).ok()?;
    // This moves the sections, so it shows a reading that strays out of its record.
    let moved = btf.with_module(&Builder::new().bytes()).expect("an empty module fits any base");
    assert_eq!(answers(&btf), answers(&moved));
    if let Ok(twice) = btf.with_module(input) {
        assert_eq!(twice.starts.len() - 1, 2 * (btf.starts.len() - 1));
    }
    btf.shape("task").iter().for_each(check_names);
    Some(btf)
}

fn answers(btf: &Btf) -> impl PartialEq + Debug + use<> {
    (
        ["pid", "se.depth", "all[third]", "all[1]"].map(|path| btf.member("task", path)),
        (btf.size_of("task"), btf.shape("task"), btf.enums(&["bpf_cmd"])),
        (btf.tracepoint("tick"), btf.prototype("wake")),
    )
}

fn check_names(shape: &Shape) {
    match shape {
        Shape::Array { of, .. } => check_names(of),
        Shape::Struct { fields, .. } => {
            for field in fields {
                assert!(!field.name.is_empty());
                assert!(field.name.bytes().all(|byte| byte.is_ascii_graphic()));
                check_names(&field.shape);
            }
        }
        _ => {}
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |name| {
        let mut btf = Builder::new();
        let (int, char) = (btf.integer("int", 4), btf.integer("char", 1));
        let pid = btf.typedef("pid_t", int);
        let inner = btf.structure("", &[("pid", pid, 32, 0), ("frozen", int, 67, 1)]);
        let entity = btf.structure("entity", &[("depth", int, 0, 0)]);
        let pointer = btf.pointer(entity);
        let (all, text) = (btf.array(pointer, 4), btf.array(char, 8));
        let members = [("", inner, 0, 0), ("se", entity, 96, 0), ("all", all, 128, 0)];
        btf.structure(name, &[&members[..], &[("flags", text, 384, 0)]].concat());
        btf.constant("third", 2);
        btf.enumeration("bpf_cmd", &[("BPF_MAP_CREATE", 0)]);
        btf.tracepoint("tick", &[int, pointer]);
        btf.function("wake", int, &[pointer, pid]);
        btf.bytes()
    };
    ["task", "sysinfo", "open_how"].map(seed).into()
}
