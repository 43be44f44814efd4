//! Go's own table of functions, which stripping leaves in place. Go 1.18 and later, 64-bit.

use std::ops::Range;

use object::{Object, ObjectSection};

const HEADERS: [[u8; 6]; 2] = [[0xf0, 0xff, 0xff, 0xff, 0, 0], [0xf1, 0xff, 0xff, 0xff, 0, 0]];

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
    /// Go gives a frame pointer to every function that has a frame at all.
    pub has_frame: bool,
}

impl Table {
    pub fn find(elf: &object::File<'_>, data: &[u8]) -> Option<Self> {
        elf.section_by_name(".go.buildinfo")?;
        // An external linker merges the table into the last of these.
        let names = [".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"];
        let section = names.into_iter().find_map(|name| elf.section_by_name(name))?;
        let (offset, bytes) = (section.file_range()?.0 as usize, section.data().ok()?);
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
        let length = u64::from(number(data, functions.end)?);

        let relocated = || {
            let mut relocations = elf.dynamic_relocations()?;
            let (_, relocation) = relocations.find(|(at, _)| *at == address.wrapping_add(24))?;
            Some(relocation.addend().cast_unsigned())
        };
        // Where the header doesn't say, the section's start is right if it holds only Go's code.
        let section = || {
            let text = elf.section_by_name(".text")?;
            (text.size().abs_diff(length) < 64).then(|| text.address())
        };
        Some(Self {
            text: word(3).filter(|&text| text != 0).or_else(relocated).or_else(section)?,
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
        let frame_size = frame_sizes.and_then(|at| {
            self.value(
                data.get(self.programs + at as usize..)?,
                offset.checked_sub(number(pair, 0)?)?,
            )
        });
        Some(Function { name, has_frame: frame_size.is_some_and(|size| size > 0) })
    }

    /// Runs a program of (change in value, bytes of code) steps, up to an offset in its function.
    fn value(&self, program: &[u8], offset: u32) -> Option<i64> {
        let mut program = gimli::EndianSlice::new(program, gimli::LittleEndian);
        let mut next = || gimli::leb128::read::unsigned(&mut program).ok();
        let (mut value, mut end) = (-1_i64, 0_u64);
        while end <= offset.into() {
            let zigzag = next().filter(|&change| change != 0)?;
            value = value.checked_add((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())?;
            end = end.checked_add(next()?.checked_mul(self.quantum)?)?;
        }
        Some(value)
    }
}

fn number(data: &[u8], position: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*data.get(position..)?.first_chunk()?))
}
