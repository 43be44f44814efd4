//! The signatures, by topic, and which of them a name has in an ABI.

mod compat;
mod descriptors;
mod files;
mod memory;
mod network;
mod process;
mod system;
mod waiting;

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use super::{
    Abi,
    signature::{AbiSizes, Signature},
};

/// What every table is written with.
mod terms {
    pub(super) use crate::syscalls::catalog::{
        names::*,
        signature::{
            Flow::*, Kind, Kind::*, Parameter, Signature, SizeLocation::*, Switch, Value::*, calls,
            class, switch,
        },
    };
}

/// The calls whose name means one thing, wherever it isn't in a table of one ABI's own.
const COMMON: [&[Signature]; 8] = [
    compat::CALLS,
    descriptors::CALLS,
    files::CALLS,
    memory::CALLS,
    network::CALLS,
    process::CALLS,
    system::CALLS,
    waiting::CALLS,
];

static BY_NAME: LazyLock<FxHashMap<&str, &Signature>> =
    LazyLock::new(|| signatures().map(|call| (call.name, call)).collect());

pub fn signatures() -> impl Iterator<Item = &'static Signature> {
    COMMON.into_iter().flatten()
}

fn common(name: &str) -> Option<&'static Signature> {
    BY_NAME.get(name).or_else(|| BY_NAME.get(compat::original(name)?)).copied()
}

pub fn classes(name: &str) -> u16 {
    common(name).map_or(0, |call| call.classes)
}

/// `None` for the 32-bit calls that Linux never had, or has dropped.
pub fn signature(abi: Abi, name: &str) -> Option<&'static Signature> {
    let own = match abi {
        Abi::X86_64 => process::X86_64,
        Abi::X86 => compat::X86,
        Abi::Arm64 | Abi::Arm => &[],
    };
    own.iter().find(|call| call.name == name).or_else(|| common(name))
}

pub fn abi_sizes(abi: Abi, name: &str) -> AbiSizes {
    if !abi.is_compat() {
        return AbiSizes { abi, word: 8, time: 8, id: 4 };
    }
    let time = if compat::with_narrow_times(name).is_some() { 8 } else { 4 };
    AbiSizes { abi, word: 4, time, id: if compat::NARROW_IDS.contains(&name) { 2 } else { 4 } }
}

#[cfg(test)]
#[test]
fn no_call_is_described_twice() {
    assert_eq!(BY_NAME.len(), signatures().count());
}
