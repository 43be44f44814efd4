//! Go's own table of functions, which stripping leaves in place. Go 1.18 and later, 64-bit.

use std::ops::Range;

use object::{Object, ObjectSection, ObjectSegment};

const HEADERS: [[u8; 6]; 2] = [[0xf0, 0xff, 0xff, 0xff, 0, 0], [0xf1, 0xff, 0xff, 0xff, 0, 0]];
/// The offsets of the pointers to the start of the code.
const HEADER_TEXT: u64 = 3 * 8;
const MODULE_TEXT: u64 = 22 * 8;

/// Positions in the file, and the address from which the table counts.
pub struct Table {
    text: u64,
    quantum: u64,
    names: usize,
    programs: usize,
    /// Pairs of 32-bit numbers: a function's start, and where its record is, counted from here.
    functions: Range<usize>,
}

pub struct Function<'a> {
    pub name: &'a str,
    /// How far into it the address is.
    pub offset: u32,
    /// Go gives a frame pointer to every function that has a frame at all.
    pub has_frame: bool,
}

impl Table {
    pub fn find(elf: &object::File<'_>, data: &[u8]) -> Option<Self> {
        elf.section_by_name(".go.buildinfo")?;
        // An external linker merges the table into the last of these.
        let names = [".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"];
        let section = names.into_iter().find_map(|name| elf.section_by_name(name))?;
        let offset = section.file_range()?.0 as usize;
        let bytes = section.data().ok()?;
        let candidates = bytes.chunks_exact(8).enumerate().filter(|(_, word)| {
            HEADERS.iter().any(|header| word.starts_with(header)) && word[7] == 8
        });
        candidates.take(8).find_map(|(index, _)| {
            Self::read(
                elf,
                data,
                offset + index * 8,
                section.address().wrapping_add(index as u64 * 8),
            )
        })
    }

    fn read(elf: &object::File<'_>, data: &[u8], start: usize, address: u64) -> Option<Self> {
        let word =
            |index: usize| Some(u64::from_le_bytes(*data.get(start + index * 8..)?.first_chunk()?));
        let position =
            |index| start.checked_add(word(index)? as usize).filter(|&at| at < data.len());
        let first = position(8)?;
        let functions = first..first.checked_add((word(1)? as usize).checked_mul(8)?)?;
        // Since Go 1.26, only the runtime's `moduledata` says where the code starts.
        let in_module = || {
            let module = elf.section_by_name(".go.module")?.address();
            pointer(elf, module).filter(|&table| table == address)?;
            pointer(elf, module.checked_add(MODULE_TEXT)?)
        };
        Some(Self {
            text: pointer(elf, address.checked_add(HEADER_TEXT)?).or_else(in_module)?,
            quantum: data[start + 6].into(),
            names: position(4)?,
            programs: position(7)?,
            functions,
        })
    }

    pub fn function<'a>(&self, data: &'a [u8], address: u64) -> Option<Function<'a>> {
        let offset = u32::try_from(address.checked_sub(self.text)?).ok()?;
        number(data, self.functions.end).filter(|&end| offset < end)?;
        let (pairs, _) = data.get(self.functions.clone())?.as_chunks::<8>();
        let after = pairs.partition_point(|pair| number(pair, 0) <= Some(offset));
        let pair = &pairs[after.checked_sub(1)?];
        let record = self.functions.start + number(pair, 4)? as usize;
        let name = data.get(self.names + number(data, record + 4)? as usize..)?;
        let name = str::from_utf8(name.split(|&byte| byte == 0).next()?).ok()?;
        let frame_sizes = number(data, record + 16).filter(|&at| at != 0);
        let offset = offset.checked_sub(number(pair, 0)?)?;
        let frame_size =
            frame_sizes.and_then(|at| self.value(data.get(self.programs + at as usize..)?, offset));
        Some(Function { name, offset, has_frame: frame_size.is_some_and(|size| size > 0) })
    }

    /// Runs a program of (change in value, bytes of code) steps, up to an offset in its function.
    fn value(&self, program: &[u8], offset: u32) -> Option<i64> {
        let mut program = gimli::EndianSlice::new(program, gimli::LittleEndian);
        let mut next = || gimli::leb128::read::unsigned(&mut program).ok();
        let mut value = -1_i64;
        let mut end = 0_u64;
        while end <= offset.into() {
            let zigzag = next().filter(|&change| change != 0)?;
            value = value.checked_add((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())?;
            end = end.checked_add(next()?.checked_mul(self.quantum)?)?;
        }
        Some(value)
    }
}

/// The pointer at an address, which may be left for the loader to fill in.
fn pointer(elf: &object::File<'_>, address: u64) -> Option<u64> {
    let bytes = elf.segments().find_map(|segment| segment.data_range(address, 8).ok()?)?;
    Some(u64::from_le_bytes(*bytes.first_chunk()?)).filter(|&stored| stored != 0).or_else(|| {
        let (_, relocation) = elf.dynamic_relocations()?.find(|(at, _)| *at == address)?;
        Some(relocation.addend().cast_unsigned())
    })
}

fn number(data: &[u8], position: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*data.get(position..)?.first_chunk()?))
}
