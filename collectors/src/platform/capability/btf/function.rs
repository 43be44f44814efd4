//! Functions' prototypes, also in modules.

use super::{Btf, Error, kind, word};

const SIGNED: u32 = 1 << 24;
const HEADER_BYTES: u32 = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prototype {
    pub id: u32,
    /// How many registers or stack words its arguments take. `None` if it is variadic.
    pub words: Option<u32>,
    /// The size of a result that can hold a negative error number: an `int`, or a 64-bit integer.
    pub error_bytes: Option<u32>,
}

impl Btf {
    pub fn prototype(&self, function: &str) -> Option<Prototype> {
        let id = self.function_id(function)?;
        let prototype = self.record(self.record(id)?.size_or_type)?;
        let words = (0..prototype.count).try_fold(0_u32, |words, n| {
            words.checked_add(self.size(word(&self.data, prototype.body + n * 8 + 4)?)?.div_ceil(8))
        });
        let result = self.peeled(prototype.size_or_type).filter(|result| result.kind == kind::INT);
        let error_bytes = result.and_then(|result| {
            let is_signed = word(&self.data, result.body)? & SIGNED != 0;
            Some(result.size_or_type).filter(|&bytes| bytes == 8 || bytes == 4 && is_signed)
        });
        Some(Prototype { id, words, error_bytes })
    }

    /// With a module's BTF, whose ids and strings go on from these.
    pub fn with_module(&self, module: &[u8]) -> Result<Self, Error> {
        fn section(data: &[u8], at: usize) -> Option<&[u8]> {
            let start = word(data, 4)? as usize + word(data, at)? as usize;
            data.get(start..start + word(data, at + 4)? as usize)
        }
        let both = |at| Some([section(&self.data, at)?, section(module, at)?].concat());
        let (types, strings) = both(8).zip(both(16)).ok_or(Error::Truncated)?;
        let magic = word(&self.data, 0).ok_or(Error::Magic)?;
        let types_size = types.len() as u32;
        let header = [magic, HEADER_BYTES, 0, types_size, types_size, strings.len() as u32];
        Self::parse([bytemuck::bytes_of(&header), &types, &strings].concat())
    }
}
