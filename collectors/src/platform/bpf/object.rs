//! A compiled object: its maps, which are made when first needed, and its programs.
//!
//! aya parses and links it. Its loader isn't used, since that parses all of the kernel's BTF twice
//! for each object, and can't load one program for several hooks.

use std::{
    error::Error,
    ffi::CString,
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    sync::Arc,
};

use aya::maps::{Map, MapData, MapError};
use aya_obj::{
    EbpfSectionKind,
    generated::{
        BPF_PSEUDO_MAP_FD, BPF_PSEUDO_MAP_VALUE, bpf_attach_type as Attach, bpf_map_type,
        bpf_prog_type as Kind,
    },
};
use bytemuck::bytes_of;
use stallscope_ebpf::{
    CAST_MARK, INSTANCE_MARK,
    layout::{Field, Layout},
    meter,
};

use super::sys;

const LOAD_WIDE: u8 = 0x18;
const MOVE_CONSTANT: u8 = 0xb7;
/// The class of an instruction is in its low three bits.
const LOAD_CLASS: u8 = 1;
const CALL: u8 = 0x85;
/// The source register of a call to a kernel function.
const KERNEL_FUNCTION: u8 = 2;
/// The most that 5.10 takes, and it fails a load whose log doesn't fit.
const LOG_BYTES: usize = (1 << 24) - 1;

/// Where a program runs. The numbers are ids in the kernel's BTF.
#[derive(Clone, Copy)]
pub enum Target {
    Tracepoint(u32),
    FEntry(u32),
    FExit(u32),
    Iterator(u32),
    Kprobe,
    /// A tracepoint, as a perf event.
    Event,
    /// A perf event that samples.
    Clock,
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Map(#[from] MapError),
    #[error("the kernel rejected it")]
    Program {
        #[source]
        error: io::Error,
        log: String,
    },
    #[error("there is no such program or map")]
    Unknown,
}

struct Slot {
    name: String,
    definition: aya_obj::Map,
    descriptor: Option<OwnedFd>,
}

pub struct Object {
    linked: aya_obj::Object,
    /// Instructions refer to maps by their places here.
    maps: Vec<Slot>,
    /// Their places here are the numbers of their meters.
    programs: Vec<String>,
    /// With it, the verifier's log and bpftool show source lines.
    btf: Option<Arc<OwnedFd>>,
}

impl Object {
    pub fn parse(
        bytes: &[u8],
        layout: &Layout,
        globals: &[(&str, &[u8])],
        sizes: &[(&str, u32)],
        cpus: u32,
    ) -> Result<Self, Box<dyn Error>> {
        let mut linked = aya_obj::Object::parse(bytes)?;
        let globals = globals.iter().copied().chain([("LAYOUT", bytes_of(layout))]);
        linked.patch_map_data(globals.map(|(name, data)| (name, (data, true))).collect())?;
        place_fields(&mut linked, layout);
        let btf = match aya::features().btf() {
            Some(features) => linked.fixup_and_sanitize_btf(features)?,
            None => None,
        };
        let btf = btf.and_then(|btf| sys::load_btf(&btf.to_bytes()).ok()).map(Arc::new);
        let slot = |(name, definition)| Slot { name, definition, descriptor: None };
        let mut maps: Vec<_> = linked.maps.drain().map(slot).collect();
        let programs: Vec<_> = linked.programs.keys().cloned().collect();
        let meters = ("METERS", cpus * programs.len() as u32);
        for &(name, entries) in sizes.iter().chain([&meters]) {
            let slot = maps.iter_mut().find(|slot| slot.name == name).ok_or(LoadError::Unknown)?;
            slot.definition.set_max_entries(entries);
        }
        let text = linked.functions.keys().map(|&(section, _)| section).collect();
        let places = maps.iter().zip(0..).map(|(slot, n)| (&*slot.name, n, &slot.definition));
        linked.relocate_maps(places, &text)?;
        linked.relocate_calls(&text)?;
        Ok(Self { linked, maps, programs, btf })
    }

    pub fn programs(&self) -> &[String] {
        &self.programs
    }

    /// Those that have been made.
    pub fn take_maps(&mut self) -> Vec<OwnedFd> {
        self.maps.drain(..).filter_map(|slot| slot.descriptor).collect()
    }

    pub fn map(&mut self, name: &str) -> Result<Map, LoadError> {
        let slot = self.maps.iter_mut().find(|slot| slot.name == name).ok_or(LoadError::Unknown)?;
        let descriptor = slot.create()?.try_clone_to_owned().map_err(MapError::from)?;
        Ok(Map::from_map_data(MapData::from_fd(descriptor)?)?)
    }

