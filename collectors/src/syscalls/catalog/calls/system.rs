//! The calls on the machine as a whole, and on security.

use super::terms::*;

/// The commands that create, load or look up an object.
const BPF_RESULT: Kind =
    switch!(0 { 0 | 5 | 7 | 13 | 14 | 17 | 18 | 19 | 28 | 30 | 32 | 33 | 36 => Fd } else Long);
/// With a flag, it answers a question about itself.
const RULESET: Kind = switch!(2 { 0 => Fd } else Long);

#[rustfmt::skip]
pub const CALLS: &[Signature] = calls! {
    uname [] (buf: Out(Kernel("new_utsname")));
    sysinfo [] (info: Out(Kernel("sysinfo")));
    sethostname [] (name: Chars, len: Uint);
    setdomainname [] (name: Chars, len: Uint);
    getrandom [] (buf: DataOut, buflen: Size, flags: Named(&RANDOM));
    syslog [] (type: Int, bufp: Pointer, len: Int);
    sysfs [] (option: Int, arg1: Hex, arg2: Hex);
    reboot [] (magic: Bits, magic2: Bits, cmd: Bits, arg: Pointer);
    vhangup [] ();
    iopl [] (level: Int);
    ioperm [] (from: Hex, num: Hex, turn_on: Int);

    // A module's parameters and a kernel's command line can hold secrets.
    init_module [] (module_image: Pointer, len: Size, param_values: Secret);
    finit_module [DESC] (fd: Fd, param_values: Secret, flags: Bits);
    delete_module [] (name: Path, flags: Named(&STATUS));
    kexec_load [] (entry: Pointer, nr_segments: Size, segments: Pointer, flags: Hex);
    kexec_file_load [DESC] (kernel_fd: Fd, initrd_fd: Fd, cmdline_len: Size, cmdline: Secret, flags: Hex);

    bpf [DESC] (cmd: Enum("bpf_cmd"), attr: Pointer, size: Uint) -> BPF_RESULT;
    perf_event_open [DESC] (attr: Versioned("perf_event_attr", AtOffset(4)), pid: Int, cpu: Int, group_fd: Fd, flags: Named(&PERF)) -> Fd;
    uprobe [] ();
    uretprobe [] ();

    add_key [] (type: Path, description: Path, payload: Data, plen: Size, keyring: Int);
    request_key [] (type: Path, description: Path, callout_info: Secret, dest_keyring: Int);
    keyctl [] (operation: Named(&KEYCTL), arg2: Hex, arg3: Hex, arg4: Hex, arg5: Hex);
    seccomp [] (operation: Named(&SECCOMP), flags: Bits, args: Pointer);
    landlock_create_ruleset [DESC] (attr: Versioned("landlock_ruleset_attr", NextArgument), size: Size, flags: Bits) -> RULESET;
    landlock_add_rule [DESC] (ruleset_fd: Fd, rule_type: Enum("landlock_rule_type"), rule_attr: Pointer, flags: Bits);
    landlock_restrict_self [DESC] (ruleset_fd: Fd, flags: Bits);
    lsm_get_self_attr [] (attr: Uint, ctx: Pointer, size: InOut(Integer), flags: Bits);
    lsm_set_self_attr [] (attr: Uint, ctx: Pointer, size: Uint, flags: Bits);
    lsm_list_modules [] (ids: Pointer, size: InOut(Integer), flags: Bits);

    // These keep their numbers, but Linux has dropped them or never had them.
    _sysctl [] (args: Pointer);
    create_module [] (name: Pointer, size: Size);
    get_kernel_syms [] (table: Pointer);
    query_module [] (name: Pointer, which: Int, buf: Pointer, bufsize: Size, ret: Pointer);
    nfsservctl [] (cmd: Int, argp: Pointer, resp: Pointer);
    lookup_dcookie [] (cookie: Offset, buffer: Pointer, len: Size);
    getpmsg [NETWORK] (fildes: Int, ctlptr: Pointer, dataptr: Pointer, bandp: Pointer, flagsp: Pointer);
    putpmsg [NETWORK] (fildes: Int, ctlptr: Pointer, dataptr: Pointer, band: Int, flags: Bits);
    epoll_ctl_old [] (epfd: Int, op: Int, fd: Int, event: Pointer);
    epoll_wait_old [] (epfd: Int, events: Pointer, maxevents: Int, timeout: Int);
    afs_syscall [] ();
    security [] ();
    tuxcall [] ();
    vserver [] ();
};
