//! What differs between the ABIs. The layouts are those of each one's kernel headers.

use super::*;

#[test]
#[rustfmt::skip]
fn arm64_has_its_own_flags_order_and_layouts() {
    let p = &mut Process::new(Abi::Arm64, EVERYTHING);
    let path = p.put("a");
    p.check(&[AT_FDCWD, path, 0o140_000], 3, r#"openat(AT_FDCWD, "a", O_RDONLY|O_NOFOLLOW|O_DIRECTORY) = 3"#);
    p.check(&[0x28_0000, 1, 2, 3, 4], 9, "clone(child_stack=0x1, flags=CLONE_SETTLS|CLONE_CHILD_CLEARTID, tls=0x3, child_tidptr=0x4) = 9");
    let stat = p.gets(words(&[0, 0, 0o41_777, 0, 0, 0, 4096]));
    p.check(&[3, stat], 0, "fstat(3, {st_mode=S_IFDIR|S_ISVTX|0777, st_size=4096, ...}) = 0");
    let event = p.put(words(&[1, 7]));
    p.check(&[3, 1, 4, event], 0, "epoll_ctl(3, EPOLL_CTL_ADD, 4, {events=EPOLLIN, data={u32=7, u64=7}}) = 0");
}

#[test]
#[rustfmt::skip]
fn x86_splits_offsets_and_narrows_words() {
    let p = &mut Process::new(Abi::X86, EVERYTHING);
    let data = p.put("hi");
    p.check(&[3, data, 2, 5, 1], 2, r#"pwrite64(3, "hi", 2, 4294967301) = 2"#);
    p.check(&[3, 0xffff_ffff, 2], 0, "lseek(3, -1, SEEK_END) = 0");
    let position = p.gets(words(&[1 << 32 | 5]));
    p.check(&[3, 1, 5, position, 0], 0, "_llseek(3, 4294967301, [4294967301], SEEK_SET) = 0");
    p.check(&[0, 1, 0, 2, 3, 2], -0x800_0000, "mmap2(NULL, 1, PROT_NONE, MAP_PRIVATE, 3, 0x2000) = 0xf8000000");
    p.check(&[0x10], 0x20, "mmap(0x10) = 0x20");
    p.check(&[0xffff], 0, "setuid(-1) = 0");
    p.check(&[0xffff], 0, "setuid32(65535) = 0");
    let time = p.put(ints(&[1, 2, 3, 0xdead]));
    p.check(&[1, time], 0, "clock_settime(CLOCK_MONOTONIC, {tv_sec=1, tv_nsec=2}) = 0");
    p.check(&[1, time], 0, "clock_settime64(CLOCK_MONOTONIC, {tv_sec=8589934593, tv_nsec=3}) = 0");
    let stat = p.gets(ints(&[0, 0, 0, 0, 0o100_600, 0, 0, 0, 0, 0, 0, 77, 0]));
    p.check(&[3, stat], 0, "fstat64(3, {st_mode=S_IFREG|0600, st_size=77, ...}) = 0");
    let iovec = p.put(ints(&[data as u32, 2]));
    let control = p.put(ints(&[16, 1, 1, 7]));
    let header = p.put(ints(&[0, 0, iovec as u32, 1, control as u32, 16, 0]));
    p.check(&[3, header, 0], 2, r#"sendmsg(3, {msg_name=NULL, msg_namelen=0, msg_iov=[{iov_base="hi", iov_len=2}], msg_iovlen=1, msg_control=[{cmsg_len=16, cmsg_level=SOL_SOCKET, cmsg_type=SCM_RIGHTS, cmsg_data=[7]}], msg_controllen=16, msg_flags=0}, 0) = 2"#);
    p.check(&[1, 2], -38, "stty(0x1, 0x2, 0, 0, 0, 0) = -1 ENOSYS (Function not implemented)");
}

#[test]
#[rustfmt::skip]
fn arm_starts_an_offset_at_an_even_register() {
    let p = &mut Process::new(Abi::Arm, EVERYTHING);
    p.check(&[3, 9, 5, 1], 0, "ftruncate64(3, 4294967301) = 0");
    p.check(&[3, 9, 5, 0, 8], 0, "readahead(3, 5, 8) = 0");
    p.check(&[3, 0, 0, 5, 1, 8], 0, "preadv2(3, NULL, 0, 4294967301, RWF_NOWAIT) = 0");
    p.check(&[3, 2, 5, 0, 6, 0], 0, "sync_file_range2(3, SYNC_FILE_RANGE_WRITE, 5, 6) = 0");
}

/// As strace 6.1 names them.
#[test]
fn an_ioctl_request_that_takes_a_long_has_another_number_in_32_bits() {
    for (abi, request, name) in [
        (Abi::X86_64, 0x8008_6601, "FS_IOC_GETFLAGS"),
        (Abi::X86, 0x8008_6601, "_IOC(_IOC_READ, 0x66, 0x1, 0x8)"),
        (Abi::X86, 0x8004_6601, "FS_IOC32_GETFLAGS"),
        (Abi::X86, 0x4004_6602, "FS_IOC32_SETFLAGS"),
        (Abi::X86_64, 0x8008_1272, "BLKGETSIZE64"),
        (Abi::X86, 0x8004_1272, "BLKGETSIZE64"),
        (Abi::X86, 0x8008_1272, "_IOC(_IOC_READ, 0x12, 0x72, 0x8)"),
    ] {
        Process::new(abi, EVERYTHING).check(
            &[3, request, 0x10],
            0,
            &format!("ioctl(3, {name}, 0x10) = 0"),
        );
    }
}
