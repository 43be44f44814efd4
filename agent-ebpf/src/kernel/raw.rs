//! Kernel pointers, and the globals that say what is where behind them.
#![expect(unsafe_code, reason = "reads kernel memory and calls helpers")]

use core::{arch::asm, mem::MaybeUninit, ptr};

use aya_ebpf::helpers::generated as helpers;
use bytemuck::{Pod, Zeroable};

use crate::{
    layout::{ABSENT, Field, Layout},
    shared::Shared,
};

crate::declare! {
    global LAYOUT: Layout;
}

/// Reads a value that the compiler must not assume to know, such as a global that the loader sets.
#[inline(always)]
pub fn read_once<T: Copy>(place: &T) -> T {
    // SAFETY: a reference is valid to read.
    unsafe { ptr::read_volatile(place) }
}

#[inline(always)]
pub fn layout(pick: impl FnOnce(&Layout) -> &u32) -> u32 {
    read_once(pick(&LAYOUT))
}

#[inline(always)]
pub(super) fn offset(field: Field) -> usize {
    layout(|layout| &layout.offsets[field as usize]) as usize
}

#[inline(always)]
pub fn has(field: Field) -> bool {
    offset(field) != ABSENT as usize
}

#[inline(always)]
pub fn barrier(mut value: u64) -> u64 {
    // Not empty, since that gives two source lines one instruction, which the kernel refuses.
    // SAFETY: the assembly does nothing.
    unsafe { asm!("{} += 0", inout(reg) value, options(nomem, nostack)) };
    value
}

/// A pointer as a number, on which the verifier allows arithmetic. A CPU does nothing for it.
#[inline(always)]
pub(super) fn number(mut pointer: u64) -> u64 {
    // SAFETY: both architectures are little-endian, so the value stays as it is.
    unsafe { asm!("{0} = le64 {0}", inout(reg) pointer, options(pure, nomem, nostack)) };
    pointer
}

/// Keeps the compiler from moving memory accesses across this point. It orders nothing for a CPU.
#[inline(always)]
pub fn fence() {
    // SAFETY: the assembly does nothing, and the verifier removes it.
    unsafe { asm!("goto +0", options(nostack)) };
}

/// The number that the loader gave this copy of the program.
#[inline(always)]
pub fn instance() -> u32 {
    marked::<{ crate::INSTANCE_MARK }>()
}

/// What the loader put in the place of this constant.
#[inline(always)]
pub(super) fn marked<const MARK: i32>() -> u32 {
    let value: u64;
    // SAFETY: the assembly only sets a register.
    unsafe { asm!("{} = {}", out(reg) value, const MARK, options(nomem, nostack)) };
    value as u32
}

/// A kernel struct, whether or not the verifier knows its type.
pub trait Struct: Copy {
    fn field<T: Pod>(self, field: Field) -> T;

    fn pointee(self, field: Field) -> Option<Self>;
}

impl Struct for Object {
    #[inline(always)]
    fn field<T: Pod>(self, field: Field) -> T {
        self.read(field)
    }

    #[inline(always)]
    fn pointee(self, field: Field) -> Option<Self> {
        self.follow(field)
    }
}

impl Struct for Address {
    #[inline(always)]
    fn field<T: Pod>(self, field: Field) -> T {
        self.read(field)
    }

    #[inline(always)]
    fn pointee(self, field: Field) -> Option<Self> {
        Some(self.follow(field)).filter(|address| address.0 != 0)
    }
}

/// A kernel struct whose type the verifier knows, so that its fields are plain loads.
#[derive(Clone, Copy)]
pub struct Object(*const u8);

impl Object {
    #[inline(always)]
    pub(super) fn new(pointer: u64) -> Option<Self> {
        (pointer != 0).then_some(Self(pointer as *const u8))
    }

    #[inline(always)]
    pub(super) fn load<T: Pod>(self, offset: usize) -> T {
        // SAFETY: the verifier checks the offset against BTF, and a fault reads as zero.
        unsafe { ptr::read_volatile(self.0.wrapping_add(offset).cast()) }
    }

    #[inline(always)]
    pub fn read<T: Pod>(self, field: Field) -> T {
        self.load(field.mark() as usize)
    }

    /// Reads a field that some kernels lack.
    #[inline(always)]
    pub fn read_or_zero<T: Pod>(self, field: Field) -> T {
        if has(field) { self.read(field) } else { T::zeroed() }
    }

    #[inline(always)]
    pub fn bit(self, field: Field) -> bool {
        has(field) && {
            let bit = offset(field);
            self.load::<u8>(bit >> 3) >> (bit & 7) & 1 != 0
        }
    }

    #[inline(always)]
    pub fn follow(self, field: Field) -> Option<Self> {
        Self::new(self.read(field))
    }

    #[inline(always)]
    pub fn address(self) -> Address {
        Address(self.0 as u64)
    }

    /// The current task, where the kernel offers it with its type.
    #[inline(always)]
    pub(super) fn current_task() -> Option<Self> {
        // SAFETY: the helper has no preconditions.
        (layout(|layout| &layout.has_task_helper) != 0)
            .then(|| Self(unsafe { helpers::bpf_get_current_task_btf() }.cast()))
    }

    /// The user registers of a task.
    #[inline(always)]
    pub(super) fn task_registers(self) -> Option<Self> {
        // SAFETY: the verifier checks that this is a task.
        Self::new(unsafe { helpers::bpf_task_pt_regs(self.0.cast_mut().cast()) } as u64)
    }