    /// A copy of a program, in which `kernel::instance` gives `instance`. `cast` is the id of
    /// `bpf_rdonly_cast`, or 0.
    pub fn program(
        &mut self,
        name: &str,
        target: Target,
        instance: u32,
        cast: u32,
    ) -> Result<Program, LoadError> {
        let program = self.linked.programs.get(name).ok_or(LoadError::Unknown)?;
        let function =
            self.linked.functions.get(&program.function_key()).ok_or(LoadError::Unknown)?;
        let place =
            self.programs.iter().position(|known| known == name).ok_or(LoadError::Unknown)?;
        let mut instructions = function.instructions.clone();
        for instruction in &mut instructions {
            let source = u32::from(instruction.src_reg());
            if instruction.code == LOAD_WIDE
                && matches!(source, BPF_PSEUDO_MAP_FD | BPF_PSEUDO_MAP_VALUE)
            {
                let slot = self.maps.get_mut(instruction.imm as usize).ok_or(LoadError::Unknown)?;
                instruction.imm = slot.create()?.as_raw_fd();
            } else if (instruction.code, instruction.imm) == (MOVE_CONSTANT, INSTANCE_MARK) {
                instruction.imm = instance as i32;
            } else if (instruction.code, instruction.imm) == (MOVE_CONSTANT, meter::MARK) {
                instruction.imm = place as i32;
            } else if (instruction.code, instruction.imm) == (MOVE_CONSTANT, meter::COUNT_MARK) {
                instruction.imm = self.programs.len() as i32;
            } else if (instruction.code, instruction.imm) == (MOVE_CONSTANT, CAST_MARK) && cast != 0
            {
                (instruction.code, instruction.imm) = (CALL, cast as i32);
                instruction.set_src_reg(KERNEL_FUNCTION);
            }
        }
        Ok(Program {
            name: name.into(),
            function: aya_obj::Function { instructions, ..function.clone() },
            license: program.license.clone(),
            btf: self.btf.clone(),
            target,
        })
    }
}

/// Gives each load from a kernel struct this kernel's offset. One whose field is absent keeps its
/// mark, which the verifier refuses if that code can be reached.
fn place_fields(object: &mut aya_obj::Object, layout: &Layout) {
    let instructions =
        object.functions.values_mut().flat_map(|function| &mut function.instructions);
    for load in instructions.filter(|instruction| instruction.code & 7 == LOAD_CLASS) {
        let offset = Field::of_mark(load.off).map(|field| layout.offsets[field as usize]);
        load.off = offset.and_then(|offset| offset.try_into().ok()).unwrap_or(load.off);
    }
}

/// A program that is ready to be loaded, for as long as its object's maps are open.
pub struct Program {
    pub name: String,
    function: aya_obj::Function,
    license: CString,
    btf: Option<Arc<OwnedFd>>,
    target: Target,
}

impl Program {
    pub fn load(&self) -> Result<OwnedFd, LoadError> {
        let tracing = |attach, id| (Kind::BPF_PROG_TYPE_TRACING, Some((attach, id)));
        let (kind, hook) = match self.target {
            Target::Tracepoint(id) => tracing(Attach::BPF_TRACE_RAW_TP, id),
            Target::FEntry(id) => tracing(Attach::BPF_TRACE_FENTRY, id),
            Target::FExit(id) => tracing(Attach::BPF_TRACE_FEXIT, id),
            Target::Iterator(id) => tracing(Attach::BPF_TRACE_ITER, id),
            Target::Kprobe => (Kind::BPF_PROG_TYPE_KPROBE, None),
            Target::Event => (Kind::BPF_PROG_TYPE_TRACEPOINT, None),
            Target::Clock => (Kind::BPF_PROG_TYPE_PERF_EVENT, None),
        };
        let Self { name, function, license, btf, .. } = self;
        let code =
            sys::Code { name, function, license, btf: btf.as_ref().map(AsFd::as_fd), kind, hook };
        sys::load_program(&code, &mut []).map_err(|error| {
            // Only now, since a log slows the verifier down.
            let mut log = vec![0; LOG_BYTES];
            let _ = sys::load_program(&code, &mut log);
            let log = log.split(|&byte| byte == 0).next().unwrap_or_default();
            LoadError::Program { error, log: String::from_utf8_lossy(log).into_owned() }
        })
    }
}

impl Slot {
    fn create(&mut self) -> Result<BorrowedFd<'_>, MapError> {
        let descriptor = match self.descriptor.take() {
            Some(descriptor) => descriptor,
            None => create(&self.name, self.definition.clone())?,
        };
        let descriptor: &OwnedFd = self.descriptor.insert(descriptor);
        Ok(descriptor.as_fd())
    }
}

fn create(name: &str, mut definition: aya_obj::Map) -> Result<OwnedFd, MapError> {
    if definition.map_type() == bpf_map_type::BPF_MAP_TYPE_RINGBUF as u32 {
        let page = procfs::page_size() as u32;
        definition.set_max_entries(definition.max_entries().max(page).next_power_of_two());
    }
    let map = MapData::create(definition.clone(), name, None)?;
    let descriptor = map.fd().as_fd();
    sys::fill(descriptor, &definition)?;
    if definition.section_kind() == EbpfSectionKind::Rodata {
        sys::freeze(descriptor)?;
    }
    Ok(descriptor.try_clone_to_owned()?)
}
