//! A stand-in for the BPF program runs each plan, so plans and text are tested together.

mod abis;
mod flaws;
mod hostile;
mod kernel;
mod plans;
mod process;
mod strace;

use self::process::Process;
use super::*;
use crate::syscalls::catalog;

const EVERYTHING: Capture = Capture { buffer_bytes: 32, command_lines: true };
const AT_FDCWD: u64 = -100_i64 as u64;

fn number(abi: Abi, name: &str) -> i32 {
    (0..CALLS as i32).find(|&number| catalog::name(abi, number) == Some(name)).expect(name)
}

fn line(decoded: &Decoded) -> String {
    let arguments: Vec<_> = decoded.arguments().map(|argument| argument.text).collect();
    format!("{}({}) = {}", decoded.name(), arguments.join(", "), decoded.result())
}

fn item(step: usize, flags: u8, bytes: &[u8]) -> Vec<u8> {
    let item =
        stallscope_ebpf::syscalls::Item { step: step as u8, flags, length: bytes.len() as u16 };
    [bytemuck::bytes_of(&item), bytes].concat()
}

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn ints(ints: &[u32]) -> Vec<u8> {
    ints.iter().flat_map(|int| int.to_le_bytes()).collect()
}
