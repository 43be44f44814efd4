//! What machine code and unwind tables say about a frame.

use std::ops::Range;

use gimli::{
    AArch64, BaseAddresses, CfaRule, EhFrame, EhFrameHdr, LittleEndian, RegisterRule,
    UnwindContext, UnwindSection, X86_64,
};
use object::{Architecture, Object, ObjectSection};

/// Whether a frame-pointer walk finds a function's caller.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Link {
    Kept,
    Lost,
    /// It has no caller.
    Outermost,
}

/// Each section's address, and its place in the file.
pub struct UnwindTable {
    bases: BaseAddresses,
    pub frames: (u64, Range<usize>),
    pub index: Option<(u64, Range<usize>)>,
}

/// What the table has for one instruction.
#[derive(Clone, Copy)]
pub struct Entry {
    pub link: Link,
    /// How far into its function the instruction is.
    pub offset: u64,
    /// It is what a signal handler returns to.
    pub is_signal: bool,
}

impl UnwindTable {
    pub fn find(elf: &object::File<'_>) -> Option<Self> {
        let section = |name| {
            let section = elf.section_by_name(name)?;
            let (start, length) = section.file_range()?;
            Some((section.address(), start as usize..start.checked_add(length)? as usize))
        };
        let (frames, index) = (section(".eh_frame")?, section(".eh_frame_hdr"));
        let bases = BaseAddresses::default().set_eh_frame(frames.0);
        let bases = bases.set_eh_frame_hdr(index.as_ref().map_or(0, |index| index.0));
        Some(Self { bases, frames, index })
    }

    pub fn entry(&self, data: &[u8], architecture: Architecture, address: u64) -> Option<Entry> {
        let frames = EhFrame::new(data.get(self.frames.1.clone())?, LittleEndian);
        let cie = EhFrame::cie_from_offset;
        let entry = match self.index.clone() {
            Some((_, index)) => EhFrameHdr::new(data.get(index)?, LittleEndian)
                .parse(&self.bases, 8)
                .ok()?
                .table()?
                .fde_for_address(&frames, &self.bases, address, cie),
            None => frames.fde_for_address(&self.bases, address, cie),
        }
        .ok()?;
        let mut context = UnwindContext::new();
        let row =
            entry.unwind_info_for_address(&frames, &self.bases, &mut context, address).ok()?;
        let found = |link| Entry {
            link,
            offset: address.wrapping_sub(entry.initial_address()),
            is_signal: entry.is_signal_trampoline(),
        };
        if row.register(entry.cie().return_address_register()) == Some(RegisterRule::Undefined) {
            return Some(found(Link::Outermost));
        }
        let is_kept = match (architecture, row.cfa()) {
            (Architecture::X86_64, CfaRule::RegisterAndOffset { register, .. }) => {
                *register == X86_64::RBP
            }
            // A function that realigns its stack.
            (Architecture::X86_64, CfaRule::Expression(_)) => {
                matches!(row.register(X86_64::RBP), Some(RegisterRule::Expression(_)))
                    && !entry.is_signal_trampoline()
            }
            (Architecture::Aarch64, _) => matches!(
                (row.register(AArch64::X29), row.register(AArch64::X30)),
                (Some(RegisterRule::Offset(frame)), Some(RegisterRule::Offset(link)))
                    if frame.checked_add(8) == Some(link)
            ),
            _ => false,
        };
        Some(found(if is_kept { Link::Kept } else { Link::Lost }))
    }
}

/// Whether a function begins by setting the frame pointer.
pub fn has_prologue(architecture: Architecture, function: &[u8]) -> bool {
    const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
    const PUSH_RBP_MOV_RBP_RSP: &[u8] = &[0x55, 0x48, 0x89, 0xe5];
    const MOV_X29_SP: [u8; 4] = 0x9100_03fd_u32.to_le_bytes();
    match architecture {
        Architecture::X86_64 => {
            function.strip_prefix(ENDBR64).unwrap_or(function).starts_with(PUSH_RBP_MOV_RBP_RSP)
        }
        Architecture::Aarch64 => function.chunks(4).take(6).any(|word| word == MOV_X29_SP),
        _ => false,
    }
}

/// Whether the code may end with a call, as the code before a return address does.
pub fn ends_with_call(architecture: Architecture, code: &[u8]) -> bool {
    match architecture {
        Architecture::X86_64 => (2..=7.min(code.len()))
            .any(|length| x86_call_length(&code[code.len() - length..]) == Some(length)),
        Architecture::Aarch64 => code.last_chunk().is_some_and(|&word| {
            let word = u32::from_le_bytes(word);
            // BL, or BLR with or without pointer authentication.
            word >> 26 == 0b10_0101 || word & 0xfeff_f000 == 0xd63f_0000
        }),
        _ => true,
    }
}

/// Without prefixes, which come before.
fn x86_call_length(code: &[u8]) -> Option<usize> {
    match *code {
        [0xe8, ..] => Some(5),
        [0xff, operand, ref rest @ ..] if operand >> 3 & 7 == 2 => {
            let mode = operand >> 6;
            let base = operand & 7;
            let has_index = mode != 3 && base == 4;
            let base = if has_index { rest.first()? & 7 } else { base };
            let displacement = match (mode, base) {
                (0, 5) | (2, _) => 4,
                (1, _) => 1,
                _ => 0,
            };
            Some(2 + usize::from(has_index) + displacement)
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_x86_call_is_recognised() {
        let calls: [&[u8]; 7] = [
            &[0xe8, 1, 2, 3, 4],             // call rel32
            &[0x41, 0xff, 0xd4],             // call *%r12
            &[0xff, 0x10],                   // call *(%rax)
            &[0xff, 0x55, 0xf8],             // call *-8(%rbp)
            &[0xff, 0x15, 1, 2, 3, 4],       // call *rel32(%rip)
            &[0xff, 0x54, 0x24, 8],          // call *8(%rsp)
            &[0xff, 0x14, 0xc5, 1, 2, 3, 4], // call *abs32(,%rax,8)
        ];
        for call in calls {
            assert!(ends_with_call(Architecture::X86_64, call), "{call:x?}");
            assert!(!ends_with_call(Architecture::X86_64, &[call, &[0x90]].concat()), "{call:x?}");
        }
        // jmp *%rax
        assert!(!ends_with_call(Architecture::X86_64, &[0xff, 0xe0]));
    }
}
