//! What is cut, unreadable, late or withheld.

use stallscope_ebpf::syscalls::{Item, Socket};

use super::*;

const UNMAPPED: u64 = 0x7f12_0000;

fn decode(name: &str, arguments: [u64; 6], result: Option<i64>, items: &[Vec<u8>]) -> Decoded {
    let (abi, mut decoded) = (Abi::X86_64, Decoded::default());
    let call = Call { abi, number: number(abi, name), arguments, result, items: &items.concat() };
    Decoder::new(None, EVERYTHING).decode(&call, &mut decoded);
    decoded
}

fn first(decoded: &Decoded) -> (&str, Form, Option<Flaw>) {
    decoded.arguments().next().map(|first| (first.text, first.form, first.flaw)).unwrap()
}

#[test]
fn a_path_is_marked_when_cut_or_unreadable_and_read_again_at_exit() {
    let chdir = |items: &[Vec<u8>]| decode("chdir", [0x10; 6], Some(0), items);
    let (lost, late) = (item(0, Item::UNREADABLE, b""), item(0, Item::AT_EXIT, b"/a\0"));
    let unreadable = ("0x10 /* unreadable */", Form::Other, Some(Flaw::Unreadable));
    assert_eq!(
        first(&chdir(&[item(0, Item::CUT, b"/a")])),
        ("\"/a\"...", Form::String, Some(Flaw::Cut))
    );
    assert_eq!(first(&chdir(&[])), unreadable);
    assert_eq!(first(&chdir(std::slice::from_ref(&lost))), unreadable);
    assert_eq!(first(&chdir(&[lost, late])), ("\"/a\"", Form::String, None));
}

#[test]
fn a_descriptor_is_marked_when_cut_or_unreadable() {
    let close = |flags, bytes: &[u8]| {
        decode("close", [3; 6], None, &[item(Plan::DESCRIPTORS.start, flags, bytes)])
    };
    assert_eq!(first(&close(Item::CUT, b"b\0a\0")), ("3<.../a/b>", Form::Other, Some(Flaw::Cut)));
    assert_eq!(line(&close(Item::UNREADABLE, b"")), "close(3 /* unreadable */) = ?");
    let socket = Socket { inode: 123, family: 1, ..Socket::default() };
    let unix = [bytemuck::bytes_of(&socket), b"/run/x\0"].concat();
    assert_eq!(line(&close(Item::SOCKET, &unix)), r#"close(3<UNIX:[123,"/run/x"]>) = ?"#);
}

#[test]
fn an_output_is_a_pointer_until_the_call_succeeds() {
    let read = |result| decode("read", [3, 0x10, 9, 0, 0, 0], result, &[]);
    assert_eq!(line(&read(None)), "read(3, 0x10, 9) = ?");
    assert_eq!(line(&read(Some(0))), r#"read(3, "", 9) = 0"#);
    assert_eq!(line(&read(Some(-600))), "read(3, 0x10, 9) = -1 (errno 600)");
    assert_eq!(
        [None, Some(0), Some(-512)].map(|result| read(result).errno()),
        [None, None, Some(512)]
    );
    assert_eq!(decode("rt_sigreturn", [0; 6], Some(-4), &[]).errno(), None);
}

#[test]
fn an_overwritten_set_shows_only_in_the_result() {
    let decoded =
        decode("select", [6, 0x10, 0, 0, 0, 0], Some(1), &[item(0, Item::AT_EXIT, &[0x20])]);
    assert_eq!(line(&decoded), "select(6, 0x10, NULL, NULL, NULL) = 1 (in [5])");
}

#[test]
fn data_is_cut_at_the_limit_and_at_the_caller_s_room() {
    let p = &mut Process::new(Abi::X86_64, Capture { buffer_bytes: 3, command_lines: false });
    let data = p.put("abcdef");
    p.check(&[1, data, 6], 6, r#"write(1, "abc"..., 6) = 6"#);
    p.check(&[1, data, 2, 0x20], 6, r#"recvfrom(1, "ab", 2, MSG_TRUNC, NULL, NULL) = 6"#);
    p.check(&[0, 0, 0, 0, data], 0, r#"mount(NULL, NULL, NULL, 0, "abc"...) = 0"#);
    p.check(&[data, data, data, 0], 6, r#"getxattr("abcdef", "abcdef", 0x1000, 0) = 6"#);
}

#[test]
fn a_command_line_shows_its_gaps() {
    let p = &mut Process::new(Abi::X86_64, EVERYTHING);
    let word = p.put("a");
    let (gap, long) = (p.put(words(&[word, UNMAPPED])), p.put(words(&[word; 40])));
    p.check(&[word, gap, gap], 0, r#"execve("a", ["a", ? /* unreadable */], 0x2000) = 0"#);
    p.check(&[word, UNMAPPED, 0], 0, r#"execve("a", 0x7f120000 /* unreadable */, NULL) = 0"#);
    assert!(p.call("execve", &[word, long, 0], 0).ends_with(r#""a", ...], NULL) = 0"#));
}

#[test]
fn data_and_command_lines_are_pointers_unless_asked_for() {
    let p = &mut Process::new(Abi::X86_64, Capture::default());
    let word = p.put("a");
    let list = p.put(words(&[word, 1]));
    p.check(&[word, list, list], 0, r#"execve("a", 0x2000, 0x2000) = 0"#);
    p.check(&[1, word, 1], 1, "write(1, 0x1000, 1) = 1");
    p.check(&[1, list, 1], 1, "writev(1, [{iov_base=0x1000, iov_len=1}], 1) = 1");
    p.check(&[1, 6, 14, word, 216], 0, "setsockopt(1, SOL_TCP, TCP_MD5SIG, 0x1000, 216) = 0");
}

#[test]
fn an_unknown_number_prints_raw() {
    let (decoder, mut decoded) = (Decoder::new(None, EVERYTHING), Decoded::default());
    for (number, name) in [(500, "syscall_0x1f4"), (-1, "syscall_0xffffffff")] {
        let call = Call {
            abi: Abi::X86_64,
            number,
            arguments: [1, 2, 0, 0, 0, 0],
            result: None,
            items: &[],
        };
        decoder.decode(&call, &mut decoded);
        assert_eq!(line(&decoded), format!("{name}(0x1, 0x2, 0, 0, 0, 0) = ?"));
    }
}
