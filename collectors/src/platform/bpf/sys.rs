//! The `bpf` calls that aya doesn't offer on their own.
#![expect(unsafe_code, reason = "makes system calls that take pointers")]

use std::{
    fs::File,
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
    ptr,
};

use aya_obj::{
    Function,
    generated::{bpf_attach_type, bpf_attr, bpf_cmd, bpf_prog_info, bpf_prog_type},
};
use bytemuck::Pod;
use perf_event_open_sys::ioctls;

/// # Safety
///
/// `attributes` must be the start of the `bpf_attr` that `command` takes, with valid pointers.
unsafe fn bpf<T>(command: bpf_cmd, attributes: &mut T) -> io::Result<i32> {
    // SAFETY: as the caller promises.
    let result = unsafe {
        libc::syscall(libc::SYS_bpf, command as i32, ptr::from_mut(attributes), size_of::<T>())
    };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as i32) }
}

/// # Safety
///
/// As for [`bpf`], and `command` must return a new descriptor.
unsafe fn open<T>(command: bpf_cmd, attributes: &mut T) -> io::Result<OwnedFd> {
    // SAFETY: as the caller promises.
    unsafe { Ok(OwnedFd::from_raw_fd(bpf(command, attributes)?)) }
}

fn number(descriptor: impl AsFd) -> u32 {
    descriptor.as_fd().as_raw_fd() as u32
}

pub fn load_btf(btf: &[u8]) -> io::Result<OwnedFd> {
    // SAFETY: the pointer and size are the slice's, and there is no log.
    unsafe { open(bpf_cmd::BPF_BTF_LOAD, &mut [btf.as_ptr() as u64, 0, btf.len() as u64]) }
}

/// Gives a map that was made from `definition` its globals, if it has any.
pub fn fill(map: BorrowedFd, definition: &aya_obj::Map) -> io::Result<()> {
    let key = 0_u32;
    let data = definition.data();
    if data.len() != definition.value_size() as usize || data.is_empty() {
        return Ok(());
    }
    let mut attributes = [number(map).into(), (&raw const key) as u64, data.as_ptr() as u64, 0];
    // SAFETY: such a map is an array, and the data is as long as its value.
    unsafe { bpf(bpf_cmd::BPF_MAP_UPDATE_ELEM, &mut attributes).map(drop) }
}

/// Lets the verifier treat a map's content as constants.
pub fn freeze(map: BorrowedFd) -> io::Result<()> {
    // SAFETY: it takes no pointer.
    unsafe { bpf(bpf_cmd::BPF_MAP_FREEZE, &mut number(map)).map(drop) }
}

/// A linked program, and where it will run.
pub struct Code<'a> {
    pub name: &'a str,
    pub function: &'a Function,
    pub license: &'a std::ffi::CStr,
    pub btf: Option<BorrowedFd<'a>>,
    pub kind: bpf_prog_type,
    /// For a program that is typed by the kernel's BTF, with the id of its hook there.
    pub hook: Option<(bpf_attach_type, u32)>,
}

/// The verifier writes into `log`, unless that is empty.
pub fn load_program(code: &Code, log: &mut [u8]) -> io::Result<OwnedFd> {
    let function = code.function;
    let functions = function.func_info.func_info_bytes();
    let lines = function.line_info.line_info_bytes();
    // SAFETY: zeros are a valid `bpf_attr`, and each pointer is that of a buffer which outlives the
    // call, beside its size.
    unsafe {
        let mut attributes: bpf_attr = std::mem::zeroed();
        let load = &mut attributes.__bindgen_anon_3;
        load.prog_type = code.kind as u32;
        load.insns = function.instructions.as_ptr() as u64;
        load.insn_cnt = function.instructions.len() as u32;
        load.license = code.license.as_ptr() as u64;
        for (place, byte) in load.prog_name[..15].iter_mut().zip(code.name.bytes()) {
            *place = byte as _;
        }
        if let Some((kind, id)) = code.hook {
            load.expected_attach_type = kind as u32;
            load.attach_btf_id = id;
        }
        if let Some(btf) = code.btf {
            load.prog_btf_fd = number(btf);
            load.func_info = functions.as_ptr() as u64;
            load.func_info_cnt = function.func_info.len() as u32;
            load.func_info_rec_size = function.func_info_rec_size as u32;
            load.line_info = lines.as_ptr() as u64;
            load.line_info_cnt = function.line_info.len() as u32;
            load.line_info_rec_size = function.line_info_rec_size as u32;
        }
        if !log.is_empty() {
            load.log_level = 1;
            load.log_size = log.len() as u32;
            load.log_buf = log.as_mut_ptr() as u64;
        }
        loop {
            match open(bpf_cmd::BPF_PROG_LOAD, &mut attributes) {
                // A signal interrupted the verifier.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                outcome => return outcome,
            }
        }
    }
}

