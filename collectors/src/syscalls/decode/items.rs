//! Finds each step's items in a call's records.

use stallscope_ebpf::syscalls::{Item, Plan};

/// An item's flags and content.
#[derive(Clone, Copy)]
pub struct Piece<'a> {
    pub flags: u8,
    pub bytes: &'a [u8],
}

impl Piece<'_> {
    pub fn has(self, flag: u8) -> bool {
        self.flags & flag != 0
    }
}

pub struct Items<'a> {
    data: &'a [u8],
    /// Where each step's first item starts, at entry and at exit.
    starts: [[u32; 2]; Plan::STEPS],
}

const ABSENT: u32 = u32::MAX;

/// The item that `data` starts with, its content, and what follows.
fn split(data: &[u8]) -> Option<(Item, Piece<'_>, &[u8])> {
    let (head, rest) = data.split_at_checked(size_of::<Item>())?;
    let item: Item = bytemuck::pod_read_unaligned(head);
    let (bytes, rest) = rest.split_at_checked(item.length.into())?;
    Some((item, Piece { flags: item.flags, bytes }, rest))
}

impl<'a> Items<'a> {
    /// Stops at an item that is cut short.
    pub fn index(data: &'a [u8]) -> Self {
        let mut starts = [[ABSENT; 2]; Plan::STEPS];
        let mut rest = data;
        while let Some((item, piece, after)) = split(rest) {
            if let Some(starts) = starts.get_mut(usize::from(item.step)) {
                let start = &mut starts[usize::from(piece.has(Item::AT_EXIT))];
                *start = (*start).min((data.len() - rest.len()) as u32);
            }
            rest = after;
        }
        Self { data, starts }
    }

    fn from(&self, step: usize, at_exit: bool) -> Option<&'a [u8]> {
        self.data.get(self.starts.get(step)?[usize::from(at_exit)] as usize..)
    }

    fn readable(&self, step: usize, at_exit: bool) -> Option<Piece<'a>> {
        Some(split(self.from(step, at_exit)?)?.1).filter(|piece| !piece.has(Item::UNREADABLE))
    }

    pub fn at_entry(&self, step: usize) -> Option<Piece<'a>> {
        self.readable(step, false)
    }

    pub fn at_exit(&self, step: usize) -> Option<Piece<'a>> {
        self.readable(step, true)
    }

    /// The earliest that is readable.
    pub fn either(&self, step: usize) -> Option<Piece<'a>> {
        self.at_entry(step).or_else(|| self.at_exit(step))
    }

    /// Whether the step gave an item, readable or not.
    pub fn has(&self, step: usize) -> bool {
        self.from(step, false).or(self.from(step, true)).is_some()
    }

    /// The list's elements, then its end. It is only read again at exit if it had a gap at entry.
    pub fn list(&self) -> impl Iterator<Item = Piece<'a>> + use<'a> {
        let mut rest = self.from(Plan::LIST, true).or(self.from(Plan::LIST, false));
        std::iter::from_fn(move || {
            let (item, piece, after) = split(rest?)?;
            rest = Some(after).filter(|_| !piece.has(Item::END));
            (usize::from(item.step) == Plan::LIST).then_some(piece)
        })
        .fuse()
    }
}

/// The `width` bytes at `offset`, in the little-endian order of all four ABIs. 0 past the end.
pub fn unsigned(bytes: &[u8], offset: usize, width: usize) -> u64 {
    let field = bytes.get(offset..offset + width).unwrap_or_default();
    field.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

pub fn signed(bytes: &[u8], offset: usize, width: usize) -> i64 {
    extend(unsigned(bytes, offset, width), width * 8)
}

/// Takes the low `bits`, from 1 to 64, as a signed number.
pub fn extend(value: u64, bits: usize) -> i64 {
    (value << (64 - bits)) as i64 >> (64 - bits)
}

pub fn until_zero(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}
