//! The structs and enums that the kernel's BTF describes.

use rustc_hash::FxHashMap;
use stallscope_ebpf::syscalls::ITEM_BYTES;

use crate::{
    platform::capability::btf::{
        Btf,
        shape::{Constants, Shape},
    },
    syscalls::catalog::{
        self, Abi,
        signature::{Kind, Value},
    },
};

/// Leaves out the members that only fill space.
fn prune(shape: &mut Shape) {
    if let Shape::Struct { fields, .. } = shape {
        let is_filler = |name: &str| {
            ["_", "pad", "resv", "reserved", "spare", "f_spare"]
                .iter()
                .any(|start| name.starts_with(start))
        };
        fields.retain(|field| !is_filler(&field.name) && field.shape.bytes() != 0);
        fields.iter_mut().for_each(|field| prune(&mut field.shape));
    }
}

/// The types that some signature names.
#[derive(Default)]
pub struct KernelTypes {
    pub structs: FxHashMap<&'static str, Shape>,
    enums: FxHashMap<&'static str, Constants>,
}

impl KernelTypes {
    pub fn read(btf: &Btf) -> Self {
        let parameters = catalog::signatures().flat_map(|signature| signature.parameters);
        let mut kinds: Vec<Kind> = parameters.map(|parameter| parameter.kind).collect();
        let mut structs = FxHashMap::default();
        let mut enums = Vec::new();
        while let Some(kind) = kinds.pop() {
            match kind {
                Kind::Switch(switch) => kinds.extend(switch.cases.iter().map(|case| case.1)),
                Kind::Enum(name) => enums.push(name),
                Kind::In(Value::Kernel(name))
                | Kind::Out(Value::Kernel(name))
                | Kind::Reaped(Value::Kernel(name))
                | Kind::Versioned(name, _)
                | Kind::VersionedOut(name) => {
                    let fits = |shape: &Shape| shape.bytes() as usize <= ITEM_BYTES;
                    structs.extend(btf.shape(name).filter(fits).map(|shape| (name, shape)));
                }
                _ => {}
            }
        }
        structs.values_mut().for_each(prune);
        Self { structs, enums: btf.enums(&enums).into_iter().collect() }
    }

    /// 0 if the struct is unknown. BTF has the layouts of the native ABI alone.
    pub fn size(&self, abi: Abi, name: &str) -> usize {
        let shape = self.structs.get(name).filter(|_| abi == Abi::of(false));
        shape.map_or(0, |shape| shape.bytes() as usize)
    }

    pub fn constant(&self, name: &str, value: u32) -> Option<&str> {
        self.enums
            .get(name)?
            .iter()
            .find(|constant| constant.0 == value)
            .map(|constant| &*constant.1)
    }
}