/// Attaches a program to the hook that it was loaded for.
pub fn attach(program: BorrowedFd) -> io::Result<OwnedFd> {
    // SAFETY: the only pointer is null.
    unsafe { open(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, &mut [0, u64::from(number(program))]) }
}

/// Reading the file runs an iterator program.
pub fn iterate(program: BorrowedFd) -> io::Result<File> {
    let kind = bpf_attach_type::BPF_TRACE_ITER as u32;
    // SAFETY: neither command takes a pointer.
    unsafe {
        let link = open(bpf_cmd::BPF_LINK_CREATE, &mut [number(program), 0, kind, 0])?;
        open(bpf_cmd::BPF_ITER_CREATE, &mut [number(&link), 0]).map(File::from)
    }
}

/// How often the kernel skipped a program because it was already running on that CPU. Before 5.12
/// this is always 0.
pub fn skipped_runs(program: BorrowedFd) -> io::Result<u64> {
    // SAFETY: zeros are a valid `bpf_prog_info` that asks for no arrays, and the size is its own.
    unsafe {
        let mut info: bpf_prog_info = std::mem::zeroed();
        let place = u64::from(number(program)) | (size_of_val(&info) as u64) << 32;
        bpf(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, &mut [place, (&raw mut info) as u64])?;
        Ok(info.recursion_misses)
    }
}

/// Empties a hash map in a few system calls.
///
/// # Safety
///
/// `K` and `V` must have the sizes of the map's keys and values.
pub unsafe fn take_all<K: Pod, V: Pod>(
    map: BorrowedFd,
    mut each: impl FnMut(K, V),
) -> io::Result<()> {
    #[repr(C)]
    struct Batch {
        from: u64,
        next: u64,
        keys: u64,
        values: u64,
        count: u32,
        map: u32,
    }
    const AT_ONCE: usize = 512;
    let mut keys = vec![K::zeroed(); AT_ONCE];
    let mut values = vec![V::zeroed(); AT_ONCE];
    let mut position = 0_u32;
    let position = (&raw mut position) as u64;
    let mut from = 0;
    loop {
        let mut batch = Batch {
            from,
            next: position,
            keys: keys.as_mut_ptr() as u64,
            values: values.as_mut_ptr() as u64,
            count: AT_ONCE as u32,
            map: number(map),
        };
        // SAFETY: the buffers hold `count` entries. A hash map keeps its place in 4 bytes.
        let is_last = match unsafe { bpf(bpf_cmd::BPF_MAP_LOOKUP_AND_DELETE_BATCH, &mut batch) } {
            Ok(_) => false,
            Err(error) if error.kind() == io::ErrorKind::NotFound => true,
            Err(error) => return Err(error),
        };
        keys.iter()
            .zip(&values)
            .take(batch.count as usize)
            .for_each(|(key, value)| each(*key, *value));
        if is_last {
            return Ok(());
        }
        from = position;
    }
}

/// Runs a program at a kprobe or tracepoint event, on every CPU, until the event is closed.
pub fn attach_to_event(program: BorrowedFd, event: BorrowedFd) -> io::Result<()> {
    // SAFETY: the request takes no pointer.
    match unsafe { ioctls::SET_BPF(event.as_raw_fd(), number(program)) } {
        ..0 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
