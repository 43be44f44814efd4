//! Fuzzes what reads a workload's binaries and memory.

use std::{fs, os::unix::fs::FileExt, path::Path};

use framehop::FrameAddress;
use nix::sys::memfd::{MFdFlags, memfd_create};
use stallscope_ebpf::{
    python::PYTHON_FRAMES,
    unwinding::{PAGE_BYTES, Registers},
};

use super::{
    binary::Binary,
    handle::Handle,
    memory::Copied,
    mini_debug,
    python::Interpreter,
    unwind::{Cache, Code, Way, unwind},
};
use crate::platform::symbols::wire::{NAME_BYTES, USER_DEPTH};

fn pages(input: &[u8]) -> Vec<u8> {
    let mut pages = input.to_vec();
    pages.resize(input.len().next_multiple_of(PAGE_BYTES), 0);
    pages
}

/// Takes any address for one in the file, so that unwinding goes on.
struct Anywhere<'a>(&'a Binary, u64);

impl Code for Anywhere<'_> {
    fn way(&mut self, at: FrameAddress) -> Option<Way> {
        let offset = at.address_for_lookup() % self.1;
        let place = self.0.place(offset, || ());
        assert!(place.function.is_none_or(|name| name.len() <= NAME_BYTES));
        Some(match place.entry {
            _ if offset % 64 == 63 => Way::Signal,
            Some(_) => Way::Rules(self.0.rules(), self.0.address(offset)?),
            None => Way::Pointer(place.link),
        })
    }
}

/// An input is a binary, and also the stack that is unwound through it.
pub fn check_binary(input: &[u8]) -> bool {
    mini_debug::Table::read(input);
    mini_debug::Table::of(input).inspect(|table| _ = table.function(0x800));
    let file = fs::File::from(memfd_create("binary", MFdFlags::MFD_CLOEXEC).unwrap());
    file.write_all_at(input, 0).unwrap();
    let path = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&file));
    let handle = Handle::follow(Path::new(&path)).unwrap();
    let Some(binary) = Binary::open(&handle, Path::new("/binary"), None) else { return false };
    binary.python();
    let (bytes, length) = (pages(input), input.len() as u64);
    let (stack, mut cache) = (Copied { start: 0, bytes: &bytes }, Cache::new());
    for instruction in (0..length).step_by(97) {
        binary.locate(instruction);
        let registers =
            Registers { instruction, stack: instruction & !7, frame: 64, link: 9, thread: 0 };
        let found = unwind(&registers, &stack, &mut Anywhere(&binary, length), &mut cache);
        assert!(found.addresses.len() <= USER_DEPTH && found.linked <= found.places.len());
    }
    true
}

/// The vDSO, which is small and has symbols and unwind tables.
pub fn binary_seeds() -> Vec<Vec<u8>> {
    let process = procfs::process::Process::myself().unwrap();
    let mut maps = process.maps().unwrap().into_iter();
    let (start, end) =
        maps.find(|map| map.pathname == procfs::process::MMapPath::Vdso).unwrap().address;
    let mut vdso = vec![0; (end - start) as usize];
    process.mem().unwrap().read_exact_at(&mut vdso, start).unwrap();
    vec![vdso]
}

/// An input is a process's memory, with `_PyRuntime` at 0.
pub fn check_python(input: &[u8]) -> bool {
    let bytes = pages(input);
    let memory = Copied { start: 0, bytes: &bytes };
    let mut has_name = false;
    for interpreter in (8..14).filter_map(|minor| Interpreter::find(0, Some(minor), &memory)) {
        let codes = interpreter.codes(0, &memory);
        assert!(codes.len() <= PYTHON_FRAMES);
        for name in codes.into_iter().filter_map(|code| interpreter.name(code, &memory)) {
            assert!(name.len() <= NAME_BYTES && !name.contains(char::is_control), "{name:?}");
            has_name = true;
        }
    }
    has_name
}

/// One frame: as 3.9 has it, and as a 3.13 describes it.
pub fn python_seeds() -> Vec<Vec<u8>> {
    let text = |text: &[u8; 8]| u64::from_le_bytes(*text);
    let [interpreter, thread, frame, code, string, code_type, text_type] =
        [600, 640, 840, 880, 1000, 1064, 1104];
    let objects = [
        (interpreter + 8, thread),
        (thread + 24, frame),
        (frame + 32, code),
        (code + 8, code_type),
        (code + 104, string),
        (code + 112, string),
        (string + 8, text_type),
        (string + 16, 4),
        (string + 32, 0b110_0100),
        (string + 48, text(b"main\0\0\0\0")),
        (code_type + 24, code_type),
        (code_type, text(b"code\0\0\0\0")),
        (text_type + 24, text_type),
        (text_type, text(b"str\0\0\0\0\0")),
        (32, interpreter),
    ];
    let offsets = [
        (5, 32),
        (9, 8),
        (21, 8),
        (23, 24),
        (24, 176),
        (29, 24),
        (30, 32),
        (35, 104),
        (37, 112),
        (45, 8),
        (47, 24),
        (68, 32),
        (69, 16),
        (70, 48),
    ];
    let described = [(0, text(b"xdebugpy")), (1, 0x030d_00f0)].into_iter().chain(offsets);
    let described: Vec<_> = described.map(|(index, word)| (index * 8, word)).collect();
    let memory = |words: &[(u64, u64)]| {
        let mut memory = [0_u64; 144];
        words.iter().for_each(|&(address, word)| memory[address as usize / 8] = word);
        bytemuck::bytes_of(&memory).to_vec()
    };
    vec![memory(&objects), memory(&[&objects[..], &described].concat())]
}
