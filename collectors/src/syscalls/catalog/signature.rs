//! The terms in which calls are described. Plans and text both follow from a [`Signature`].

use super::{Abi, names::Names};

pub mod class {
    /// It takes a file's name.
    pub const FILE: u16 = 1;
    /// It takes or makes a descriptor. As in strace, the socket calls don't count.
    pub const DESC: u16 = 1 << 1;
    pub const NETWORK: u16 = 1 << 2;
    pub const PROCESS: u16 = 1 << 3;
    pub const MEMORY: u16 = 1 << 4;
    pub const SIGNAL: u16 = 1 << 5;
    pub const IPC: u16 = 1 << 6;
    pub const POLL: u16 = 1 << 7;
    pub const SYNC: u16 = 1 << 8;
    pub const IDLE: u16 = 1 << 9;
}

pub struct Signature {
    pub name: &'static str,
    pub classes: u16,
    /// In the order in which they print.
    pub parameters: &'static [Parameter],
    pub result: Kind,
}

pub struct Parameter {
    pub name: &'static str,
    /// `None` for the register after the last parameter's.
    pub register: Option<u8>,
    pub kind: Kind,
}

/// The sizes in bytes that one call of one ABI uses.
#[derive(Clone, Copy)]
pub struct AbiSizes {
    pub abi: Abi,
    /// A pointer or a `long`.
    pub word: usize,
    /// Each half of a `timespec`.
    pub time: usize,
    /// A user or group id.
    pub id: usize,
}

