//! The names of flags and constants, in the order in which strace prints them.

mod files;
mod memory;
mod network;
mod process;
mod waiting;

pub use self::{files::*, memory::*, network::*, process::*, waiting::*};

pub struct Name {
    pub text: &'static str,
    /// On x86, then on Arm. A flag that is 0 doesn't exist there.
    pub values: [u64; 2],
}

/// How to name a number: one choice within a mask, then flags.
pub struct Names {
    pub mask: u64,
    pub choices: &'static [Name],
    /// One that stands for several bits comes before its parts.
    pub flags: &'static [Name],
    /// For when nothing else applies.
    pub zero: &'static str,
}

impl Names {
    const NONE: Self = Self { mask: 0, choices: &[], flags: &[], zero: "0" };

    const fn one(self, choices: &'static [Name]) -> Self {
        Self { mask: u64::MAX, choices, ..self }
    }

    const fn within(self, mask: u64) -> Self {
        Self { mask, ..self }
    }

    const fn any(self, flags: &'static [Name]) -> Self {
        Self { flags, ..self }
    }

    const fn or(self, zero: &'static str) -> Self {
        Self { zero, ..self }
    }
}

/// `TABLE = one(mask) [CHOICE value, ...] any [FLAG value, ...] or ZERO;`, where each part is
/// optional. A value that differs on Arm is `FLAG value arm value`.
macro_rules! names {
    (@values $value:literal) => { [$value, $value] };
    (@values $x86:literal $arm:literal) => { [$x86, $arm] };
    (@list [$($name:ident $value:literal $(arm $arm:literal)?),* $(,)?]) => {
        &[$(Name { text: stringify!($name), values: names!(@values $value $($arm)?) }),*]
    };
    ($($table:ident = $(one $(($mask:literal))? [$($choices:tt)*])? $(any $flags:tt)? $(or $zero:ident)?;)*) => {
        $(pub const $table: Names = Names::NONE
            $(.one(names!(@list [$($choices)*])) $(.within($mask))?)?
            $(.any(names!(@list $flags)))?
            $(.or(stringify!($zero)))?;)*

        #[cfg(test)]
        pub(super) const TABLES: &[Names] = &[$($table),*];
    };
}

use names;

#[cfg(test)]
mod tests;
