//! One executable or library.

use std::{
    cell::{OnceCell, RefCell},
    collections::HashMap,
    ops::Range,
    path::Path,
    rc::Rc,
};

use blazesym::{
    helper::ElfResolver,
    symbolize::{FindSymOpts, Symbolize},
};
use cpp_demangle::DemangleOptions;
use memmap2::Mmap;
use object::{Architecture, Object, ObjectKind, ObjectSection, ObjectSegment, ObjectSymbol};

use super::{
    code::{self, Entry, Link, UnwindTable},
    debug_file, go,
    handle::Handle,
    mini_debug, sys,
    unwind::Rules,
};
use crate::platform::symbols::{wire, wire::Located};

/// A longer name is not worth the demangler's time.
const MANGLED_BYTES: usize = 4096;
const PLACES: usize = 1024;
const NATIVE: Architecture =
    if cfg!(target_arch = "x86_64") { Architecture::X86_64 } else { Architecture::Aarch64 };

pub struct Binary {
    data: Rc<Mmap>,
    architecture: Architecture,
    /// It isn't position-independent, so other programs have code at the same addresses.
    pub is_fixed: bool,
    /// Each part of the file, with the address for which it was linked.
    segments: Vec<(Range<u64>, u64)>,
    /// blazesym gets files that are open already: its own search for debug files would follow a
    /// workload's links out of its root.
    symbols: Vec<ElfResolver>,
    go: Option<go::Table>,
    mini_debug: Option<mini_debug::Table>,
    unwind: Option<UnwindTable>,
    rules: OnceCell<Rc<Rules>>,
    python: OnceCell<Option<(u64, Option<u8>)>>,
    /// By offset in the file. Most stacks share most of their frames.
    places: RefCell<HashMap<u64, Place>>,
}

/// What is known of one byte of code.
#[derive(Clone)]
pub struct Place {
    pub function: Option<Rc<str>>,
    pub link: Link,
    pub entry: Option<Entry>,
    /// Whether it may be the last of a call.
    pub ends_call: bool,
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
        let compressed =
            elf.section_by_name(".gnu_debugdata").filter(|_| is_stripped && debug.is_none());
        let files = debug.iter().chain([handle]);
        Some(Self {
            architecture: elf.architecture(),
            is_fixed: elf.kind() == ObjectKind::Executable,
            segments: segments.take(64).collect(),
            symbols: files.filter_map(|file| ElfResolver::open(file.path()).ok()).collect(),
            go: go::Table::find(&elf, &data),
            mini_debug: compressed
                .and_then(|section| mini_debug::Table::read(section.data().ok()?)),
            unwind: UnwindTable::find(&elf),
            rules: OnceCell::new(),
            python: OnceCell::new(),
            places: RefCell::default(),
            data: data.into(),
        })
    }

    pub fn is_native(&self) -> bool {
        self.architecture == NATIVE
    }

    pub fn is_go(&self) -> bool {
        self.go.is_some()
    }

    pub fn rules(&self) -> Rc<Rules> {
        let read = || self.unwind.as_ref().map(|table| Rules::new(&self.data, table));
        Rc::clone(self.rules.get_or_init(|| read().unwrap_or_default().into()))
    }

    /// If it is CPython: the address of its state, and its minor version if it says that.
    pub fn python(&self) -> Option<(u64, Option<u8>)> {
        *self.python.get_or_init(|| {
            let elf = object::File::parse(&**self.data).ok().filter(|_| self.is_native())?;
            let address = |name| {
                let mut all = elf.dynamic_symbols().chain(elf.symbols());
                Some(all.find(|it| it.is_definition() && it.name() == Ok(name))?.address())
            };
            let runtime = address("_PyRuntime")?;
            let version = address("Py_Version")
                .and_then(|at| elf.segments().find_map(|part| part.data_range(at, 4).ok()?));
            Some((runtime, version.map(|bytes| bytes[2])))
        })
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        object::File::parse(&**self.data).ok()?.build_id().ok()?
    }

    /// The address for which this offset in the file was linked.
    pub fn address(&self, offset: u64) -> Option<u64> {
        let (part, base) = self.segments.iter().find(|(part, _)| part.contains(&offset))?;
        Some(base.wrapping_add(offset - part.start))
    }

    /// Its name, and where it starts.
    fn symbol(&self, address: u64) -> Option<(&str, u64)> {
        let mut tables = self.symbols.iter();
        let found =
            tables.find_map(|table| table.find_sym(address, &FindSymOpts::Basic).ok()?.ok());
        (found.map(|symbol| (symbol.name, symbol.addr)))
            .or_else(|| self.mini_debug.as_ref()?.function(address))
    }

    /// The function at this offset in the file, and the offset in that function.
    pub fn locate(&self, offset: u64) -> Option<Located> {
        let address = self.address(offset)?;
        if let Some(function) = self.go.as_ref().and_then(|go| go.function(&self.data, address)) {
            return Some((wire::tidy(function.name), Some(function.offset.into())));
        }
        let (name, start) = self.symbol(address)?;
        Some((wire::tidy(&demangle(name)), address.checked_sub(start)))
    }

    /// `before_reading` is called unless the answer is remembered.
    pub fn place(&self, offset: u64, before_reading: impl FnOnce()) -> Place {
        let mut places = self.places.borrow_mut();
        if places.len() > PLACES {
            places.clear();
        }
        let read = || {
            before_reading();
            self.read_place(offset)
        };
        places.entry(offset).or_insert_with(read).clone()
    }

    fn read_place(&self, offset: u64) -> Place {
        let before = self.data.get(..=offset as usize);
        let ends_call = before.is_some_and(|code| code::ends_with_call(self.architecture, code));
        let unknown = Place { function: None, link: Link::Lost, entry: None, ends_call };
        let Some(address) = self.address(offset) else { return unknown };
        let link = |is_kept| if is_kept { Link::Kept } else { Link::Lost };
        if let Some(function) = self.go.as_ref().and_then(|go| go.function(&self.data, address)) {
            let name = wire::tidy(function.name).into();
            return Place { function: Some(name), link: link(function.has_frame), ..unknown };
        }

        let symbol = self.symbol(address);
        let table = self.unwind.as_ref();
        let entry = table.and_then(|table| table.entry(&self.data, self.architecture, address));
        let by_prologue = || {
            let start = offset.checked_sub(address.checked_sub(symbol?.1)?)?;
            Some(link(code::has_prologue(self.architecture, self.data.get(start as usize..)?)))
        };
        Place {
            link: entry.map(|entry| entry.link).or_else(by_prologue).unwrap_or(Link::Lost),
            function: symbol.map(|(name, _)| wire::tidy(&demangle(name)).into()),
            entry,
            ends_call,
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