/// What an argument or a result is.
#[derive(Clone, Copy)]
pub enum Kind {
    /// The call ignores it, so it is left out.
    Unused,
    Int,
    Uint,
    Long,
    /// An `unsigned long`.
    Size,
    Hex,
    /// The low 32 bits, in hex.
    Bits,
    Pointer,
    /// 64 bits, which on a 32-bit ABI take two registers, on Arm from an even one.
    Offset,
    /// Flags, passed as an [`Self::Offset`] is.
    WideNamed(&'static Names),
    /// An offset that takes two registers in every ABI, with no alignment.
    Position,
    /// `_llseek`'s offset, whose high half comes first.
    Halves,
    /// An offset in units of 4096 bytes.
    Pages,
    /// A user or group.
    Id,
    /// Permissions, in octal.
    Mode,
    /// A file's type and permissions.
    FileMode,
    Device,
    /// A resource limit.
    Limit,
    Signal,
    /// Flags, with the exit signal in the low byte.
    CloneFlags,
    /// An `ioctl` request.
    Request,
    Named(&'static Names),
    /// A constant of the enum that has this name in BTF.
    Enum(&'static str),

    Fd,
    /// A descriptor or `AT_FDCWD`.
    Dir,
    /// Two descriptors that the call makes.
    FdPair,

    /// A C string that names something.
    Path,
    /// A C string that may hold a secret, so it counts as data.
    Secret,
    /// A name whose length is the next argument.
    Chars,
    /// A name that the call writes. The result is its length, and the next argument the room.
    CharsOut,
    /// As [`Self::CharsOut`], with a zero at its end.
    PathOut,
    /// The caller's data, sized as [`Self::Chars`] is.
    Data,
    /// Data for the caller, sized as [`Self::CharsOut`] is.
    DataOut,
    /// A command line.
    Argv,
    /// The next argument counts them.
    Iovecs(Flow),

    In(Value),
    Out(Value),
    InOut(Value),
    /// An output that is written only if the result is above 0.
    Reaped(Value),
    /// An output that is written only if a signal cuts a sleep short.
    Remaining(Value),
    /// A struct of BTF's that has grown over time, so the caller states its size.
    Versioned(&'static str, SizeLocation),
    /// As [`Self::Versioned`], for an output that begins with its size.
    VersionedOut(&'static str),

    /// A socket address whose length is the next argument.
    Address,
    /// The next argument is a [`Self::Length`].
    AddressOut,
    /// A `socklen_t` that gives the room, and receives the length.
    Length,
    /// A socket option's value, after its level and name and before its length.
    Setting,
    /// The next argument is a [`Self::Length`].
    SettingOut,
    /// A `msghdr`.
    Message(Flow),
    /// `mmsghdr`s, which the next argument counts.
    Messages(Flow),

    /// `pollfd`s, which the next argument counts.
    Polls,
    /// An `fd_set` of as many bits as the first argument says, and its label in the result.
    FdSet(&'static str),
    /// A time limit that the call replaces with what is left of it.
    Timeout(Value),
    /// `pselect6`'s pair of a signal set and its size.
    MaskAndSize,
    /// `epoll_event`s, which the result counts.
    Events,
    /// A CPU mask whose length is the argument before.
    Cpus,
    /// A CPU mask whose length is the result.
    CpusOut,

    /// It depends on a command.
    Switch(&'static Switch),
    /// It is left out unless the argument in this register has one of these bits.
    If(u8, u64, &'static Kind),
    /// It prints after its name, since those before it may be left out.
    Labelled(&'static Kind),

    /// As a result: a count of descriptors that are ready.
    Ready,
    /// As a result: flags.
    Flags(&'static Names),
}

/// Where the data goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    ToKernel,
    FromKernel,
    /// The ranges are never read.
    Neither,
}

/// Where a struct's size stands.
#[derive(Clone, Copy)]
pub enum SizeLocation {
    NextArgument,
    AtOffset(u16),
}

/// What a pointer leads to, where that has a fixed size.
#[derive(Clone, Copy)]
pub enum Value {
    Integer,
    Word,
    /// 64 bits in every ABI.
    Wide,
    UserId,
    Timespec,
    /// With 64-bit seconds in every ABI.
    Timespec64,
    Timeval,
    Itimerspec,
    Itimerval,
    /// The two times of `utimensat`.
    Timespecs,
    /// The two times of `utimes`.
    Timevals,
    Stat,
    Stat64,
    Statx,
    Flock,
    Flock64,
    EpollEvent,
    SigSet,
    SigAction,
    SigInfo,
    SigStack,
    WaitStatus,
    /// The struct that has this name in BTF.
    Kernel(&'static str),
}

pub struct Switch {
    /// The register that holds the command.
    pub register: u8,
    /// The command's bits of it.
    pub mask: u32,
    pub cases: &'static [(&'static [u32], Kind)],
    /// Nothing is copied for it.
    pub otherwise: Kind,
}

/// One call a line: `name [CLASSES] (parameter: Kind, parameter @ register: Kind) -> Kind;`. The
/// result is a `Long` unless stated.
macro_rules! calls {
    (@or $default:expr) => { $default };
    (@or $default:expr, $given:expr) => { $given };
    ($($name:ident [$($class:ident)*] ($($parameter:ident $(@ $register:literal)?: $kind:expr),*) $(-> $result:expr)?;)*) => {
        &[$(Signature {
            name: stringify!($name),
            classes: 0 $(| class::$class)*,
            parameters: &[$(Parameter {
                name: stringify!($parameter),
                register: calls!(@or None $(, Some($register))?),
                kind: $kind,
            }),*],
            result: calls!(@or Kind::Long $(, $result)?),
        }),*]
    };
}

/// `switch!(register & mask { commands => Kind, ... } else Kind)`, where the mask is optional.
macro_rules! switch {
    ($register:literal $(& $mask:literal)? { $($($command:literal)|+ => $kind:expr),* $(,)? } else $otherwise:expr) => {
        Kind::Switch(&Switch {
            register: $register,
            mask: calls!(@or u32::MAX $(, $mask)?),
            cases: &[$((&[$($command),+], $kind)),*],
            otherwise: $otherwise,
        })
    };
}

pub(super) use {calls, switch};
