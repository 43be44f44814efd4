//! Looks up one process's code, for one request.

use std::rc::Rc;

use framehop::FrameAddress;

use super::{
    Guard,
    binaries::Binaries,
    binary::{Binary, Place},
    code::Link,
    image::{Backing, Image, MappedFile, Mapping},
    memory::Live,
    perf_map::PerfMap,
    python::{self, Interpreter},
    unwind::{Code, Way},
    walk::{self, Step},
};
use crate::platform::symbols::{
    Process, wire,
    wire::{Hazard, Located, UNKNOWN},
};

pub struct Reader<'a> {
    pub process: Process,
    pub image: &'a Image,
    pub perf_map: &'a PerfMap,
    pub binaries: &'a mut Binaries,
    pub guard: &'a Guard,
    /// Those that this request has used. Each look-up in `binaries` asks the file system.
    pub opened: Vec<(&'a Rc<MappedFile>, Option<Rc<Binary>>)>,
    /// Asking again later may give more.
    pub is_provisional: bool,
    /// Whether the last frame that was unwound is in the vDSO.
    pub is_in_vdso: bool,
}

fn is_python(file: &MappedFile) -> bool {
    let name = file.name();
    name.starts_with("python") || name.starts_with("libpython")
}

impl<'a> Reader<'a> {
    fn binary(&mut self, file: &'a Rc<MappedFile>) -> Option<Rc<Binary>> {
        if let Some((_, binary)) = self.opened.iter().find(|(known, _)| Rc::ptr_eq(known, file)) {
            return binary.clone();
        }
        let is_allowed = self.guard.enter(file.hazard);
        self.is_provisional |= !is_allowed;
        let root = self.image.root.as_ref();
        let binary = is_allowed.then(|| self.binaries.get(file, root, self.process)).flatten();
        self.opened.push((file, binary.clone()));
        binary
    }

    fn place(&mut self, file: &'a Rc<MappedFile>, offset: u64) -> Option<(Rc<Binary>, Place)> {
        let binary = self.binary(file)?;
        let place = binary.place(offset, || _ = self.guard.enter(file.hazard));
        Some((binary, place))
    }

    fn listed(&self, mapping: &Mapping, address: u64) -> Option<&'a str> {
        self.perf_map.function(address).filter(|_| mapping.may_be_generated())
    }

    /// `None` for an address that isn't code.
    pub fn step(&mut self, address: u64, is_return: bool) -> Option<Step> {
        // A return address may lie just past the end of the function that made the call.
        let address = address.saturating_sub(is_return.into());
        let mapping = self.image.mapping(address)?;
        let file = match (&mapping.backing, self.listed(mapping, address)) {
            (_, Some(function)) => return Some(Step::generated(function)),
            (Backing::Vdso, None) => return Some(Step::generated("[vdso]")),
            (Backing::Anonymous, None) => {
                // Runtimes buffer what they write to their maps.
                self.is_provisional |= self.image.perf_map.is_some();
                return Some(Step::generated(UNKNOWN));
            }
            (Backing::File(file), None) => file,
        };
        let offset = mapping.file_offset(address);
        let (binary, place) = self.place(file, offset).unzip();
        let name = file.name();
        let is_libc =
            ["libc.so", "libc-", "libpthread", "ld-musl"].iter().any(|c| name.starts_with(c));
        let function = place.as_ref().and_then(|place| place.function.as_deref());
        // By its function's start, so that all of one function's stacks are alike.
        let unnamed = || {
            let start = place.as_ref().and_then(|place| place.entry).map(|entry| entry.offset);
            let offset =
                start.map_or(offset.wrapping_add(is_return.into()), |it| offset.wrapping_sub(it));
            wire::tidy(&format!("[{name}+{offset:#x}]"))
        };
        Some(Step {
            is_libc_internal: is_libc && binary.is_some() && function.is_none(),
            function: function.map_or_else(unnamed, String::from),
            link: place.as_ref().map_or(Link::Lost, |place| place.link),
            follows_call: place.as_ref().filter(|_| is_return).map(|place| place.ends_call),
            is_fixed: binary.is_some_and(|binary| binary.is_fixed),
            is_python: is_python(file),
        })
    }

    /// For an address that isn't a return address.
    pub fn locate(&mut self, address: u64) -> Option<Located> {
        let mapping = self.image.mapping(address)?;
        let offset = mapping.file_offset(address);
        match (&mapping.backing, self.listed(mapping, address)) {
            (_, Some(function)) => Some((function.into(), None)),
            (Backing::Vdso, None) => Some(("[vdso]".into(), Some(offset))),
            (Backing::Anonymous, None) => None,
            (Backing::File(file), None) => {
                let binary = self.binary(file).filter(|_| self.guard.enter(file.hazard));
                (binary.and_then(|binary| binary.locate(offset)))
                    .or_else(|| Some((wire::tidy(&format!("[{}]", file.name())), Some(offset))))
            }
        }
    }

    /// Whether the code at this address is Go's.
    pub fn is_go(&mut self, address: u64) -> bool {
        let Some(Backing::File(file)) = self.image.mapping(address).map(|at| &at.backing) else {
            return false;
        };
        self.binary(file).is_some_and(|binary| binary.is_go())
    }

    pub fn find_python(&mut self, memory: &Live) -> Option<Interpreter> {
        self.image.mappings().iter().find_map(|mapping| {
            let Backing::File(file) = &mapping.backing else { return None };
            let binary = self.binary(Some(file).filter(|file| is_python(file))?)?;
            // Its first and last page can have parts of other segments.
            let middle = mapping.addresses.start.midpoint(mapping.addresses.end);
            let shift = middle.wrapping_sub(binary.address(mapping.file_offset(middle))?);
            let (runtime, minor) = binary.python()?;
            self.guard.enter(Hazard::Process(self.process));
            let minor = minor.or_else(|| python::minor_in(&file.name()));
            Interpreter::find(runtime.wrapping_add(shift), minor, memory)
        })
    }
}

impl Code for Reader<'_> {
    fn way(&mut self, at: FrameAddress) -> Option<Way> {
        let address = at.address_for_lookup();
        let mapping = self.image.mapping(address)?;
        let is_vdso = matches!(mapping.backing, Backing::Vdso);
        let is_from_vdso = std::mem::replace(&mut self.is_in_vdso, is_vdso);
        let file = match &mapping.backing {
            // It calls nothing outside itself. On arm64 it has the code that handlers return to.
            Backing::Vdso if at.is_return_address() && !is_from_vdso => return Some(Way::Signal),
            Backing::File(file) if !mapping.may_be_generated() => file,
            _ => return Some(Way::Pointer(Link::Kept)),
        };
        let offset = mapping.file_offset(address);
        let Some((binary, place)) = self.place(file, offset) else {
            return Some(Way::Pointer(Link::Lost));
        };
        if place.entry.is_some_and(|entry| entry.is_signal) {
            return Some(Way::Signal);
        }
        let is_planted = place.function.as_deref().is_some_and(walk::is_planted);
        if !binary.is_native() || at.is_return_address() && !place.ends_call && !is_planted {
            return None;
        }
        Some(match (place.link, place.entry) {
            (Link::Outermost, _) => Way::Outermost,
            (link, None) => Way::Pointer(link),
            (_, Some(_)) => {
                self.guard.enter(file.hazard);
                Way::Rules(binary.rules(), binary.address(offset)?)
            }
        })
    }
}
