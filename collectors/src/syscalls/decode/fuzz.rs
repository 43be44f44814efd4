//! Fuzzes the printing of one call.

use std::{fs, sync::LazyLock};

use bytemuck::{Pod, Zeroable, bytes_of};
use stallscope_ebpf::syscalls::{CALLS, Item, Plan};

use super::{Argument, Call, Capture, Decoded, Decoder, Form, plan};
use crate::{
    platform::{bpf::parse, capability::btf::Btf},
    syscalls::{catalog, catalog::Abi},
};

const EVERYTHING: Capture = Capture { buffer_bytes: 32, command_lines: true };

/// With this kernel's structs, if it describes them.
pub static DECODER: LazyLock<Decoder> = LazyLock::new(|| {
    let btf = fs::read("/sys/kernel/btf/vmlinux").ok().and_then(|data| Btf::parse(data).ok());
    Decoder::new(btf.as_ref(), EVERYTHING)
});

/// An input is this, then items.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Registers {
    abi: u16,
    has_returned: u16,
    number: i32,
    result: i64,
    arguments: [u64; 6],
}

pub fn check(input: &[u8]) -> bool {
    let Some((registers, items)) = parse::<Registers>(input) else { return false };
    let Registers { abi, has_returned, number, result, arguments } = registers;
    let abi = Abi::ALL[usize::from(abi) % Abi::ALL.len()];
    let result = (has_returned != 0).then_some(result);
    let mut decoded = Decoded::default();
    DECODER.decode(&Call { abi, number, arguments, result, items }, &mut decoded);
    check_text(&decoded);
    true
}

/// Nothing that a workload passes may reach a terminal raw, or end its own string.
pub fn check_text(decoded: &Decoded) {
    let check = |text: &str| {
        assert!(
            !text.is_empty() && text.bytes().all(|byte| matches!(byte, b' '..=b'~')),
            "{text:?}"
        );
    };
    check(decoded.name());
    check(decoded.result());
    for Argument { text, form, .. } in decoded.arguments() {
        check(text);
        let fits = match form {
            Form::Integer => text.parse::<i64>().is_ok() || text.parse::<u64>().is_ok(),
            Form::String => {
                let bare = text.replace(r"\\", "").replace(r#"\""#, "");
                matches!(bare.split('"').collect::<Vec<_>>()[..], ["", _, "" | "..."])
            }
            Form::Other => true,
        };
        assert!(fits, "{text} in {} is no {form:?}", decoded.name());
    }
}

/// Prints `content` as the structs that this BTF describes.
pub fn check_kernel_types(btf: &Btf, content: &[u8]) {
    let (abi, mut decoded) = (Abi::of(false), Decoded::default());
    let mut decoder = Decoder::new(Some(btf), EVERYTHING);
    for number in [libc::SYS_sysinfo, libc::SYS_openat2, libc::SYS_bpf] {
        // Laying out all calls would take most of the time, so this one stands in as number 0.
        let (row, plan) = plan::lay_out(abi, number as i32, EVERYTHING, &decoder.types);
        decoder.rows[abi as usize] = vec![row].into();
        let items = &items(&plan, content, usize::MAX);
        let call = Call { abi, number: 0, arguments: [24; 6], result: Some(0), items };
        decoder.decode(&call, &mut decoded);
        check_text(&decoded);
    }
}

/// For each step, an item at entry and one at exit, with `content` repeated up to its limit.
fn items(plan: &Plan, content: &[u8], most: usize) -> Vec<u8> {
    let mut items = Vec::new();
    for (index, step) in plan.steps.iter().enumerate().filter(|(_, step)| step.when != 0) {
        let is_descriptor = Plan::DESCRIPTORS.contains(&index);
        let length = if is_descriptor { 64 } else { usize::from(step.limit).min(most) };
        for flags in [0, Item::AT_EXIT] {
            items.extend(bytes_of(&Item { step: index as u8, flags, length: length as u16 }));
            let end = items.len() + length;
            while items.len() < end {
                items.extend_from_slice(&content[..content.len().min(end - items.len())]);
            }
        }
    }
    items
}

/// Every known call of every ABI.
pub fn seeds() -> impl Iterator<Item = Vec<u8>> {
    let calls = Abi::ALL.into_iter().flat_map(|abi| (0..CALLS as i32).map(move |n| (abi, n)));
    calls.filter(|&(abi, number)| catalog::name(abi, number).is_some()).map(|(abi, number)| {
        let registers =
            Registers { abi: abi as u16, has_returned: 1, number, result: 2, arguments: [2; 6] };
        let items = items(&DECODER.plan(abi, number), &2_u64.to_le_bytes(), 128);
        [bytes_of(&registers), &items].concat()
    })
}
