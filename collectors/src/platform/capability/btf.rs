//! A small BTF reader. It keeps the raw bytes and an index, since a kernel has over 100,000 types
//! and the agent asks about a few dozen.

use rustc_hash::FxHashMap;

#[cfg(any(test, fuzzing))]
pub(crate) mod builder;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
pub mod shape;

mod function;
pub use function::Prototype;

const MAGIC: u16 = 0xeb9f;
/// Bounds every walk, so that malformed data with a cycle can't hang one.
const MAX_STEPS: usize = 32;

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum Error {
    #[error("it is not BTF in this machine's byte order")]
    Magic,
    #[error("it is cut short")]
    Truncated,
    #[error("type {id} is of kind {kind}, which this version doesn't know")]
    UnknownKind { id: usize, kind: u8 },
}

mod kind {
    pub const INT: u8 = 1;
    pub const POINTER: u8 = 2;
    pub const ARRAY: u8 = 3;
    pub const STRUCT: u8 = 4;
    pub const UNION: u8 = 5;
    pub const ENUM: u8 = 6;
    pub const FORWARD: u8 = 7;
    pub const TYPEDEF: u8 = 8;
    pub const VOLATILE: u8 = 9;
    pub const CONST: u8 = 10;
    pub const RESTRICT: u8 = 11;
    pub const FUNCTION: u8 = 12;
    pub const PROTOTYPE: u8 = 13;
    pub const VARIABLE: u8 = 14;
    pub const SECTION: u8 = 15;
    pub const FLOAT: u8 = 16;
    pub const DECLARATION_TAG: u8 = 17;
    pub const TYPE_TAG: u8 = 18;
    pub const ENUM64: u8 = 19;
}

/// A type with its typedefs and qualifiers peeled off.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Type {
    /// Also a bool or an enum.
    Integer {
        bytes: u32,
    },
    /// `to` names the struct that it points to, and is empty for anything else.
    Pointer {
        to: String,
    },
    /// A struct, a union or an array.
    Aggregate,
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub bit_offset: u32,
    /// 0 unless it is a bit field.
    pub bit_width: u32,
    pub kind: Type,
}

pub struct Btf {
    data: Vec<u8>,
    strings: std::ops::Range<usize>,
    /// Where each type starts in `data`. Type 0 is `void`, which has no record.
    starts: Vec<u32>,
    /// Structs, unions, typedefs and functions, by a hash of kind and name.
    named: FxHashMap<u64, u32>,
}

#[derive(Clone, Copy)]
struct Record {
    name: u32,
    kind: u8,
    flag: bool,
    count: usize,
    size_or_type: u32,
    /// Where its members start.
    body: usize,
}

fn word(data: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*data.get(at..)?.first_chunk()?))
}

fn record_at(data: &[u8], at: usize) -> Option<Record> {
    let info = word(data, at + 4)?;
    Some(Record {
        name: word(data, at)?,
        kind: (info >> 24 & 0x7f) as u8,
        flag: info >> 31 != 0,
        count: (info & 0xff_ffff) as usize,
        size_or_type: word(data, at + 8)?,
        body: at + 12,
    })
}

fn key(kind: u8, name: &[u8]) -> u64 {
    std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, (kind, name))
}

impl Btf {
    pub fn parse(data: Vec<u8>) -> Result<Self, Error> {
        if data.first_chunk().copied().map(u16::from_ne_bytes) != Some(MAGIC) {
            return Err(Error::Magic);
        }
        let section = |at| {
            let start = word(&data, 4)? as usize + word(&data, at)? as usize;
            Some(start..start + word(&data, at + 4)? as usize)
                .filter(|range| range.end <= data.len())
        };
        let (types, strings) = section(8).zip(section(16)).ok_or(Error::Truncated)?;
        let mut btf = Self { data, strings, starts: vec![0], named: FxHashMap::default() };
        let mut at = types.start;
        while at < types.end {
            let id = btf.starts.len();
            let record = record_at(&btf.data, at).ok_or(Error::Truncated)?;
            btf.starts.push(at as u32);
            if matches!(record.kind, kind::STRUCT | kind::UNION | kind::TYPEDEF | kind::FUNCTION) {
                let key = key(record.kind, btf.text(record.name));
                btf.named.entry(key).or_insert(id as u32);
            }
            at = record.body
                + body_size(record).ok_or(Error::UnknownKind { id, kind: record.kind })?;
        }
        if at == types.end { Ok(btf) } else { Err(Error::Truncated) }
    }

    /// The member of a struct at a path such as `se.cfs_rq` or `subsys[cpu_cgrp_id]`, where the
    /// index is a number or an enum constant. Members of anonymous structs and unions are found too.
    pub fn member(&self, parent: &str, path: &str) -> Option<Member> {
        let mut id = self.find(kind::STRUCT, parent)?;
        let mut bit_offset = 0_u32;
        let mut bit_width = 0;
        for step in path.split('.') {
            let (name, index) = match step.split_once('[') {
                Some((name, index)) => {
                    let index = index.strip_suffix(']')?;
                    (name, Some(index.parse().ok().or_else(|| self.constant(index))?))
                }
                None => (step, None),
            };
            let mut budget = 1 << 16;
            let (offset, width, member) = self.member_of(id, name, MAX_STEPS, &mut budget)?;
            bit_offset = bit_offset.checked_add(offset)?;
            bit_width = width;
            id = member;
            if let Some(index) = index {
                let array = self.peeled(id).filter(|record| record.kind == kind::ARRAY)?;
                id = word(&self.data, array.body)?;
                bit_offset =
                    bit_offset.checked_add(self.size(id)?.checked_mul(index)?.checked_mul(8)?)?;
            }
        }
        Some(Member { bit_offset, bit_width, kind: self.describe(id) })
    }

