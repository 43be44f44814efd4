//! Finds a stack's callers from `.eh_frame`, and by frame pointers in code that has none.

use std::{
    ops::{Deref, Range},
    rc::Rc,
};

#[cfg(target_arch = "aarch64")]
use framehop::aarch64::{PtrAuthMask, UnwindRegsAarch64};
#[cfg(target_arch = "x86_64")]
use framehop::x86_64::UnwindRegsX86_64;
use framehop::{
    CacheNative, ExplicitModuleSectionInfo, FrameAddress, MayAllocateDuringUnwind, Module,
    UnwindRegsNative, Unwinder, UnwinderNative,
};
use memmap2::Mmap;
use stallscope_ebpf::unwinding::{ADDRESS_MASK, Registers};

use super::{
    code::{Link, UnwindTable},
    memory::Memory,
};
use crate::platform::symbols::wire::USER_DEPTH;

/// Where a signal's frame has the interrupted code's registers, from the stack pointer.
const SAVED: Registers = if cfg!(target_arch = "x86_64") {
    Registers { instruction: 168, stack: 160, frame: 120, link: 168, thread: 0 }
} else {
    Registers { instruction: 568, stack: 560, frame: 544, link: 552, thread: 0 }
};

pub type Cache = CacheNative<MayAllocateDuringUnwind>;

struct Section(Rc<Mmap>, Range<usize>);

impl Deref for Section {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.0.get(self.1.clone()).unwrap_or_default()
    }
}

/// The unwind rules of one binary, by the addresses for which it was linked. So all processes share them.
#[derive(Default)]
pub struct Rules(UnwinderNative<Section, MayAllocateDuringUnwind>);

impl Rules {
    pub fn new(data: &Rc<Mmap>, table: &UnwindTable) -> Self {
        let section = |range: &Range<usize>| Section(Rc::clone(data), range.clone());
        let linked =
            |start: u64, range: &Range<usize>| start..start.wrapping_add(range.len() as u64);
        let (address, frames) = &table.frames;
        let sections = ExplicitModuleSectionInfo {
            base_svma: 0,
            text_svma: None,
            text: None,
            stubs_svma: None,
            stub_helper_svma: None,
            got_svma: None,
            unwind_info: None,
            eh_frame_svma: Some(linked(*address, frames)),
            eh_frame: Some(section(frames)),
            eh_frame_hdr_svma: table.index.as_ref().map(|(start, range)| linked(*start, range)),
            eh_frame_hdr: table.index.as_ref().map(|(_, range)| section(range)),
            debug_frame: None,
            text_segment_svma: None,
            text_segment: None,
        };
        let mut rules = Self::default();
        rules.0.add_module(Module::new(String::new(), 0..u64::MAX, 0, sections));
        rules
    }
}

/// How to get from one instruction to its function's caller.
pub enum Way {
    /// With the instruction's address in that binary.
    Rules(Rc<Rules>, u64),
    /// Whether the function keeps a frame pointer.
    Pointer(Link),
    /// What a signal handler returns to.
    Signal,
    Outermost,
}

/// Tells the way on from an address. `None` if it isn't code, or is to follow a call and doesn't.
pub trait Code {
    fn way(&mut self, address: FrameAddress) -> Option<Way>;
}

#[derive(Default)]
pub struct Unwound {
    pub addresses: Vec<u64>,
    /// Where each but the first was found, unless that was in a register.
    pub places: Vec<Option<u64>>,
    /// How many of the first are sure to have their own caller after them.
    pub linked: usize,
    /// It ended at a caller that the rules gave, and that isn't known as code. It may be by now.
    pub is_in_doubt: bool,
}

#[cfg(target_arch = "x86_64")]
fn native(registers: &Registers) -> UnwindRegsNative {
    UnwindRegsX86_64::new(registers.instruction, registers.stack, registers.frame)
}

