//! A made-up process, and what the BPF program would copy from it.

use std::collections::BTreeMap;

use stallscope_ebpf::syscalls::{Item, LIST_ITEMS, Operand, Step, when};

use super::{super::items::unsigned, *};

const PAGE: usize = 0x1000;

pub struct Process {
    pub decoder: Decoder,
    abi: Abi,
    /// Page 0 and those past the end aren't mapped.
    memory: Vec<u8>,
    /// What the next call writes.
    writes: Vec<(u64, Vec<u8>)>,
    /// Each has an item's flags and content.
    descriptors: BTreeMap<i32, (u8, Vec<u8>)>,
    /// The arguments of the call in progress, its result, and 1.
    sources: [u64; 8],
}

impl Process {
    pub fn new(abi: Abi, capture: Capture) -> Self {
        Self {
            decoder: Decoder::new(None, capture),
            abi,
            memory: vec![0; PAGE],
            writes: Vec::new(),
            descriptors: BTreeMap::new(),
            sources: [0; 8],
        }
    }

    /// Maps the next page, with these bytes at its start.
    pub fn put(&mut self, bytes: impl AsRef<[u8]>) -> u64 {
        let address = self.memory.len();
        self.memory.extend(bytes.as_ref());
        self.memory.resize((self.memory.len() + 1).next_multiple_of(PAGE), 0);
        address as u64
    }

    /// A page that the next call changes.
    pub fn changes(&mut self, before: impl AsRef<[u8]>, after: impl AsRef<[u8]>) -> u64 {
        let address = self.put(before);
        self.writes.push((address, after.as_ref().to_vec()));
        address
    }

    pub fn gets(&mut self, bytes: impl AsRef<[u8]>) -> u64 {
        self.changes([], bytes)
    }

    pub fn open(&mut self, number: i32, flags: u8, bytes: impl AsRef<[u8]>) {
        self.descriptors.insert(number, (flags, bytes.as_ref().to_vec()));
    }

    pub fn call(&mut self, name: &str, arguments: &[u64], result: i64) -> String {
        let (abi, number) = (self.abi, number(self.abi, name));
        let plan = self.decoder.plan(abi, number);
        self.sources = [0, 0, 0, 0, 0, 0, result as u64, 1];
        self.sources[..arguments.len()].copy_from_slice(arguments);
        let mut items = self.run(&plan, when::ENTRY);
        for (address, bytes) in std::mem::take(&mut self.writes) {
            self.memory[address as usize..][..bytes.len()].copy_from_slice(&bytes);
        }
        items.extend(self.run(&plan, if result < 0 { when::FAILURE } else { when::SUCCESS }));
        let arguments = *self.sources.first_chunk().unwrap();
        let mut decoded = Decoded::default();
        self.decoder.decode(
            &Call { abi, number, arguments, result: Some(result), items: &items },
            &mut decoded,
        );
        line(&decoded)
    }

    /// Makes the call that `expected` names.
    #[track_caller]
    pub fn check(&mut self, arguments: &[u64], result: i64, expected: &str) {
        assert_eq!(self.call(expected.split('(').next().unwrap(), arguments, result), expected);
    }

    fn from(&self, address: u64) -> Option<&[u8]> {
        self.memory.get(address as usize..).filter(|_| address >= PAGE as u64)
    }

    fn operand(&self, operand: Operand) -> u64 {
        let source = self.sources[usize::from(operand.source)];
        match operand.width {
            0 => source,
            width => self
                .from(source)
                .map_or(0, |bytes| unsigned(bytes, operand.offset.into(), width.into())),
        }
    }

    /// A C string if there is no length.
    fn copy(&self, address: u64, length: Option<u64>, limit: u16) -> (u8, &[u8]) {
        let Some(bytes) = self.from(address) else { return (Item::UNREADABLE, &[]) };
        let length = length.map_or_else(
            || bytes.iter().position(|&byte| byte == 0).unwrap(),
            |length| length as usize,
        );
        (if length > limit.into() { Item::CUT } else { 0 }, &bytes[..length.min(limit.into())])
    }

    fn list(&self, step: &Step, mut left: u64) -> Vec<(u8, &[u8])> {
        let Some(array) = self.from(self.operand(step.pointer)) else {
            return vec![(Item::END | Item::UNREADABLE, &[])];
        };
        let unit = usize::from(step.unit);
        let word = |index| unsigned(array, index * unit, unit);
        let mut elements: Vec<_> = if step.is_iovecs == 0 {
            let strings = (0..).map(word).take_while(|&address| address != 0);
            strings.map(|address| self.copy(address, None, step.limit)).collect()
        } else {
            let data = |index| {
                let length = word(2 * index + 1).min(left);
                left -= length;
                self.copy(word(2 * index), Some(length), step.limit)
            };
            (0..self.operand(step.count) as usize).map(data).collect()
        };
        let end = if elements.len() > LIST_ITEMS { Item::END | Item::CUT } else { Item::END };
        elements.truncate(LIST_ITEMS);
        elements.push((end, &[]));
        elements
    }

    fn run(&self, plan: &Plan, now: u8) -> Vec<u8> {
        let mut items = Vec::new();
        for (index, step) in plan.steps.iter().enumerate().filter(|(_, step)| step.when & now != 0)
        {
            let command = self.sources[usize::from(step.command)] as u32 & step.command_mask;
            if step.commands != 0 && step.commands.checked_shr(command).unwrap_or(0) & 1 == 0 {
                continue;
            }
            let pointer = self.operand(step.pointer);
            let pieces = if Plan::DESCRIPTORS.contains(&index) {
                let open = self.descriptors.get(&(pointer as i32));
                open.map(|(flags, bytes)| (*flags, &bytes[..])).into_iter().collect()
            } else if pointer == 0 {
                Vec::new()
            } else if index == Plan::LIST {
                self.list(step, if now == when::SUCCESS { self.sources[6] } else { u64::MAX })
            } else {
                let length =
                    (step.unit != 0).then(|| self.operand(step.count) * u64::from(step.unit));
                vec![self.copy(pointer, length, step.limit)]
            };
            let at_exit = if now == when::ENTRY { 0 } else { Item::AT_EXIT };
            items.extend(
                pieces.into_iter().flat_map(|(flags, bytes)| item(index, flags | at_exit, bytes)),
            );
        }
        items
    }
}
