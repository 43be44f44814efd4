//! The states that a thread's time is divided into.

/// What a state means for the workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Class {
    Working,
    /// It has work, and the kernel holds it back.
    Stalled,
    /// The kernel can't tell a stall from idleness.
    Waiting,
    Idle,
}

impl Class {
    pub const ALL: [Self; 4] = [Self::Working, Self::Stalled, Self::Waiting, Self::Idle];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Working => "working",
            Self::Stalled => "stalled",
            Self::Waiting => "waiting",
            Self::Idle => "idle",
        }
    }
}

macro_rules! states {
    ($($state:ident $name:literal $class:ident $meaning:literal,)*) => {
        /// Every instant of a thread belongs to one of these. Where two fit, the earlier wins.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(u8)]
        pub enum ThreadState {
            $(#[doc = $meaning] $state,)*
        }

        impl ThreadState {
            pub const ALL: [Self; Self::COUNT] = [$(Self::$state),*];
            pub const COUNT: usize = [$($name),*].len();

            pub const fn name(self) -> &'static str {
                match self { $(Self::$state => $name,)* }
            }

            /// Completes the sentence "the thread is ...".
            pub const fn meaning(self) -> &'static str {
                match self { $(Self::$state => $meaning,)* }
            }

            #[inline(always)]
            pub const fn class(self) -> Class {
                match self { $(Self::$state => Class::$class,)* }
            }
        }
    };
}

states! {
    Running "running" Working "on a CPU",
    Runqueue "runqueue" Stalled "waiting for a CPU",
    Throttled "throttled" Stalled "held back by a CPU quota",
    Memory "memory" Stalled "waiting for memory (page faults, reclaim)",
    Io "io" Stalled "waiting for a disk, NFS or FUSE",
    Kernel "kernel" Stalled "in an uninterruptible kernel wait",
    Futex "futex" Waiting "on a futex (a mutex, or a pool with no work)",
    FileLock "file_lock" Waiting "waiting for a file lock",
    Socket "socket" Waiting "in a blocking socket call",
    Pipe "pipe" Waiting "on a pipe or terminal",
    Poll "poll" Idle "waiting for events (epoll, poll, accept)",
    Sleep "sleep" Idle "asleep on a timer or a signal",
    Child "child" Idle "waiting for a child process",
    Other "other" Idle "stopped, frozen or in some other wait",
}

impl ThreadState {
    /// The state with this number, or `Other` for a number that names none.
    #[inline(always)]
    pub fn from_number(number: u8) -> Self {
        *Self::ALL.get(usize::from(number)).unwrap_or(&Self::Other)
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|state| state.name() == name)
    }
}