    /// The size in bytes of a struct or union.
    pub fn size_of(&self, name: &str) -> Option<u32> {
        self.size(self.find(kind::STRUCT, name).or_else(|| self.find(kind::UNION, name))?)
    }

    /// The value of an enum constant.
    pub fn constant(&self, name: &str) -> Option<u32> {
        let records = (1..self.starts.len()).filter_map(|id| self.record(id as u32));
        let mut entries = records
            .filter(|record| record.kind == kind::ENUM)
            .flat_map(|record| (0..record.count).map(move |n| record.body + n * 8));
        let at = entries.find(|&at| {
            word(&self.data, at).is_some_and(|text| self.text(text) == name.as_bytes())
        })?;
        word(&self.data, at + 4)
    }

    pub fn struct_id(&self, name: &str) -> Option<u32> {
        self.find(kind::STRUCT, name)
    }

    pub fn has_function(&self, name: &str) -> bool {
        self.function_id(name).is_some()
    }

    pub fn function_id(&self, name: &str) -> Option<u32> {
        self.find(kind::FUNCTION, name)
    }

    pub fn tracepoint_id(&self, name: &str) -> Option<u32> {
        self.find(kind::TYPEDEF, &format!("btf_trace_{name}"))
    }

    /// The arguments that a program on this tracepoint gets.
    pub fn tracepoint(&self, name: &str) -> Option<Vec<Type>> {
        let pointer = self.peeled(self.tracepoint_id(name)?)?;
        let prototype =
            self.peeled(pointer.size_or_type).filter(|record| record.kind == kind::PROTOTYPE)?;
        // The first parameter is the tracer's own.
        (1..prototype.count)
            .map(|n| Some(self.describe(word(&self.data, prototype.body + n * 8 + 4)?)))
            .collect()
    }

    fn find(&self, kind: u8, name: &str) -> Option<u32> {
        let is_it = |&id: &u32| {
            self.record(id).is_some_and(|record| {
                record.kind == kind && self.text(record.name) == name.as_bytes()
            })
        };
        let hashed = *self.named.get(&key(kind, name.as_bytes()))?;
        // Two names can share a hash.
        std::iter::once(hashed).chain(1..self.starts.len() as u32).find(is_it)
    }

    fn text(&self, offset: u32) -> &[u8] {
        let rest = self.data[self.strings.clone()].get(offset as usize..).unwrap_or_default();
        rest.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    fn record(&self, id: u32) -> Option<Record> {
        record_at(&self.data, *self.starts.get(id as usize).filter(|_| id != 0)? as usize)
    }

    fn peeled(&self, mut id: u32) -> Option<Record> {
        for _ in 0..MAX_STEPS {
            let record = self.record(id)?;
            match record.kind {
                kind::TYPEDEF | kind::VOLATILE | kind::CONST | kind::RESTRICT | kind::TYPE_TAG => {
                    id = record.size_or_type
                }
                _ => return Some(record),
            }
        }
        None
    }

    fn size(&self, id: u32) -> Option<u32> {
        let record = self.peeled(id)?;
        match record.kind {
            kind::POINTER => Some(8),
            kind::INT | kind::STRUCT | kind::UNION | kind::ENUM | kind::ENUM64 => {
                Some(record.size_or_type)
            }
            _ => None,
        }
    }

    fn describe(&self, id: u32) -> Type {
        let Some(record) = self.peeled(id) else { return Type::Other };
        match record.kind {
            kind::INT | kind::ENUM | kind::ENUM64 => Type::Integer { bytes: record.size_or_type },
            kind::STRUCT | kind::UNION | kind::ARRAY => Type::Aggregate,
            kind::POINTER => {
                let target = self
                    .peeled(record.size_or_type)
                    .filter(|to| matches!(to.kind, kind::STRUCT | kind::FORWARD));
                let name = target.map_or(&[][..], |target| self.text(target.name));
                Type::Pointer { to: String::from_utf8_lossy(name).into_owned() }
            }
            _ => Type::Other,
        }
    }

    /// The bit offset, bit width and type of a member. `budget` bounds the members looked at.
    fn member_of(
        &self,
        id: u32,
        name: &str,
        depth: usize,
        budget: &mut usize,
    ) -> Option<(u32, u32, u32)> {
        let parent =
            self.peeled(id).filter(|record| matches!(record.kind, kind::STRUCT | kind::UNION))?;
        (0..parent.count).find_map(|n| {
            *budget = budget.checked_sub(1)?;
            let field = |index: usize| word(&self.data, parent.body + n * 12 + index * 4);
            let own_name = self.text(field(0)?);
            let id = field(1)?;
            let place = field(2)?;
            let (offset, width) =
                if parent.flag { (place & 0xff_ffff, place >> 24) } else { (place, 0) };
            if own_name.is_empty() {
                let (inner, width, id) = self.member_of(id, name, depth.checked_sub(1)?, budget)?;
                Some((offset.checked_add(inner)?, width, id))
            } else {
                (own_name == name.as_bytes()).then_some((offset, width, id))
            }
        })
    }
}

fn body_size(record: Record) -> Option<usize> {
    Some(match record.kind {
        kind::POINTER | kind::FORWARD..=kind::FUNCTION | kind::FLOAT | kind::TYPE_TAG => 0,
        kind::INT | kind::VARIABLE | kind::DECLARATION_TAG => 4,
        kind::ARRAY => 12,
        kind::ENUM | kind::PROTOTYPE => record.count * 8,
        kind::STRUCT | kind::UNION | kind::SECTION | kind::ENUM64 => record.count * 12,
        _ => return None,
    })
}

#[cfg(test)]
mod tests;
