//! The calls on memory, and those of System V and POSIX that pass it between processes.

use super::terms::*;

/// `MREMAP_FIXED`.
const MOVES_TO: u64 = 2;
/// `O_CREAT`.
const CREATES: u64 = 0o100;

#[rustfmt::skip]
pub const CALLS: &[Signature] = calls! {
    brk [MEMORY] (addr: Pointer) -> Hex;
    mmap [DESC MEMORY] (addr: Pointer, length: Size, prot: Named(&PROTECTION), flags: Named(&MAP), fd: Fd, offset: Hex) -> Hex;
    munmap [MEMORY] (addr: Pointer, length: Size);
    mremap [MEMORY] (old_address: Pointer, old_size: Size, new_size: Size, flags: Named(&REMAP), new_address: If(3, MOVES_TO, &Pointer)) -> Hex;
    mprotect [MEMORY] (addr: Pointer, len: Size, prot: Named(&PROTECTION));
    pkey_mprotect [MEMORY] (addr: Pointer, len: Size, prot: Named(&PROTECTION), pkey: Int);
    pkey_alloc [] (flags: Bits, access_rights: Named(&KEY_RIGHTS));
    pkey_free [] (pkey: Int);
    mseal [MEMORY] (addr: Pointer, len: Size, flags: Hex);
    msync [MEMORY SYNC] (addr: Pointer, length: Size, flags: Named(&MSYNC));
    madvise [MEMORY] (addr: Pointer, length: Size, advice: Named(&MEMORY_ADVICE));
    mincore [MEMORY] (addr: Pointer, length: Size, vec: Pointer);
    mlock [MEMORY] (addr: Pointer, len: Size);
    mlock2 [MEMORY] (addr: Pointer, len: Size, flags: Named(&MLOCK));
    munlock [MEMORY] (addr: Pointer, len: Size);
    mlockall [MEMORY] (flags: Named(&MLOCK_ALL));
    munlockall [MEMORY] ();
    remap_file_pages [MEMORY] (addr: Pointer, size: Size, prot: Named(&PROTECTION), pgoff: Size, flags: Named(&MAP));
    map_shadow_stack [MEMORY] (addr: Pointer, size: Size, flags: Bits) -> Hex;
    memfd_create [DESC] (name: Path, flags: Named(&MEMFD)) -> Fd;
    memfd_secret [DESC] (flags: Named(&STATUS)) -> Fd;
    userfaultfd [DESC] (flags: Named(&USERFAULTFD)) -> Fd;
    membarrier [] (cmd: Enum("membarrier_cmd"), flags: Bits, cpu_id: Int);

    mbind [MEMORY] (addr: Pointer, len: Size, mode: Named(&MEMORY_POLICY), nodemask: Pointer, maxnode: Size, flags: Named(&PAGE_MOVE));
    set_mempolicy [MEMORY] (mode: Named(&MEMORY_POLICY), nodemask: Pointer, maxnode: Size);
    get_mempolicy [MEMORY] (mode: Out(Integer), nodemask: Pointer, maxnode: Size, addr: Pointer, flags: Named(&POLICY_QUERY));
    set_mempolicy_home_node [MEMORY] (start: Pointer, len: Size, home_node: Size, flags: Hex);
    migrate_pages [MEMORY] (pid: Int, maxnode: Size, old_nodes: Pointer, new_nodes: Pointer);
    move_pages [MEMORY] (pid: Int, count: Size, pages: Pointer, nodes: Pointer, status: Pointer, flags: Named(&PAGE_MOVE));

    // What these two move is the memory of a process that isn't being traced.
    process_vm_readv [] (pid: Int, local_iov: Iovecs(Neither), liovcnt: Size, remote_iov: Iovecs(Neither), riovcnt: Size, flags: Hex);
    process_vm_writev [] (pid: Int, local_iov: Iovecs(Neither), liovcnt: Size, remote_iov: Iovecs(Neither), riovcnt: Size, flags: Hex);
    process_madvise [DESC] (pidfd: Fd, iovec: Iovecs(Neither), vlen: Size, advice: Named(&MEMORY_ADVICE), flags: Bits);
    process_mrelease [DESC] (pidfd: Fd, flags: Bits);

    shmget [IPC] (key: Named(&IPC_KEY), size: Size, shmflg: Named(&IPC_GET));
    shmat [IPC MEMORY] (shmid: Int, shmaddr: Pointer, shmflg: Named(&ATTACH)) -> Hex;
    shmdt [IPC MEMORY] (shmaddr: Pointer);
    shmctl [IPC] (shmid: Int, cmd: Named(&IPC_CONTROL), buf: Pointer);
    semget [IPC] (key: Named(&IPC_KEY), nsems: Int, semflg: Named(&IPC_GET));
    semop [IPC IDLE] (semid: Int, sops: Pointer, nsops: Uint);
    semtimedop [IPC IDLE] (semid: Int, sops: Pointer, nsops: Uint, timeout: In(Timespec));
    semctl [IPC] (semid: Int, semnum: Int, cmd: Named(&SEMAPHORE_CONTROL), arg: Hex);
    msgget [IPC] (key: Named(&IPC_KEY), msgflg: Named(&IPC_GET));
    msgsnd [IPC] (msqid: Int, msgp: Pointer, msgsz: Size, msgflg: Named(&QUEUE));
    msgrcv [IPC IDLE] (msqid: Int, msgp: Pointer, msgsz: Size, msgtyp: Long, msgflg: Named(&QUEUE));
    msgctl [IPC] (msqid: Int, cmd: Named(&IPC_CONTROL), buf: Pointer);

    mq_open [DESC] (name: Path, oflag: Named(&OPEN), mode: If(1, CREATES, &Mode), attr: If(1, CREATES, &Pointer)) -> Fd;
    mq_unlink [] (name: Path);
    mq_timedsend [DESC] (mqdes: Fd, msg_ptr: Data, msg_len: Size, msg_prio: Uint, abs_timeout: In(Timespec));
    mq_timedreceive [DESC IDLE] (mqdes: Fd, msg_ptr: DataOut, msg_len: Size, msg_prio: Out(Integer), abs_timeout: In(Timespec));
    mq_notify [DESC] (mqdes: Fd, sevp: Pointer);
    mq_getsetattr [DESC] (mqdes: Fd, newattr: In(Kernel("mq_attr")), oldattr: Out(Kernel("mq_attr")));
};
