//! How the running kernel differs from others. The capability layer fills a [`Layout`] from BTF,
//! and each program gets it as a read-only global, so the verifier prunes what the kernel lacks.

use bytemuck::{Pod, Zeroable};

/// What a program expects to find at a field's offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Pointer,
    /// An integer of at least this many bytes; the low ones are read.
    Integer(u32),
    /// A bit field. Its offset is in bits.
    Bit,
    /// An array or struct that is copied or indexed.
    Inline,
}

/// Where to look for a field.
#[derive(Clone, Copy, Debug)]
pub struct Spec {
    pub parent: &'static str,
    /// The names that it has had, or has on each architecture. The first that exists is taken.
    pub paths: &'static [&'static str],
    pub shape: Shape,
}

macro_rules! fields {
    ($($parent:literal { $($field:ident: $shape:expr => $($path:literal)|+,)* })*) => {
        /// A kernel field that some program reads.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Field { $($($field,)*)* }

        impl Field {
            pub const COUNT: usize = [$($(Self::$field,)*)*].len();
            pub const ALL: [Self; Self::COUNT] = [$($(Self::$field,)*)*];

            pub const fn spec(self) -> Spec {
                use Shape::{Bit, Inline, Integer, Pointer};
                match self {
                    $($(Self::$field => Spec { parent: $parent, paths: &[$($path),+], shape: $shape },)*)*
                }
            }
        }
    };
}

/// No real load has such an offset.
const FIRST_MARK: isize = -0x7000;

impl Field {
    /// The offset of a load from this field, until the loader puts the real one in its place. That
    /// saves three instructions over reading it from the global.
    #[inline(always)]
    pub const fn mark(self) -> isize {
        FIRST_MARK + 8 * self as isize
    }

    pub fn of_mark(offset: i16) -> Option<Self> {
        let index = usize::try_from(isize::from(offset) - FIRST_MARK).ok()? / 8;
        Self::ALL.get(index).copied().filter(|field| field.mark() == offset.into())
    }
}