    /// Takes the kernel stack of a task that is off its CPU, and returns its depth.
    #[inline(always)]
    pub(super) fn task_stack<const N: usize>(self, frames: &mut [u64; N]) -> usize {
        let task = self.0.cast_mut().cast();
        let buffer = frames.as_mut_ptr().cast();
        // SAFETY: the size is the buffer's.
        depth(unsafe { helpers::bpf_get_task_stack(task, buffer, N as u32 * 8, 0) })
    }
}

#[inline(always)]
pub(super) fn depth(bytes_or_error: i64) -> usize {
    bytes_or_error.max(0) as usize / 8
}

/// Any kernel address. Each read is a helper call, and gives zeros on a fault.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Address(pub u64);

impl Address {
    #[inline(always)]
    pub fn load<T: Pod>(self) -> T {
        let mut value = MaybeUninit::<T>::uninit();
        // SAFETY: the helper fills the whole value, and any bytes are a valid `Pod`.
        unsafe {
            helpers::bpf_probe_read_kernel(
                value.as_mut_ptr().cast(),
                size_of::<T>() as u32,
                self.0 as _,
            );
            value.assume_init()
        }
    }

    /// The verifier allows no arithmetic on a pointer, unless it has been through a map.
    #[inline(always)]
    pub fn as_number(self, in_a_map: &Shared<u64>) -> u64 {
        in_a_map.set(self.0);
        in_a_map.get()
    }

    #[inline(always)]
    pub fn plus(self, bytes: usize) -> Self {
        Self(self.0.wrapping_add(bytes as u64))
    }

    #[inline(always)]
    pub fn at(self, field: Field) -> Self {
        self.plus(offset(field))
    }

    /// The struct that has this field here.
    #[inline(always)]
    pub fn container(self, field: Field) -> Self {
        self.plus(offset(field).wrapping_neg())
    }

    #[inline(always)]
    pub fn read<T: Pod>(self, field: Field) -> T {
        self.at(field).load()
    }

    #[inline(always)]
    pub fn follow(self, field: Field) -> Self {
        Self(self.read(field))
    }

    /// Like [`read`](Self::read), for an integer. Since Linux 6.3 it is a plain load.
    #[inline(always)]
    pub fn peek<T: Pod>(self, field: Field) -> T {
        self.cast(field).map_or_else(|| self.read(field), |object| object.read(field))
    }

    /// Like [`follow`](Self::follow), in the way of [`peek`](Self::peek).
    #[inline(always)]
    pub fn peek_pointer(self, field: Field) -> Self {
        Self(self.cast(field).map_or_else(|| self.read(field), |object| number(object.read(field))))
    }

    /// As the struct that has this field. The verifier turns the call into a move.
    #[inline(always)]
    fn cast(self, field: Field) -> Option<Object> {
        let parent = layout(|layout| &layout.parents[field as usize]);
        (parent != 0).then(|| {
            let object;
            // SAFETY: the call takes any address, and the registers that it may change are named.
            unsafe {
                asm!(
                    "r0 = {}",
                    const crate::CAST_MARK,
                    lateout("r0") object,
                    inlateout("r1") self.0 => _,
                    inlateout("r2") u64::from(parent) => _,
                    lateout("r3") _,
                    lateout("r4") _,
                    lateout("r5") _,
                    options(pure, nomem, nostack),
                );
            }
            Object(object)
        })
    }

    /// Copies up to `length` bytes, and returns how many.
    #[inline(always)]
    pub fn load_bytes<const N: usize>(self, bytes: &mut [u8; N], length: usize) -> usize {
        let length = barrier(length as u64).min(N as u64);
        // SAFETY: the size is at most the buffer's.
        unsafe {
            helpers::bpf_probe_read_kernel(bytes.as_mut_ptr().cast(), length as u32, self.0 as _)
        };
        length as usize
    }

    /// Copies a C string, and returns its length.
    #[inline(always)]
    pub fn load_text<const N: usize>(self, text: &mut [u8; N]) -> usize {
        // SAFETY: the size is the buffer's.
        let copied = unsafe {
            helpers::bpf_probe_read_kernel_str(text.as_mut_ptr().cast(), N as u32, self.0 as _)
        };
        (copied - 1).max(0) as usize
    }
}

/// Copies a large value in one call, where the compiler would emit a loop.
#[inline(always)]
pub fn copy<T: Pod>(to: &mut T, from: &T) {
    Shared::from_mut(to).load_from(Address(ptr::from_ref(from) as u64));
}

impl<T: Pod> Shared<T> {
    #[inline(always)]
    fn load_from(&self, from: Address) {
        // SAFETY: the size is the cell's, and the helper checks the address.
        unsafe {
            helpers::bpf_probe_read_kernel(self.as_ptr().cast(), size_of::<T>() as u32, from.0 as _)
        };
    }

    /// [`set`](Self::set) for a large value.
    #[inline(always)]
    pub fn copy_from(&self, from: &T) {
        self.load_from(Address(ptr::from_ref(from) as u64));
    }

    /// [`get`](Self::get) for a large value.
    #[inline(always)]
    pub fn copy_to(&self, to: &mut T) {
        Shared::from_mut(to).load_from(Address(self.as_ptr() as u64));
    }
}
