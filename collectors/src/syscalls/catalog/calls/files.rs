//! The calls on files by name, on their attributes, and on mounts.

use super::terms::*;

/// `O_CREAT` and `__O_TMPFILE`.
const CREATES: u64 = 0o100 | 0o2000_0000;
/// Only character and block devices have a number.
const NODE_DEVICE: Kind = switch!(1 & 0o170_000 { 0o20_000 | 0o60_000 => Device } else Unused);
const NODE_DEVICE_AT: Kind = switch!(2 & 0o170_000 { 0o20_000 | 0o60_000 => Device } else Unused);
const SETTING: Kind = switch!(1 { 1 => Secret, 3 | 4 => Path } else Pointer);

#[rustfmt::skip]
pub const CALLS: &[Signature] = calls! {
    open [FILE DESC] (pathname: Path, flags: Named(&OPEN), mode: If(1, CREATES, &Mode)) -> Fd;
    openat [FILE DESC] (dirfd: Dir, pathname: Path, flags: Named(&OPEN), mode: If(2, CREATES, &Mode)) -> Fd;
    openat2 [FILE DESC] (dirfd: Dir, pathname: Path, how: Versioned("open_how", NextArgument), size: Size) -> Fd;
    creat [FILE DESC] (pathname: Path, mode: Mode) -> Fd;
    name_to_handle_at [FILE DESC] (dirfd: Dir, pathname: Path, handle: Pointer, mount_id: Pointer, flags: Named(&AT_HANDLE));
    open_by_handle_at [DESC] (mount_fd: Dir, handle: Pointer, flags: Named(&OPEN)) -> Fd;

    access [FILE] (pathname: Path, mode: Named(&ACCESS));
    faccessat [FILE DESC] (dirfd: Dir, pathname: Path, mode: Named(&ACCESS));
    faccessat2 [FILE DESC] (dirfd: Dir, pathname: Path, mode: Named(&ACCESS), flags: Named(&AT_ACCESS));
    stat [FILE] (pathname: Path, statbuf: Out(Stat));
    lstat [FILE] (pathname: Path, statbuf: Out(Stat));
    fstat [DESC] (fd: Fd, statbuf: Out(Stat));
    newfstatat [FILE DESC] (dirfd: Dir, pathname: Path, statbuf: Out(Stat), flags: Named(&AT));
    statx [FILE DESC] (dirfd: Dir, pathname: Path, flags: Named(&AT_STATX), mask: Named(&STATX), statxbuf: Out(Statx));
    statfs [FILE] (path: Path, buf: Out(Kernel("statfs")));
    fstatfs [DESC] (fd: Fd, buf: Out(Kernel("statfs")));
    ustat [] (dev: Device, ubuf: Out(Kernel("ustat")));
    readlink [FILE] (pathname: Path, buf: CharsOut, bufsiz: Int);
    readlinkat [FILE DESC] (dirfd: Dir, pathname: Path, buf: CharsOut, bufsiz: Int);

    getcwd [FILE] (buf: PathOut, size: Size);
    chdir [FILE] (path: Path);
    fchdir [DESC] (fd: Fd);
    chroot [FILE] (path: Path);
    fchroot [DESC] (fd: Fd, flags: Bits);
    umask [] (mask: Mode) -> Mode;

    mkdir [FILE] (pathname: Path, mode: Mode);
    mkdirat [FILE DESC] (dirfd: Dir, pathname: Path, mode: Mode);
    mknod [FILE] (pathname: Path, mode: FileMode, dev: NODE_DEVICE);
    mknodat [FILE DESC] (dirfd: Dir, pathname: Path, mode: FileMode, dev: NODE_DEVICE_AT);
    rmdir [FILE] (pathname: Path);
    unlink [FILE] (pathname: Path);
    unlinkat [FILE DESC] (dirfd: Dir, pathname: Path, flags: Named(&AT));
    rename [FILE] (oldpath: Path, newpath: Path);
    renameat [FILE DESC] (olddirfd: Dir, oldpath: Path, newdirfd: Dir, newpath: Path);
    renameat2 [FILE DESC] (olddirfd: Dir, oldpath: Path, newdirfd: Dir, newpath: Path, flags: Named(&RENAME));
    link [FILE] (oldpath: Path, newpath: Path);
    linkat [FILE DESC] (olddirfd: Dir, oldpath: Path, newdirfd: Dir, newpath: Path, flags: Named(&AT));
    symlink [FILE] (target: Path, linkpath: Path);
    symlinkat [FILE DESC] (target: Path, newdirfd: Dir, linkpath: Path);
    truncate [FILE] (path: Path, length: Long);

    chmod [FILE] (pathname: Path, mode: Mode);
    fchmod [DESC] (fd: Fd, mode: Mode);
    fchmodat [FILE DESC] (dirfd: Dir, pathname: Path, mode: Mode);
    fchmodat2 [FILE DESC] (dirfd: Dir, pathname: Path, mode: Mode, flags: Named(&AT));
    chown [FILE] (pathname: Path, owner: Id, group: Id);
    lchown [FILE] (pathname: Path, owner: Id, group: Id);
    fchown [DESC] (fd: Fd, owner: Id, group: Id);
    fchownat [FILE DESC] (dirfd: Dir, pathname: Path, owner: Id, group: Id, flags: Named(&AT));
    utime [FILE] (filename: Path, times: In(Kernel("utimbuf")));
    utimes [FILE] (filename: Path, times: In(Timevals));
    futimesat [FILE DESC] (dirfd: Dir, pathname: Path, times: In(Timevals));
    utimensat [FILE DESC] (dirfd: Dir, pathname: Path, times: In(Timespecs), flags: Named(&AT));
    file_getattr [FILE DESC] (dirfd: Dir, pathname: Path, attr: Pointer, size: Size, flags: Named(&AT));
    file_setattr [FILE DESC] (dirfd: Dir, pathname: Path, attr: Versioned("file_attr", NextArgument), size: Size, flags: Named(&AT));

    setxattr [FILE] (path: Path, name: Path, value: Data, size: Size, flags: Named(&XATTR));
    lsetxattr [FILE] (path: Path, name: Path, value: Data, size: Size, flags: Named(&XATTR));
    fsetxattr [DESC] (fd: Fd, name: Path, value: Data, size: Size, flags: Named(&XATTR));
    setxattrat [FILE DESC] (dirfd: Dir, path: Path, flags: Named(&AT), name: Path, args: Versioned("xattr_args", NextArgument), size: Size);
    getxattr [FILE] (path: Path, name: Path, value: DataOut, size: Size);
    lgetxattr [FILE] (path: Path, name: Path, value: DataOut, size: Size);
    fgetxattr [DESC] (fd: Fd, name: Path, value: DataOut, size: Size);
    getxattrat [FILE DESC] (dirfd: Dir, path: Path, flags: Named(&AT), name: Path, args: Versioned("xattr_args", NextArgument), size: Size);
    listxattr [FILE] (path: Path, list: DataOut, size: Size);
    llistxattr [FILE] (path: Path, list: DataOut, size: Size);
    flistxattr [DESC] (fd: Fd, list: DataOut, size: Size);
    listxattrat [FILE DESC] (dirfd: Dir, path: Path, flags: Named(&AT), list: DataOut, size: Size);
    removexattr [FILE] (path: Path, name: Path);
    lremovexattr [FILE] (path: Path, name: Path);
    fremovexattr [DESC] (fd: Fd, name: Path);
    removexattrat [FILE DESC] (dirfd: Dir, path: Path, flags: Named(&AT), name: Path);

    inotify_init [DESC] () -> Fd;
    inotify_init1 [DESC] (flags: Named(&INOTIFY_INIT)) -> Fd;
    inotify_add_watch [FILE DESC] (fd: Fd, pathname: Path, mask: Named(&INOTIFY));
    inotify_rm_watch [DESC] (fd: Fd, wd: Int);
    fanotify_init [DESC] (flags: Named(&FANOTIFY_INIT), event_f_flags: Named(&OPEN)) -> Fd;
    fanotify_mark [FILE DESC] (fanotify_fd: Fd, flags: Named(&FANOTIFY_MARK), mask: WideNamed(&FANOTIFY), dirfd: Dir, pathname: Path);

    // A mount's options can hold a password.
    mount [FILE] (source: Path, target: Path, filesystemtype: Path, mountflags: Named(&MOUNT), data: Secret);
    umount2 [FILE] (target: Path, flags: Named(&UNMOUNT));
    pivot_root [FILE] (new_root: Path, put_old: Path);
    open_tree [FILE DESC] (dirfd: Dir, path: Path, flags: Named(&OPEN_TREE)) -> Fd;
    open_tree_attr [FILE DESC] (dirfd: Dir, path: Path, flags: Named(&OPEN_TREE), attr: Versioned("mount_attr", NextArgument), size: Size) -> Fd;
    move_mount [FILE DESC] (from_dirfd: Dir, from_path: Path, to_dirfd: Dir, to_path: Path, flags: Named(&MOVE_MOUNT));
    mount_setattr [FILE DESC] (dirfd: Dir, path: Path, flags: Named(&AT), attr: Versioned("mount_attr", NextArgument), size: Size);
    fsopen [DESC] (fsname: Path, flags: Named(&FSOPEN)) -> Fd;
    fsconfig [FILE DESC] (fd: Fd, cmd: Enum("fsconfig_command"), key: Path, value: SETTING, aux: Int);
    fsmount [DESC] (fsfd: Fd, flags: Named(&FSMOUNT), attr_flags: Named(&MOUNT_ATTRIBUTES)) -> Fd;
    fspick [FILE DESC] (dirfd: Dir, path: Path, flags: Named(&FSPICK)) -> Fd;
    statmount [] (req: Versioned("mnt_id_req", AtOffset(0)), buf: Pointer, bufsize: Size, flags: Bits);
    listmount [] (req: Versioned("mnt_id_req", AtOffset(0)), mnt_ids: Pointer, nr_mnt_ids: Size, flags: Bits);
    quotactl [FILE] (cmd: Bits, special: Path, id: Int, addr: Pointer);
    quotactl_fd [DESC] (fd: Fd, cmd: Bits, id: Int, addr: Pointer);
    swapon [FILE] (path: Path, swapflags: Bits);
    swapoff [FILE] (path: Path);
    acct [FILE] (filename: Path);
    uselib [FILE] (library: Path);
};
