//! The states that a thread's time is divided into, by the numbers that programs give them.
//! The model has the same states in the same order, with their names and meanings.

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

macro_rules! states {
    ($($class:ident: $($state:ident)*,)*) => {
        /// Every instant of a thread belongs to one of these. Where two fit, the earlier wins.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(u8)]
        pub enum ThreadState {
            $($($state,)*)*
        }

        impl ThreadState {
            pub const ALL: [Self; Self::COUNT] = [$($(Self::$state,)*)*];
            pub const COUNT: usize = [$($(Self::$state,)*)*].len();

            #[inline(always)]
            pub const fn class(self) -> Class {
                match self {
                    $($(Self::$state => Class::$class,)*)*
                }
            }
        }
    };
}

states! {
    Working: Running,
    Stalled: Runqueue Throttled Memory Io Kernel,
    Waiting: Futex FileLock Socket Pipe,
    Idle: Poll Sleep Child Other,
}

impl ThreadState {
    /// The state with this number, or `Other` for a number that names none.
    #[inline(always)]
    pub fn from_number(number: u8) -> Self {
        *Self::ALL.get(usize::from(number)).unwrap_or(&Self::Other)
    }
}