#[cfg(target_arch = "aarch64")]
fn native(registers: &Registers) -> UnwindRegsNative {
    let Registers { link, stack, frame, .. } = *registers;
    UnwindRegsAarch64::new_with_ptr_auth_mask(PtrAuthMask(ADDRESS_MASK), link, stack, frame)
}

/// The registers that the interrupted code had.
fn before_signal(stack: u64, memory: &impl Memory) -> Option<Registers> {
    let saved = |offset| memory.word(stack.checked_add(offset)?);
    Some(Registers {
        instruction: saved(SAVED.instruction)?,
        stack: saved(SAVED.stack)?,
        frame: saved(SAVED.frame)?,
        link: saved(SAVED.link)?,
        thread: 0,
    })
}

struct Cursor<'a, M> {
    registers: UnwindRegsNative,
    link: u64,
    memory: &'a M,
    cache: &'a mut Cache,
    by_pointer: Rules,
}

impl<M: Memory> Cursor<'_, M> {
    /// The caller, and where its address was.
    fn step(&mut self, at: FrameAddress, way: &Way) -> Option<(FrameAddress, Option<u64>)> {
        let stack = self.registers.sp();
        let (rules, at) = match way {
            Way::Outermost => return None,
            Way::Signal => {
                let saved = before_signal(stack, self.memory)?;
                (self.registers, self.link) = (native(&saved), saved.link);
                let interrupted = FrameAddress::from_instruction_pointer(saved.instruction);
                return Some((interrupted, Some(stack + SAVED.instruction)));
            }
            // Such as a system-call wrapper, which leaves the stack as the call did.
            Way::Pointer(Link::Lost) if !at.is_return_address() => {
                let (caller, place) = if cfg!(target_arch = "x86_64") {
                    self.registers.set_sp(stack.checked_add(8)?);
                    (self.memory.word(stack)?, Some(stack))
                } else {
                    (self.link, None)
                };
                return Some((FrameAddress::from_return_address(caller & ADDRESS_MASK)?, place));
            }
            Way::Pointer(_) => (&self.by_pointer, at),
            Way::Rules(rules, linked) if at.is_return_address() => {
                (&**rules, FrameAddress::from_return_address(linked.wrapping_add(1))?)
            }
            Way::Rules(rules, linked) => {
                (&**rules, FrameAddress::from_instruction_pointer(*linked))
            }
        };
        let mut seen = Vec::new();
        let mut read = |place| {
            let word = self.memory.word(place).ok_or(())?;
            seen.push((place, word & ADDRESS_MASK));
            Ok(word)
        };
        let caller =
            rules.0.unwind_frame(at, &mut self.registers, self.cache, &mut read).ok()??;
        let caller = caller & ADDRESS_MASK;
        let place = seen.into_iter().rfind(|&(_, word)| word == caller).map(|(place, _)| place);
        Some((FrameAddress::from_return_address(caller)?, place))
    }
}

pub fn unwind(
    registers: &Registers,
    memory: &impl Memory,
    code: &mut impl Code,
    cache: &mut Cache,
) -> Unwound {
    let by_pointer = Rules::default();
    let mut cursor =
        Cursor { registers: native(registers), link: registers.link, memory, cache, by_pointer };
    let mut found = Unwound::default();
    let mut at = FrameAddress::from_instruction_pointer(registers.instruction);
    let Some(mut way) = code.way(at) else { return Unwound { is_in_doubt: true, ..found } };
    found.addresses.push(at.address());
    while found.addresses.len() < USER_DEPTH
        && let Some((caller, place)) = cursor.step(at, &way)
    {
        let Some(next) = code.way(caller) else {
            found.is_in_doubt = matches!(way, Way::Rules(..));
            break;
        };
        let may_skip = matches!(way, Way::Pointer(Link::Lost)) && at.is_return_address();
        if found.linked == found.places.len() && !may_skip {
            found.linked += 1;
        }
        found.addresses.push(caller.address());
        found.places.push(place);
        (at, way) = (caller, next);
    }
    found
}