fields! {
    "task_struct" {
        TaskState: Integer(4) => "__state" | "state",
        TaskFlags: Integer(4) => "flags",
        TaskCompat: Integer(4) => "thread_info.status" | "thread_info.flags",
        TaskTid: Integer(4) => "pid",
        TaskPid: Integer(4) => "tgid",
        TaskName: Inline => "comm",
        TaskIds: Pointer => "thread_pid",
        TaskLeader: Pointer => "group_leader",
        TaskStartTime: Integer(8) => "start_time",
        TaskExecs: Integer(4) => "self_exec_id",
        TaskCgroups: Pointer => "cgroups",
        TaskQueue: Pointer => "se.cfs_rq",
        TaskOnQueue: Integer(1) => "on_rq",
        TaskDelayed: Integer(1) => "se.sched_delayed",
        TaskRunDelay: Integer(8) => "sched_info.run_delay",
        TaskLastQueued: Integer(8) => "sched_info.last_queued",
        TaskLastArrival: Integer(8) => "sched_info.last_arrival",
        TaskRuns: Integer(4) => "sched_info.pcount",
        TaskRunTime: Integer(8) => "se.sum_exec_runtime",
        TaskEarlierRunTime: Integer(8) => "se.prev_sum_exec_runtime",
        TaskRunTimeUntil: Integer(8) => "se.exec_start",
        TaskPriority: Integer(4) => "prio",
        TaskRealTimeQueue: Pointer => "rt.rt_rq",
        TaskDeadline: Integer(8) => "dl.deadline",
        TaskRelativeDeadline: Integer(8) => "dl.dl_deadline",
        TaskAwaitsPeriod: Bit => "dl.dl_throttled",
        TaskDiskReads: Integer(8) => "ioac.read_bytes",
        TaskDiskWrites: Integer(8) => "ioac.write_bytes",
        TaskDirtied: Integer(4) => "nr_dirtied",
        TaskMemory: Pointer => "mm",
        TaskRings: Pointer => "io_uring",
        TaskVoluntary: Integer(8) => "nvcsw",
        TaskInvoluntary: Integer(8) => "nivcsw",
        TaskInIowait: Bit => "in_iowait",
        TaskSleptUninterruptibly: Bit => "sched_contributes_to_load",
        TaskInMemstall: Bit => "in_memstall",
        TaskFrozen: Bit => "frozen",
        TaskReclaim: Pointer => "reclaim_state",
        TaskStack: Pointer => "stack",
        TaskStackPointer: Integer(8) => "thread.sp" | "thread.cpu_context.sp",
        TaskThreadPointer: Integer(8) => "thread.fsbase" | "thread.uw.tp_value",
        TaskFiles: Pointer => "files",
        TaskLookup: Pointer => "nameidata",
        TaskParent: Pointer => "real_parent",
        TaskRoots: Pointer => "fs",
        TaskSignals: Pointer => "signal",
        TaskExitCode: Integer(4) => "exit_code",
    }
    "pt_regs" {
        RegsCall: Integer(4) => "orig_ax" | "syscallno",
        RegsResult: Integer(8) => "ax" | "regs[0]",
        RegsStack: Integer(8) => "sp",
        RegsInstruction: Integer(8) => "ip" | "pc",
        RegsFrame: Integer(8) => "bp" | "regs[29]",
        RegsLink: Integer(8) => "ip" | "regs[30]",
        RegsParameter: Integer(8) => "di" | "regs[0]",
        RegsArgument: Integer(8) => "di" | "orig_x0",
        RegsArgument1: Integer(8) => "si" | "regs[1]",
        RegsArgument2: Integer(8) => "dx" | "regs[2]",
        RegsArgument3: Integer(8) => "r10" | "regs[3]",
        RegsArgument4: Integer(8) => "r8" | "regs[4]",
        RegsArgument5: Integer(8) => "r9" | "regs[5]",
        RegsCompatArgument: Integer(8) => "bx" | "orig_x0",
        RegsCompatArgument1: Integer(8) => "cx" | "regs[1]",
        RegsCompatArgument3: Integer(8) => "si" | "regs[3]",
        RegsCompatArgument4: Integer(8) => "di" | "regs[4]",
        RegsCompatArgument5: Integer(8) => "bp" | "regs[5]",
    }
    "pid" {
        PidLevel: Integer(4) => "level",
        PidNumbers: Inline => "numbers",
    }
    "pid_namespace" {
        NamespaceInode: Integer(4) => "ns.inum",
    }
    "css_set" {
        SetUnified: Pointer => "dfl_cgrp",
        SetCpu: Pointer => "subsys[cpu_cgrp_id]",
        SetMemory: Pointer => "subsys[memory_cgrp_id]",
    }
    "mem_cgroup" {
        FileRefaults: Integer(8) =>
            "vmstats[WORKINGSET_REFAULT_FILE].counter" | "vmstats.state[WORKINGSET_REFAULT_FILE]",
        SwapRefaults: Integer(8) =>
            "vmstats[WORKINGSET_REFAULT_ANON].counter" | "vmstats.state[WORKINGSET_REFAULT_ANON]",
    }
    "cgroup_subsys_state" {
        CssCgroup: Pointer => "cgroup",
    }
    "cgroup" {
        CgroupLevel: Integer(4) => "level",
        CgroupNode: Pointer => "kn",
        CgroupParent: Pointer => "self.parent",
        CgroupHierarchy: Pointer => "root",
    }
    "cgroup_root" {
        HierarchyId: Integer(4) => "hierarchy_id",
        HierarchyControllers: Integer(4) => "subsys_mask",
    }
    "kernfs_node" {
        NodeId: Integer(8) => "id",
        NodeName: Pointer => "name",
    }
    "cfs_rq" {
        QueueCpu: Pointer => "rq",
        QueueThrottleCount: Integer(4) => "throttle_count",
        QueueThrottleClock: Integer(8) =>
            "throttled_clock_self_time" | "throttled_clock_pelt_time" | "throttled_clock_task_time",
        QueueThrottledSince: Integer(8) => "throttled_clock_self",
    }
    "rq" {
        CpuClock: Integer(8) => "clock",
        CpuTaskClock: Integer(8) => "clock_task",
        CpuNumber: Integer(4) => "cpu",
        CpuCurrent: Pointer => "curr",
    }
    "files_struct" {
        FilesTable: Pointer => "fdt",
    }
    "fdtable" {
        TableSize: Integer(4) => "max_fds",
        TableFiles: Pointer => "fd",
    }
    "file" {
        FileInode: Pointer => "f_inode",
        FileFlags: Integer(4) => "f_flags",
        FilePath: Inline => "f_path",
        FilePrivate: Pointer => "private_data",
    }
    "signal_struct" {
        SignalsExec: Pointer => "group_exec_task" | "group_exit_task",
    }
    "fs_struct" {
        RootsRoot: Inline => "root",
    }
    "vfsmount" {
        MountRoot: Pointer => "mnt_root",
    }
    "mount" {
        MountPublic: Inline => "mnt",
        MountParent: Pointer => "mnt_parent",
        MountPoint: Pointer => "mnt_mountpoint",
    }
    "nameidata" {
        LookupDentry: Pointer => "path.dentry",
    }
    "dentry" {
        DentryInode: Pointer => "d_inode",
        DentrySuper: Pointer => "d_sb",
        DentryParent: Pointer => "d_parent",
        DentryName: Pointer => "d_name.name",
        DentryHashed: Pointer => "d_hash.pprev",
        DentryOperations: Pointer => "d_op",
    }
    "dentry_operations" {
        OperationsName: Pointer => "d_dname",
    }
    "inode" {
        InodeNumber: Integer(8) => "i_ino",
        InodeMode: Integer(2) => "i_mode",
        InodeDevice: Integer(4) => "i_rdev",
        InodeSuper: Pointer => "i_sb",
        InodeLocks: Pointer => "i_flctx",
    }
    "file_lock_context" {
        LocksFlock: Inline => "flc_flock",
        LocksPosix: Inline => "flc_posix",
    }
    "file_lock" {
        LockEntry: Inline => "c.flc_list" | "fl_list",
        LockWaiters: Inline => "c.flc_blocked_requests" | "fl_blocked_requests",
        LockWaiting: Inline => "c.flc_blocked_member" | "fl_blocked_member",
        LockOwner: Pointer => "c.flc_owner" | "fl_owner",
        LockFile: Pointer => "c.flc_file" | "fl_file",
        LockPid: Integer(4) => "c.flc_pid" | "fl_pid",
    }
    "mutex" {
        MutexOwner: Integer(8) => "owner.counter",
        MutexQueue: Pointer => "wait_list.next" | "first_waiter",
    }
    "rw_semaphore" {
        SemaphoreOwner: Integer(8) => "owner.counter",
        SemaphoreQueue: Pointer => "wait_list.next" | "first_waiter",
    }
    "mutex_waiter" {
        WaiterTask: Pointer => "task",
    }
    "request" {
        RequestQueue: Pointer => "q",
        RequestDisk: Pointer => "rq_disk",
        RequestFlags: Integer(4) => "cmd_flags",
        RequestBio: Pointer => "bio",
        RequestStart: Integer(8) => "start_time_ns",
    }
    "request_queue" {
        QueueDisk: Pointer => "disk",
    }
    "gendisk" {
        DiskName: Inline => "disk_name",
    }
    "bio" {
        BioGroup: Pointer => "bi_blkg",
    }
    "blkcg_gq" {
        GroupController: Pointer => "blkcg",
    }
    "blkcg" {
        ControllerCgroup: Pointer => "css.cgroup",
    }
    "super_block" {
        SuperMagic: Integer(4) => "s_magic",
        SuperDevice: Integer(4) => "s_dev",
        SuperFrozen: Integer(2) => "s_writers.frozen",
    }
    "socket" {
        SocketState: Pointer => "sk",
        SocketWaiters: Inline => "wq.wait.head",
    }
    "socket_alloc" {
        SocketInode: Inline => "vfs_inode",
    }
    "sock" {
        SockFamily: Integer(2) => "__sk_common.skc_family",
        SockProtocol: Integer(2) => "sk_protocol",
        SockLocalPort: Integer(2) => "__sk_common.skc_num",
        SockRemotePort: Integer(2) => "__sk_common.skc_dport",
        SockLocal: Integer(4) => "__sk_common.skc_rcv_saddr",
        SockRemote: Integer(4) => "__sk_common.skc_daddr",
        SockLocal6: Inline => "__sk_common.skc_v6_rcv_saddr",
        SockRemote6: Inline => "__sk_common.skc_v6_daddr",
        SockState: Integer(1) => "__sk_common.skc_state",
        SockNetwork: Pointer => "__sk_common.skc_net.net",
        SockType: Integer(2) => "sk_type",
        SockShutdown: Integer(1) => "sk_shutdown",
        SockError: Integer(4) => "sk_err",
        SockSocket: Pointer => "sk_socket",
        SockUserData: Pointer => "sk_user_data",
        SockAccepting: Integer(4) => "sk_ack_backlog",
        SockBacklog: Integer(4) => "sk_max_ack_backlog",
        SockDrops: Integer(4) => "sk_drops.counter",
        SockQueueLength: Integer(4) => "sk_receive_queue.qlen",
        SockQueueHead: Pointer => "sk_receive_queue.next",
        SockQueueTail: Pointer => "sk_receive_queue.prev",
    }
    "net" {
        NetworkInode: Integer(4) => "ns.inum",
    }
    "sk_buff" {
        PacketHead: Pointer => "head",
        PacketNetwork: Integer(2) => "network_header",
        PacketTransport: Integer(2) => "transport_header",
    }
    "tcp_sock" {
        TcpWritten: Integer(4) => "write_seq",
        TcpNext: Integer(4) => "snd_nxt",
        TcpUnacknowledged: Integer(4) => "snd_una",
        TcpExpected: Integer(4) => "rcv_nxt",
        TcpRead: Integer(4) => "copied_seq",
        TcpWindow: Integer(4) => "snd_wnd",
        TcpWindowUpdate: Integer(4) => "snd_wl1",
        TcpBytesSent: Integer(4) => "bytes_sent",
        TcpBytesResent: Integer(4) => "bytes_retrans",
        TcpBytesAcknowledged: Integer(4) => "bytes_acked",
        TcpBytesReceived: Integer(4) => "bytes_received",
        TcpSegmentsSent: Integer(4) => "data_segs_out",
        TcpSegmentsReceived: Integer(4) => "data_segs_in",
        TcpSentAt: Integer(4) => "lsndtime",
        TcpReceivedAt: Integer(4) => "inet_conn.icsk_ack.lrcvtime",
        TcpTimeouts: Integer(1) => "inet_conn.icsk_retransmits",
        TcpFirstSentAt: Integer(8) => "first_tx_mstamp",
        TcpDeliveredAt: Integer(8) => "delivered_mstamp",
        TcpShortestTrips: Inline => "rtt_min",
    }
    "mptcp_sock" {
        MptcpFirst: Pointer => "first",
    }
    "minmax_sample" {
        SampleValue: Integer(4) => "v",
    }
    "unix_sock" {
        UnixAddress: Pointer => "addr",
        UnixPeer: Pointer => "peer",
    }
    "unix_address" {
        UnixUsers: Integer(4) => "refcnt.refs.counter",
        UnixLength: Integer(4) => "len",
        UnixName: Inline => "name",
    }
    "mm_struct" {
        MemoryAioTable: Pointer => "ioctx_table",
    }
    "kioctx_table" {
        AioTableSize: Integer(4) => "nr",
        AioTableContexts: Inline => "table",
    }
    "kioctx" {
        AioId: Integer(8) => "user_id",
        AioPolls: Inline => "active_reqs",
    }
    "io_uring_task" {
        RingsRegistered: Inline => "registered_rings",
    }
    "io_ring_ctx" {
        RingSubmitted: Integer(4) => "cached_sq_head",
        RingCompleted: Integer(4) => "cached_cq_tail",
        RingTimers: Inline => "timeout_list",
        RingPolls: Pointer => "cancel_table.hbs" | "cancel_hash",
        RingPollBits: Integer(4) => "cancel_table.hash_bits" | "cancel_hash_bits",
        RingMorePolls: Pointer => "cancel_table_locked.hbs",
    }
    "io_hash_bucket" {
        PollBucketList: Inline => "list",
    }
    "trace_event_raw_sys_enter" {
        EventCall: Integer(8) => "id",
    }
}

