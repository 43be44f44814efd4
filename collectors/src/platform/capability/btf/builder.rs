//! Writes BTF, for tests of kernels that no guest has.

use super::{MAGIC, kind};

pub struct Builder {
    types: Vec<u32>,
    strings: Vec<u8>,
    count: u32,
}

impl Builder {
    pub fn new() -> Self {
        Self { types: Vec::new(), strings: vec![0], count: 0 }
    }

    fn text(&mut self, text: &str) -> u32 {
        let offset = self.strings.len() as u32;
        self.strings.extend(text.bytes().chain([0]));
        offset
    }

    fn add(&mut self, name: &str, kind: u8, count: usize, size_or_type: u32, body: &[u32]) -> u32 {
        let name = self.text(name);
        let has_bit_fields = u32::from(kind == kind::STRUCT);
        self.types.extend([
            name,
            has_bit_fields << 31 | u32::from(kind) << 24 | count as u32,
            size_or_type,
        ]);
        self.types.extend(body);
        self.count += 1;
        self.count
    }

    pub fn integer(&mut self, name: &str, bytes: u32) -> u32 {
        self.add(name, kind::INT, 0, bytes, &[bytes * 8])
    }

    pub fn pointer(&mut self, to: u32) -> u32 {
        self.add("", kind::POINTER, 0, to, &[])
    }

    pub fn typedef(&mut self, name: &str, of: u32) -> u32 {
        self.add(name, kind::TYPEDEF, 0, of, &[])
    }

    pub fn array(&mut self, of: u32, length: u32) -> u32 {
        self.add("", kind::ARRAY, 0, 0, &[of, of, length])
    }

    pub fn constant(&mut self, name: &str, value: u32) {
        self.enumeration("", &[(name, value)]);
    }

    pub fn enumeration(&mut self, name: &str, constants: &[(&str, u32)]) {
        let body: Vec<u32> =
            constants.iter().flat_map(|&(name, value)| [self.text(name), value]).collect();
        self.add(name, kind::ENUM, constants.len(), 4, &body);
    }

    /// Each member is a name, a type, a bit offset and a bit width.
    pub fn structure(&mut self, name: &str, members: &[(&str, u32, u32, u32)]) -> u32 {
        let body: Vec<u32> = members
            .iter()
            .flat_map(|&(name, id, offset, width)| [self.text(name), id, width << 24 | offset])
            .collect();
        self.add(name, kind::STRUCT, members.len(), 4096, &body)
    }

    pub fn tracepoint(&mut self, name: &str, arguments: &[u32]) {
        let private = self.pointer(0);
        let body: Vec<u32> = [private].iter().chain(arguments).flat_map(|&id| [0, id]).collect();
        let prototype = self.add("", kind::PROTOTYPE, arguments.len() + 1, 0, &body);
        let pointer = self.pointer(prototype);
        self.typedef(&format!("btf_trace_{name}"), pointer);
    }

    pub fn function(&mut self, name: &str, result: u32, arguments: &[u32]) {
        let body: Vec<u32> = arguments.iter().flat_map(|&id| [0, id]).collect();
        let prototype = self.add("", kind::PROTOTYPE, arguments.len(), result, &body);
        self.add(name, kind::FUNCTION, 0, prototype, &[]);
    }

    pub fn bytes(&self) -> Vec<u8> {
        let types = self.types.len() as u32 * 4;
        let header = [24, 0, types, types, self.strings.len() as u32];
        let words = header.iter().chain(&self.types).flat_map(|word| word.to_ne_bytes());
        MAGIC
            .to_ne_bytes()
            .into_iter()
            .chain([1, 0])
            .chain(words)
            .chain(self.strings.clone())
            .collect()
    }
}
