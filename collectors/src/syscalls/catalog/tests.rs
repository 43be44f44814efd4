use super::*;

fn select(words: &str) -> Selection {
    Selection::parse(&words.split(',').collect::<Vec<_>>()).unwrap()
}

fn error(word: &str) -> String {
    Selection::parse(&[word]).unwrap_err()
}

#[test]
fn every_64_bit_call_has_a_signature() {
    for abi in [Abi::X86_64, Abi::Arm64] {
        for name in (0..1024).filter_map(|number| name(abi, number)) {
            assert!(signature(abi, name).is_some(), "{name} on {abi:?}");
        }
    }
}

#[test]
fn every_signature_is_of_some_call() {
    let all = select("all");
    for call in signatures() {
        assert!(all.contains(Some(call.name)), "{}", call.name);
    }
}

#[test]
fn numbers_follow_the_c_library_and_the_kernel_s_tables() {
    assert_eq!(name(Abi::of(false), libc::SYS_newfstatat as i32), Some("newfstatat"));
    assert_eq!(name(Abi::Arm64, 79), Some("newfstatat"));
    assert_eq!(name(Abi::X86, 20), Some("getpid"));
    assert_eq!(name(Abi::Arm, 403), Some("clock_gettime64"));
    assert_eq!([403, -1, 511].map(|number| name(Abi::Arm64, number)), [None; 3]);
}

#[test]
fn errors_have_names() {
    let names = [libc::EAGAIN as u32, libc::EHWPOISON as u32, 512, 524, 0].map(errno_name);
    assert_eq!(
        names,
        [Some("EAGAIN"), Some("EHWPOISON"), Some("ERESTARTSYS"), Some("ENOTSUPP"), None]
    );
}

#[test]
fn a_32_bit_twin_has_its_original_s_nature() {
    for name in ["futex_time64", "_newselect", "clock_nanosleep_time64", "waitpid"] {
        assert_eq!(nature(name), IDLE, "{name}");
    }
    assert_eq!(
        ["vfork", "execveat", "sigreturn", "read"].map(nature),
        [IDLE | FORK, EXEC, NO_RESULT, 0]
    );
}

#[test]
fn words_add_and_take_out_in_order() {
    let selection = select(" %File ,!openat, READ,%net");
    let holds = |name| selection.contains(Some(name));
    assert!(["stat64", "chown32", "read", "connect"].into_iter().all(holds));
    assert!(!["openat", "write"].into_iter().any(holds));
    assert!(!selection.contains(None));
}

#[test]
fn a_list_that_starts_by_taking_out_starts_from_all() {
    let selection = select("! %idle,poll");
    assert_eq!([Some("read"), Some("poll"), None].map(|name| selection.contains(name)), [true; 3]);
    assert!(!selection.contains(Some("futex")));
    assert!(!select("!all,read").contains(None) && error("!all").contains("no call"));
    assert!(!Selection::default().contains(Some("read")));
}

#[test]
fn an_unknown_word_gets_advice() {
    assert!(error("opnat").starts_with("\"opnat\" is not a system call. Did you mean openat"));
    assert!(error("network").ends_with("Did you mean the class %network?"));
    assert!(error("%disk").contains("%file, %desc"));
    assert!(error("").contains("Give a name"));
}
