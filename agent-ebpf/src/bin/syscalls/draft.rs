//! A record while it is being written.
//!
//! All of its state lives in the map, so that each step can be a function of its own to the verifier.

use bytemuck::{Pod, Zeroable};
use stallscope_ebpf::{
    kernel::{Address, Path, Scratch, UserAddress, current_task_address, read_once},
    opaque,
    shared::Shared,
    syscalls::{ITEM_BYTES, Item, Operand, Plan, RECORD_BYTES, Step, Thread},
};

use crate::maps::{PLANS, RECORDS};

/// One byte more than an item holds shows that a string was cut, and then there is its zero.
pub const ROOM: usize = ITEM_BYTES + 2;
/// Past `RECORD_BYTES`, there is still room for items that are empty or of a fixed size.
const LAST_START: usize = RECORD_BYTES + 1024;
const WORDS: usize = (LAST_START + ROOM).div_ceil(8) + 1;

stallscope_ebpf::declare! {
    /// One for each program that writes records. One can be preempted by another, but the
    /// kernel never runs one twice on a CPU.
    map DRAFTS: Scratch<Draft> = Scratch::new(3);
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Draft {
    /// By [`Operand::source`].
    values: [u64; 8],
    /// Whose descriptors are meant.
    pub task: Address,
    /// The rest of a list: its next element, and how many elements and bytes are left.
    pub next: u64,
    pub elements: u64,
    pub bytes: u64,
    /// The rest of a path, and where it ends.
    pub path: Path,
    pub root: Path,
    /// Where the open item starts, and where its data ends.
    item: u32,
    end: u32,
    row: u32,
    /// The steps to run: those for these moments, and those with a bit in `redo`.
    pub when: u8,
    /// What all items get.
    pub item_flags: u8,
    pub redo: u16,
    /// A bit for each step that couldn't be read.
    pub unreadable: u16,
    /// Of the open item or list.
    pub flags: u8,
    padding: [u8; 5],
    record: [u64; WORDS],
}

impl Draft {
    /// Starts a record, whose items will follow its first `front` bytes.
    #[inline(always)]
    pub fn begin(&mut self, thread: &Shared<Thread>, row: usize, front: usize) {
        let [a, b, c, d, e, f] = thread.arguments.get();
        self.values = [a, b, c, d, e, f, 0, 1];
        self.task = current_task_address();
        self.row = row as u32;
        self.unreadable = 0;
        self.item = front as u32;
        self.end = (front + size_of::<Item>()) as u32;
    }

    #[inline(always)]
    pub fn set_result(&mut self, result: i64) {
        self.values[Operand::RESULT as usize] = result as u64;
    }

    #[inline(always)]
    pub fn front<T: Pod>(&mut self) -> Option<&mut T> {
        bytemuck::cast_slice_mut(self.record.get_mut(..size_of::<T>() / 8)?).first_mut()
    }

    #[inline(always)]
    pub fn send(&self) -> Option<()> {
        RECORDS.send(&self.record, read_once(&self.item) as usize)
    }

    #[inline(always)]
    pub fn plan(&self) -> Option<&'static Plan> {
        PLANS.get(self.row)
    }

    #[inline(always)]
    pub fn step(&self, place: u32) -> Option<&'static Step> {
        self.plan()?.steps.get(opaque(place.into()) as usize)
    }

    #[inline(always)]
    pub fn fits_command(&self, step: &Step) -> bool {
        let command = self.source(step.command) & u64::from(step.command_mask);
        step.commands == 0 || command < 64 && step.commands >> command & 1 != 0
    }

    #[inline(always)]
    pub fn source(&self, source: u8) -> u64 {
        self.values[opaque(source.into()) as usize % 8]
    }

    /// `None` if it is unreadable.
    #[inline(always)]
    pub fn value(&self, operand: &Operand) -> Option<u64> {
        let source = self.source(operand.source);
        if operand.width == 0 || source == 0 {
            return Some(source);
        }
        UserAddress(source).plus(operand.offset.into()).load_word(operand.width.into())
    }

    /// How many more bytes the record takes.
    #[inline(always)]
    pub fn left(&self) -> u64 {
        (RECORD_BYTES as u64).saturating_sub(self.end.into())
    }

    #[inline(always)]
    fn at<const N: usize>(&mut self, start: u32) -> Option<&mut [u8; N]> {
        let start = opaque(start.into()).min(LAST_START as u64) as usize;
        bytemuck::bytes_of_mut(&mut self.record).get_mut(start..)?.first_chunk_mut()
    }

    /// Where the open item goes on.
    #[inline(always)]
    pub fn room<const N: usize>(&mut self) -> Option<&mut [u8; N]> {
        self.at(self.end)
    }

    #[inline(always)]
    pub fn advance(&mut self, bytes: u64) {
        self.end += bytes as u32;
    }

    #[inline(always)]
    pub fn item_length(&self) -> u32 {
        self.end - self.item - size_of::<Item>() as u32
    }

    /// Ends the open item, and opens the next.
    #[inline(always)]
    pub fn close(&mut self, place: u32, flags: u8) -> Option<()> {
        let length = self.item_length() as u16;
        let flags = flags | self.item_flags;
        *self.at(self.item)? =
            bytemuck::cast::<_, [u8; 4]>(Item { step: place as u8, flags, length });
        self.unreadable |= u16::from(flags & Item::UNREADABLE != 0) << (place % 16);
        self.item = self.end;
        self.end += size_of::<Item>() as u32;
        Some(())
    }
}
