//! Layouts copied out of BTF, for printing values whose types the agent doesn't know.

use super::{Btf, Record, kind, word};

/// Bounds the types in one shape, so that malformed data can't make it huge.
const MAX_PARTS: usize = 512;
const MAX_DEPTH: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Also a bool or an enum.
    Integer {
        bytes: u32,
        is_signed: bool,
    },
    Pointer,
    /// An array of `char`.
    Text {
        bytes: u32,
    },
    Array {
        of: Box<Shape>,
        length: u32,
    },
    /// A union counts as a struct of its first member. Anonymous members give up their own.
    Struct {
        bytes: u32,
        fields: Vec<Field>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    pub name: String,
    pub bit_offset: u32,
    /// 0 unless it is a bit field.
    pub bit_width: u32,
    pub shape: Shape,
}

/// An enum's names, by value.
pub type Constants = Vec<(u32, String)>;

impl Shape {
    pub fn bytes(&self) -> u32 {
        match self {
            Self::Integer { bytes, .. } | Self::Text { bytes } | Self::Struct { bytes, .. } => {
                *bytes
            }
            Self::Pointer => 8,
            Self::Array { of, length } => of.bytes().saturating_mul(*length),
        }
    }
}

impl Btf {
    /// The layout of a struct. `None` if it is missing, or holds something that has no shape.
    pub fn shape(&self, name: &str) -> Option<Shape> {
        self.shape_of(self.find(kind::STRUCT, name)?, MAX_DEPTH, &mut { MAX_PARTS })
    }

    /// Those of these enums that exist. Enums aren't indexed, so one pass finds them all.
    pub fn enums<'a>(&self, names: &[&'a str]) -> Vec<(&'a str, Constants)> {
        let records = (1..self.starts.len()).filter_map(|id| self.record(id as u32));
        let wanted = |record: Record| {
            let text = self.text(record.name);
            let name = names.iter().find(|name| name.as_bytes() == text)?;
            let constants = (0..record.count).map(|n| record.body + n * 8).map(|at| {
                Some((word(&self.data, at + 4)?, self.identifier(word(&self.data, at)?)?))
            });
            Some((*name, constants.collect::<Option<_>>()?))
        };
        records.filter(|record| record.kind == kind::ENUM).filter_map(wanted).collect()
    }

    /// A name that is safe to print.
    fn identifier(&self, offset: u32) -> Option<String> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
        self.text(offset).iter().map(|&byte| is_plain(byte).then_some(char::from(byte))).collect()
    }

    fn shape_of(&self, id: u32, depth: usize, budget: &mut usize) -> Option<Shape> {
        *budget = budget.checked_sub(1)?;
        let record = self.peeled(id)?;
        let depth = depth.checked_sub(1)?;
        let bytes = record.size_or_type;
        Some(match record.kind {
            kind::INT => {
                Shape::Integer { bytes, is_signed: word(&self.data, record.body)? >> 24 & 1 != 0 }
            }
            kind::ENUM | kind::ENUM64 => Shape::Integer { bytes, is_signed: record.flag },
            kind::POINTER => Shape::Pointer,
            kind::ARRAY => {
                let of = word(&self.data, record.body)?;
                let length = word(&self.data, record.body + 8)?;
                if self.text(self.peeled(of)?.name) == b"char" {
                    Shape::Text { bytes: length }
                } else {
                    Shape::Array { of: Box::new(self.shape_of(of, depth, budget)?), length }
                }
            }
            kind::STRUCT | kind::UNION => {
                Shape::Struct { bytes, fields: self.fields(record, depth, budget)? }
            }
            _ => return None,
        })
    }

    fn fields(&self, parent: Record, depth: usize, budget: &mut usize) -> Option<Vec<Field>> {
        let count = if parent.kind == kind::UNION { parent.count.min(1) } else { parent.count };
        let mut fields = Vec::new();
        for n in 0..count {
            let part = |index: usize| word(&self.data, parent.body + n * 12 + index * 4);
            let name = self.identifier(part(0)?)?;
            let place = part(2)?;
            let (bit_offset, bit_width) =
                if parent.flag { (place & 0xff_ffff, place >> 24) } else { (place, 0) };
            match self.shape_of(part(1)?, depth, budget)? {
                shape if !name.is_empty() => {
                    fields.push(Field { name, bit_offset, bit_width, shape })
                }
                Shape::Struct { fields: inner, .. } => {
                    for field in inner {
                        let bit_offset = bit_offset.checked_add(field.bit_offset)?;
                        fields.push(Field { bit_offset, ..field });
                    }
                }
                _ => {}
            }
        }
        Some(fields)
    }
}
