//! `.gnu_debugdata`: the symbols that Fedora and RHEL keep, compressed, in a stripped binary.

use std::{io::Read, ops::Range};

use lzma_rust2::XzReader;
use object::{Object, ObjectSymbol, SymbolKind};

/// Of the file inside.
const MAX_BYTES: u64 = 32 << 20;

pub struct Table {
    /// Sorted by address, each with its place in `names`.
    functions: Vec<(u64, u32, Range<u32>)>,
    names: String,
}

impl Table {
    pub fn read(compressed: &[u8]) -> Option<Self> {
        let mut file = Vec::new();
        XzReader::new(compressed, false).take(MAX_BYTES).read_to_end(&mut file).ok()?;
        Self::of(&file)
    }

    pub fn of(file: &[u8]) -> Option<Self> {
        let (mut functions, mut names) = (Vec::new(), String::new());
        let elf = object::File::parse(file).ok()?;
        for symbol in elf.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text) {
            let (Ok(name), Ok(size)) = (symbol.name(), symbol.size().try_into()) else { continue };
            // Symbols can share one long name.
            if names.len() + name.len() > file.len() {
                break;
            }
            let start = names.len() as u32;
            names += name;
            functions.push((symbol.address(), size, start..names.len() as u32));
        }
        functions.sort_by_key(|&(address, size, _)| (address, size));
        names.shrink_to_fit();
        Some(Self { functions, names })
    }

    /// Its name, and where it starts.
    pub fn function(&self, address: u64) -> Option<(&str, u64)> {
        let after = self.functions.partition_point(|(start, ..)| *start <= address);
        let (start, size, name) = &self.functions[after.checked_sub(1)?];
        let name = &self.names[name.start as usize..name.end as usize];
        (address - start < u64::from(*size)).then_some((name, *start))
    }
}