/// The order of `sched_switch`'s arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum SwitchOrder {
    /// `(preempt, prev, next)`
    NoState,
    /// `(preempt, prev_state, prev, next)`
    StateFirst,
    /// `(preempt, prev, next, prev_state)`
    StateLast,
}

impl SwitchOrder {
    /// The positions of `prev`, `next` and `prev_state`.
    pub const fn positions(self) -> (usize, usize, Option<usize>) {
        match self {
            Self::NoState => (1, 2, None),
            Self::StateFirst => (2, 3, Some(1)),
            Self::StateLast => (1, 2, Some(3)),
        }
    }
}

/// The offset of a field that the kernel doesn't have.
pub const ABSENT: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    /// Indexed by [`Field`].
    pub offsets: [u32; Field::COUNT],
    /// Indexed by [`Field`]: its struct's id in BTF, or 0 if the kernel can't cast to that.
    pub parents: [u32; Field::COUNT],
    /// A [`SwitchOrder`].
    pub switch_order: u32,
    /// Whether `bpf_task_pt_regs` exists.
    pub has_regs_helper: u32,
    /// Whether `bpf_get_current_task_btf` exists.
    pub has_task_helper: u32,
    /// Where the user registers sit in a kernel stack, for kernels without that helper.
    pub regs_offset: u32,
    /// The bit of [`Field::TaskCompat`] that marks a 32-bit system call.
    pub compat_mask: u32,
    /// The CPU controller's bit in [`Field::HierarchyControllers`].
    pub cpu_controller_mask: u32,
    /// The size of a bucket of [`Field::RingPolls`].
    pub poll_bucket_size: u32,
    /// The inode of the agent's PID namespace, or 0 if that is the kernel's first.
    pub pid_namespace: u32,
}
