//! Fills the programs' [`Layout`] from BTF.

use bytemuck::Zeroable;
use stallscope_ebpf::layout::{ABSENT, Field, Layout, Shape, SwitchOrder};

use super::btf::{Btf, Member, Type};

/// Gives an address a type, so that its fields can be loaded without a helper.
pub const CAST: &str = "bpf_rdonly_cast";
/// A kernel stack on both architectures, unless BTF says otherwise.
const DEFAULT_STACK_SIZE: u32 = 16 << 10;

/// Where one field is in this kernel.
#[derive(Clone, Debug)]
pub struct FoundField {
    /// `struct.member`, under the name that this kernel uses.
    pub name: String,
    /// In bits for a bit field, else in bytes. `None` if it is missing or has another type.
    pub offset: Option<u32>,
}

/// What BTF says about the kernel's structs.
#[derive(Clone, Debug)]
pub struct Structure {
    /// Indexed by [`Field`].
    pub fields: Vec<FoundField>,
    /// `None` if the tracepoint is missing, or has a prototype that isn't known.
    pub switch_order: Option<SwitchOrder>,
    /// As [`Layout::parents`].
    parents: Vec<u32>,
    regs_offset: u32,
    cpu_controller: u32,
    poll_bucket_size: u32,
}

impl Structure {
    pub fn read(btf: &Btf) -> Self {
        // A stack is whole pages, and some arm64 kernels have pages of 64 KiB.
        let usual = DEFAULT_STACK_SIZE.max(procfs::page_size() as u32);
        let stack = btf.size_of("thread_union").unwrap_or(usual);
        // With FRED, x86 keeps 16 bytes free above the registers.
        let padding = if btf.has_function("fred_entry_from_user") { 16 } else { 0 };
        // Linux 6.2 has the function too, but no guest tests that.
        let casts = btf.has_function(CAST) && btf.tracepoint_id("sk_data_ready").is_some();
        let parent = |field: &Field| btf.struct_id(field.spec().parent).filter(|_| casts);
        Self {
            parents: Field::ALL.iter().map(|field| parent(field).unwrap_or(0)).collect(),
            fields: Field::ALL.iter().map(|&field| locate(btf, field)).collect(),
            switch_order: btf.tracepoint("sched_switch").as_deref().and_then(switch_order),
            regs_offset: stack.saturating_sub(padding + btf.size_of("pt_regs").unwrap_or(0)),
            cpu_controller: btf.constant("cpu_cgrp_id").unwrap_or(0),
            // Before it had a type of its own, it was a pointer.
            poll_bucket_size: btf.size_of("io_hash_bucket").unwrap_or(8),
        }
    }

    pub fn has(&self, field: Field) -> bool {
        self.fields[field as usize].offset.is_some()
    }

    /// All of it that BTF tells.
    pub(super) fn layout(&self) -> Layout {
        Layout {
            offsets: std::array::from_fn(|field| self.fields[field].offset.unwrap_or(ABSENT)),
            parents: std::array::from_fn(|field| self.parents[field]),
            switch_order: self.switch_order.unwrap_or(SwitchOrder::StateLast) as u32,
            regs_offset: self.regs_offset,
            // TIF_32BIT, and TS_COMPAT.
            compat_mask: if cfg!(target_arch = "aarch64") { 1 << 22 } else { 2 },
            cpu_controller_mask: 1_u32.checked_shl(self.cpu_controller).unwrap_or(0),
            poll_bucket_size: self.poll_bucket_size,
            ..Layout::zeroed()
        }
    }
}

fn locate(btf: &Btf, field: Field) -> FoundField {
    let spec = field.spec();
    let found = spec
        .paths
        .iter()
        .find_map(|path| Some((path, offset(&btf.member(spec.parent, path)?, spec.shape)?)));
    let path = found.map_or(spec.paths[0], |(path, _)| path);
    FoundField { name: format!("{}.{path}", spec.parent), offset: found.map(|(_, offset)| offset) }
}

/// The member's offset, if it has the shape that programs expect.
fn offset(member: &Member, shape: Shape) -> Option<u32> {
    let fits = match (shape, &member.kind) {
        (Shape::Bit, Type::Integer { .. }) => return Some(member.bit_offset),
        (Shape::Integer(wanted), Type::Integer { bytes }) => *bytes >= wanted,
        (Shape::Pointer, Type::Pointer { .. }) | (Shape::Inline, Type::Aggregate) => true,
        _ => false,
    };
    (fits && member.bit_width == 0).then_some(member.bit_offset / 8)
}

fn switch_order(arguments: &[Type]) -> Option<SwitchOrder> {
    let letter = |argument: &Type| match argument {
        Type::Integer { .. } => 'i',
        Type::Pointer { to } if to == "task_struct" => 't',
        _ => '?',
    };
    match arguments.iter().map(letter).collect::<String>().as_str() {
        "itt" => Some(SwitchOrder::NoState),
        "iitt" => Some(SwitchOrder::StateFirst),
        "itti" => Some(SwitchOrder::StateLast),
        _ => None,
    }
}

/// The argument list that an order stands for.
pub fn describe(order: SwitchOrder) -> &'static str {
    match order {
        SwitchOrder::NoState => "preempt, prev, next",
        SwitchOrder::StateFirst => "preempt, prev_state, prev, next",
        SwitchOrder::StateLast => "preempt, prev, next, prev_state",
    }
}

#[cfg(test)]
mod tests {
    use super::{super::btf::builder::Builder, *};

    fn kernel_with(arguments: &[&str]) -> Structure {
        let mut btf = Builder::new();
        let flag = btf.integer("_Bool", 1);
        let int = btf.integer("unsigned int", 4);
        let long = btf.integer("long", 8);
        let task = btf.structure("task_struct", &[("state", long, 128, 0), ("pid", flag, 256, 0)]);
        let rq = btf.structure("rq", &[]);
        let (task, rq) = (btf.pointer(task), btf.pointer(rq));
        let id = |name: &&str| match *name {
            "preempt" => flag,
            "prev_state" => int,
            "rq" => rq,
            _ => task,
        };
        btf.tracepoint("sched_switch", &arguments.iter().map(id).collect::<Vec<_>>());
        Structure::read(&Btf::parse(btf.bytes()).unwrap())
    }

    #[test]
    fn the_program_reads_each_argument_where_the_prototype_has_it() {
        for arguments in [
            &["preempt", "prev", "next"][..],
            &["preempt", "prev_state", "prev", "next"],
            &["preempt", "prev", "next", "prev_state"],
        ] {
            let structure = kernel_with(arguments);
            let order = structure.switch_order.unwrap();
            let at = |name| arguments.iter().position(|argument| *argument == name);
            assert_eq!(
                order.positions(),
                (at("prev").unwrap(), at("next").unwrap(), at("prev_state"))
            );
            assert_eq!(describe(order), arguments.join(", "));
            assert_eq!(structure.layout().switch_order, order as u32);
        }
    }

    #[test]
    fn an_unknown_prototype_is_not_guessed_at() {
        assert_eq!(kernel_with(&["preempt", "rq", "prev", "next"]).switch_order, None);
    }

    #[test]
    fn a_field_is_found_under_its_old_name_but_not_with_another_type() {
        let layout = kernel_with(&[]).layout();
        assert_eq!(layout.offsets[Field::TaskState as usize], 16);
        assert_eq!(layout.offsets[Field::TaskTid as usize], ABSENT);
    }
}
