//! What each version of the file holds, and in which order. A new version is a new row of [`FORMATS`].

macro_rules! named {
    ($(#[$doc:meta])* $type:ident { $($variant:ident = $name:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $type { $($variant,)* }

        impl $type {
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$variant),*];

            /// As the kernel's source calls it.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }
    };
}

named! {
    /// A counter of a CPU line.
    CpuField {
        Yields = "yld_count",
        Unused = "array_exp",
        Schedules = "sched_count",
        IdleSwitches = "sched_goidle",
        Wakeups = "ttwu_count",
        LocalWakeups = "ttwu_local",
        Running = "rq_cpu_time",
        Waiting = "run_delay",
        Timeslices = "pcount",
    }
}

named! {
    /// What a CPU was doing when it looked for work.
    Idle {
        Busy = "busy",
        Idle = "idle",
        NewIdle = "newidle",
    }
}

named! {
    /// A counter that a domain has once for each [`Idle`].
    Balance {
        Attempts = "lb_count",
        Balanced = "lb_balanced",
        Failed = "lb_failed",
        Imbalance = "lb_imbalance",
        ImbalanceLoad = "lb_imbalance_load",
        ImbalanceUtil = "lb_imbalance_util",
        ImbalanceTask = "lb_imbalance_task",
        ImbalanceMisfit = "lb_imbalance_misfit",
        Pulled = "lb_gained",
        PulledHot = "lb_hot_gained",
        NoBusyQueue = "lb_nobusyq",
        NoBusyGroup = "lb_nobusyg",
    }
}

named! {
    /// A counter that a domain has once.
    Single {
        ActiveAttempts = "alb_count",
        ActiveFailed = "alb_failed",
        ActivePushed = "alb_pushed",
        ExecAttempts = "sbe_count",
        ExecBalanced = "sbe_balanced",
        ExecPushed = "sbe_pushed",
        ForkAttempts = "sbf_count",
        ForkBalanced = "sbf_balanced",
        ForkPushed = "sbf_pushed",
        RemoteWakeups = "ttwu_wake_remote",
        AffineWakeups = "ttwu_move_affine",
        BalanceWakeups = "ttwu_move_balance",
    }
}

/// How many counters a domain has in all versions together.
pub const SLOTS: usize = Idle::ALL.len() * Balance::ALL.len() + Single::ALL.len();

impl CpuField {
    /// These have 64 bits, and count even while `kernel.sched_schedstats` is 0.
    pub fn is_basic(self) -> bool {
        matches!(self, Self::Running | Self::Waiting | Self::Timeslices)
    }
}

impl Balance {
    /// Its place among a domain's counters, which is the same in every version.
    pub fn slot(self, idle: Idle) -> usize {
        idle as usize * Self::ALL.len() + self as usize
    }

    /// For a sum of imbalances, what it is measured in.
    pub fn imbalance_kind(self) -> Option<&'static str> {
        match self {
            Self::Imbalance => Some("mixed"),
            Self::ImbalanceLoad => Some("load"),
            Self::ImbalanceUtil => Some("util"),
            Self::ImbalanceTask => Some("task"),
            Self::ImbalanceMisfit => Some("misfit"),
            _ => None,
        }
    }
}

impl Single {
    /// Its place among a domain's counters, which is the same in every version.
    pub fn slot(self) -> usize {
        SLOTS - Self::ALL.len() + self as usize
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Format {
    pub version: u32,
    pub cpu: &'static [CpuField],
    /// Whether a domain's name stands before its mask.
    pub has_names: bool,
    pub groups: [Idle; 3],
    pub group: &'static [Balance],
    /// What follows the groups.
    pub singles: &'static [Single],
}

#[rustfmt::skip]
pub static FORMATS: [Format; 3] = {
    use Balance::*;
    const ONE_IMBALANCE: &[Balance] =
        &[Attempts, Balanced, Failed, Imbalance, Pulled, PulledHot, NoBusyQueue, NoBusyGroup];
    [
        Format {
            version: 15, cpu: &CpuField::ALL, has_names: false,
            groups: [Idle::Idle, Idle::Busy, Idle::NewIdle],
            group: ONE_IMBALANCE,
            singles: &Single::ALL,
        },
        Format {
            version: 16, cpu: &CpuField::ALL, has_names: false,
            groups: [Idle::Busy, Idle::Idle, Idle::NewIdle],
            group: ONE_IMBALANCE,
            singles: &Single::ALL,
        },
        Format {
            version: 17, cpu: &CpuField::ALL, has_names: true,
            groups: [Idle::Busy, Idle::Idle, Idle::NewIdle],
            group: &[
                Attempts, Balanced, Failed, ImbalanceLoad, ImbalanceUtil, ImbalanceTask,
                ImbalanceMisfit, Pulled, PulledHot, NoBusyQueue, NoBusyGroup,
            ],
            singles: &Single::ALL,
        },
    ]
};

impl Format {
    pub fn of(version: u32) -> Option<&'static Self> {
        FORMATS.iter().find(|format| format.version == version)
    }

    /// The slot of each counter of a domain line, from left to right.
    pub(super) fn slots(&self) -> Vec<usize> {
        let group = |&idle| self.group.iter().map(move |field| field.slot(idle));
        let singles = self.singles.iter().map(|field| field.slot());
        self.groups.iter().flat_map(group).chain(singles).collect()
    }
}
