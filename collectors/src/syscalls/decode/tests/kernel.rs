//! Structs and enums that print from BTF.

use super::*;
use crate::platform::capability::btf::builder::Builder;

pub fn btf() -> Btf {
    let mut btf = Builder::new();
    let long = btf.integer("u64", 8);
    let int = btf.integer("u32", 4);
    let char = btf.integer("char", 1);
    let (text, loads) = (btf.array(char, 8), btf.array(int, 2));
    btf.structure("rlimit64", &[("rlim_cur", long, 0, 0), ("rlim_max", long, 64, 0)]);
    btf.structure("new_utsname", &[("sysname", text, 0, 0)]);
    btf.structure("sysinfo", &[("loads", loads, 0, 0), ("pad", int, 64, 0)]);
    btf.structure(
        "open_how",
        &[("flags", long, 0, 0), ("mode", long, 64, 0), ("resolve", long, 128, 0)],
    );
    let bits = btf.structure(
        "",
        &[("disabled", long, 0, 1), ("inherit", long, 1, 1), ("precise_ip", long, 7, 2)],
    );
    btf.structure(
        "perf_event_attr",
        &[("type", int, 0, 0), ("size", int, 32, 0), ("", bits, 64, 0)],
    );
    btf.enumeration("bpf_cmd", &[("BPF_MAP_CREATE", 0), ("BPF_PROG_LOAD", 5)]);
    Btf::parse(btf.bytes()).unwrap()
}

fn process(abi: Abi) -> Process {
    let mut process = Process::new(abi, EVERYTHING);
    process.decoder = Decoder::new(Some(&btf()), EVERYTHING);
    process
}

#[test]
#[rustfmt::skip]
fn members_print_by_name() {
    let p = &mut process(Abi::of(false));
    let limit = p.gets(words(&[8192 * 1024, u64::MAX]));
    p.check(&[0, 3, 0, limit], 0, "prlimit64(0, RLIMIT_STACK, NULL, {rlim_cur=8192*1024, rlim_max=RLIM64_INFINITY}) = 0");
    let name = p.gets("Linux\0x");
    p.check(&[name], 0, r#"uname({sysname="Linux"}) = 0"#);
    let attributes = p.put(ints(&[1, 16, 0x102]));
    p.check(&[attributes], 0, "sysinfo({loads=[1, 16]}) = 0");
    p.check(&[attributes, 0, 0, u64::MAX, 8], 3, "perf_event_open({type=1, size=16, inherit=1, precise_ip=2}, 0, 0, -1, PERF_FLAG_FD_CLOEXEC) = 3");
    p.check(&[5, 0x10, 8], 3, "bpf(BPF_PROG_LOAD, 0x10, 8) = 3");
}

#[test]
fn an_older_caller_s_struct_ends_where_it_says() {
    let p = &mut process(Abi::of(false));
    let (path, how) = (p.put("a"), p.put(words(&[0o101, 0o600, 8])));
    p.check(
        &[3, path, how, 16],
        4,
        r#"openat2(3, "a", {flags=O_WRONLY|O_CREAT, mode=0600}, 16) = 4"#,
    );
}

#[test]
fn a_struct_is_a_pointer_without_its_type_or_in_a_32_bit_call() {
    process(Abi::of(false)).check(&[0, 0x10], 0, "getrusage(RUSAGE_SELF, 0x10) = 0");
    process(Abi::of(true)).check(&[0x10], 0, "sysinfo(0x10) = 0");
}
