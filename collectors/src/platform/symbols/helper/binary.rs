//! One executable or library.

use std::{ops::Range, path::Path};

use blazesym::{
    helper::ElfResolver,
    symbolize::{FindSymOpts, ResolvedSym, Symbolize},
};
use cpp_demangle::DemangleOptions;
use memmap2::Mmap;
use object::{Architecture, Object, ObjectKind, ObjectSegment};

use super::{
    code::{self, Link, UnwindTable},
    debug_file, go,
    handle::Handle,
    sys,
};
use crate::platform::symbols::{wire, wire::Located};

/// A longer name is not worth the demangler's time.
const MANGLED_BYTES: usize = 4096;

pub struct Binary {
    data: Mmap,
    architecture: Architecture,
    /// It isn't position-independent, so other programs have code at the same addresses.
    pub is_fixed: bool,
    /// Each part of the file, with the address for which it was linked.
    segments: Vec<(Range<u64>, u64)>,
    /// blazesym gets files that are open already: its own search for debug files would follow a
    /// workload's links out of its root.
    symbols: Vec<ElfResolver>,
    go: Option<go::Table>,
    unwind: Option<UnwindTable>,
}

/// What is known of one place in the code.
pub struct Place {
    pub function: Option<String>,
    pub link: Link,
}

impl Binary {
    pub fn open(handle: &Handle, path: &Path, root: Option<&Handle>) -> Option<Self> {
        let data = sys::map(&handle.open()?)?;
        let elf = object::File::parse(&*data).ok()?;
        let segments = elf.segments().map(|segment| {
            let (start, length) = segment.file_range();
            (start..start.saturating_add(length), segment.address())
        });
        let is_stripped = elf.symbol_table().is_none();
        let debug =
            root.filter(|_| is_stripped).and_then(|root| debug_file::find(&elf, path, root));
        let files = debug.iter().chain([handle]);
        Some(Self {
            architecture: elf.architecture(),
            is_fixed: elf.kind() == ObjectKind::Executable,
            segments: segments.take(64).collect(),
            symbols: files.filter_map(|file| ElfResolver::open(file.path()).ok()).collect(),
            go: go::Table::find(&elf, &data),
            unwind: UnwindTable::find(&elf),
            data,
        })
    }

    /// Whether the byte at this offset in the file may be the last of a call.
    pub fn is_end_of_call(&self, offset: u64) -> bool {
        let code = self.data.get(..=offset as usize);
        code.is_some_and(|code| code::ends_with_call(self.architecture, code))
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        object::File::parse(&*self.data).ok()?.build_id().ok()?
    }

    fn address(&self, offset: u64) -> Option<u64> {
        let (part, base) = self.segments.iter().find(|(part, _)| part.contains(&offset))?;
        Some(base.wrapping_add(offset - part.start))
    }

    fn symbol(&self, address: u64) -> Option<ResolvedSym<'_>> {
        self.symbols
            .iter()
            .find_map(|symbols| symbols.find_sym(address, &FindSymOpts::Basic).ok()?.ok())
    }

    /// The function at this offset in the file, and the offset in that function.
    pub fn locate(&self, offset: u64) -> Option<Located> {
        let address = self.address(offset)?;
        if let Some(function) = self.go.as_ref().and_then(|go| go.function(&self.data, address)) {
            return Some((wire::tidy(function.name), Some(function.offset.into())));
        }
        let symbol = self.symbol(address)?;
        Some((wire::tidy(&demangle(symbol.name)), address.checked_sub(symbol.addr)))
    }

    pub fn place(&self, offset: u64) -> Place {
        let Some(address) = self.address(offset) else {
            return Place { function: None, link: Link::Lost };
        };
        let link = |is_kept| if is_kept { Link::Kept } else { Link::Lost };
        if let Some(function) = self.go.as_ref().and_then(|go| go.function(&self.data, address)) {
            let name = wire::tidy(function.name);
            let link = link(function.has_frame);
            return Place { function: Some(name), link };
        }

        let symbol = self.symbol(address);
        let by_table = || self.unwind.as_ref()?.link(&self.data, self.architecture, address);
        let by_prologue = || {
            let start = offset.checked_sub(address.checked_sub(symbol.as_ref()?.addr)?)?;
            Some(link(code::has_prologue(self.architecture, self.data.get(start as usize..)?)))
        };
        Place {
            link: by_table().or_else(by_prologue).unwrap_or(Link::Lost),
            function: symbol.map(|symbol| wire::tidy(&demangle(symbol.name))),
        }
    }
}

/// Without hashes, parameters or a symbol version.
fn demangle(name: &str) -> String {
    let name = name.split('@').next().unwrap_or(name);
    let rust = || Some(format!("{:#}", rustc_demangle::try_demangle(name).ok()?));
    let cpp = || {
        let options = DemangleOptions::new().no_params().no_return_type();
        cpp_demangle::Symbol::new(name).ok()?.demangle_with_options(&options).ok()
    };
    // The C++ demangler would take a C function `f` for the type `float`.
    let is_mangled =
        (name.starts_with("_Z") || name.starts_with("_R")) && name.len() < MANGLED_BYTES;
    is_mangled.then(|| rust().or_else(cpp)).flatten().unwrap_or_else(|| name.into())
}
