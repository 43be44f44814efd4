//! Follows what a recording's processes had mapped, so that an address becomes an offset in a file.

use std::{
    collections::BTreeMap, ffi::OsStr, os::unix::ffi::OsStrExt, path::Path, rc::Rc, sync::Arc,
};

use rustc_hash::FxHashMap;
use stallscope_model::{Place, Site};

use crate::{
    lbr::{
        record::{Mapping, Record},
        tally::CodeOffset,
    },
    platform::{
        symbols::{is_kernel_address, sites_in_file},
        workload::to_text,
    },
};

const MAX_MAPPINGS: usize = 200_000;
const MAX_PATH_BYTES: usize = 4 << 20;
/// The image of an address that nothing explains, which is then its own offset.
const UNMAPPED: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Range {
    start: u64,
    end: u64,
    first: CodeOffset,
}

impl Range {
    fn spot(self, address: u64) -> Option<CodeOffset> {
        let offset = self.first.offset.wrapping_add(address.wrapping_sub(self.start));
        (self.start..self.end).contains(&address).then_some(CodeOffset { offset, ..self.first })
    }
}

/// By start. They don't overlap.
#[derive(Clone, Default)]
struct Space(BTreeMap<u64, Range>);

impl Space {
    fn find(&self, address: u64) -> Option<Range> {
        self.0.range(..=address).next_back().map(|(_, range)| *range).filter(|at| address < at.end)
    }

    fn insert(&mut self, new: Range) {
        // What it covers only in part keeps its head and its tail.
        let head = self.find(new.start).map(|old| Range { end: new.start, ..old });
        let tail = self.find(new.end).and_then(|old| {
            Some(Range { start: new.end, end: old.end, first: old.spot(new.end)? })
        });
        self.0.extract_if(new.start..new.end, |_, _| true).for_each(drop);
        self.0.extend([head, tail, Some(new)].into_iter().flatten().map(|at| (at.start, at)));
    }
}

#[derive(Default)]
struct Process {
    /// Shared with its parent, until either maps something.
    space: Rc<Space>,
    /// It is kept while there is room, since its other threads may go on.
    has_ended: bool,
}

struct Image {
    path: Rc<[u8]>,
    is_kernel: bool,
    build_id: Option<Vec<u8>>,
}

#[derive(Default)]
pub struct Images {
    kernel: Space,
    processes: FxHashMap<u32, Process>,
    /// No less than the mappings and processes that are held.
    held: usize,
    pub has_forgotten: bool,
    images: Vec<Image>,
    numbers: FxHashMap<Rc<[u8]>, u32>,
    path_bytes: usize,
}

impl Images {
    pub fn follow(&mut self, record: &Record) {
        match *record {
            Record::Mapping(ref mapping) => self.map(mapping),
            Record::Fork { pid, parent } => {
                let space = self.processes.get(&parent).map(|parent| Rc::clone(&parent.space));
                self.processes
                    .insert(pid, Process { space: space.unwrap_or_default(), has_ended: false });
                self.held += 1;
            }
            Record::Exec { pid } => drop(self.processes.remove(&pid)),
            Record::Exit { pid } => {
                self.processes.entry(pid).and_modify(|process| process.has_ended = true);
            }
            _ => {}
        }
        if self.held > MAX_MAPPINGS {
            self.processes.retain(|_, process| !process.has_ended);
            let spaces = self.processes.values().map(|process| &process.space);
            let distinct: FxHashMap<_, _> =
                spaces.map(|space| (Rc::as_ptr(space), space.0.len())).collect();
            self.held = self.processes.len() + distinct.values().sum::<usize>();
            if self.held > MAX_MAPPINGS / 4 * 3 {
                (self.processes, self.held) = Default::default();
                self.has_forgotten = true;
            }
        }
    }

    fn map(&mut self, mapping: &Mapping) {
        let Mapping { start, is_kernel, .. } = *mapping;
        // In place of an offset, the kernel's own mapping has the address of a symbol.
        let offset = if is_kernel { 0 } else { mapping.offset };
        let first = match self.number(mapping) {
            Some(image) => CodeOffset { image, offset },
            None => CodeOffset { image: UNMAPPED, offset: start },
        };
        let range = Range { start, end: start.saturating_add(mapping.length), first };
        // Where the kernel's addresses were hidden from perf, its mapping starts at 0.
        if range.start == range.end || is_kernel && start == 0 {
            return;
        }
        if !is_kernel {
            let space = &mut self.processes.entry(mapping.pid).or_default().space;
            self.held += 2 + if Rc::strong_count(space) > 1 { space.0.len() } else { 0 };
            Rc::make_mut(space).insert(range);
        } else if self.kernel.0.len() < MAX_MAPPINGS {
            self.kernel.insert(range);
        }
    }

    /// `None` for memory that has no file, and when there are too many files.
    fn number(&mut self, mapping: &Mapping) -> Option<u32> {
        if let Some(&number) = self.numbers.get(mapping.path) {
            return Some(number);
        }
        if mapping.path == b"//anon" || self.path_bytes > MAX_PATH_BYTES {
            return None;
        }
        self.path_bytes += mapping.path.len() + size_of::<Image>();
        let path = Rc::from(mapping.path);
        let number = self.images.len() as u32;
        self.numbers.insert(Rc::clone(&path), number);
        let build_id = mapping.build_id.map(Vec::from);
        self.images.push(Image { path, is_kernel: mapping.is_kernel, build_id });
        Some(number)
    }

    pub fn identify(&mut self, path: &[u8], build_id: &[u8]) {
        if let Some(&number) = self.numbers.get(path) {
            self.images[number as usize].build_id.get_or_insert_with(|| build_id.into());
        }
    }

    pub fn locator(&self, pid: u32) -> impl FnMut(u64) -> CodeOffset {
        let own = self.processes.get(&pid);
        let mut last = None;
        // Most branches stay in the mapping of the one before.
        move |address| {
            last.and_then(|range: Range| range.spot(address)).unwrap_or_else(|| {
                last = own
                    .and_then(|own| own.space.find(address))
                    .or_else(|| self.kernel.find(address));
                let spot = last.and_then(|range| range.spot(address));
                spot.unwrap_or(CodeOffset { image: UNMAPPED, offset: address })
            })
        }
    }

    pub fn name(&self, image: u32, offsets: &[u64]) -> Vec<Place> {
        let place = |site: Site| Place::new(site.into());
        let Some(Image { path, is_kernel, build_id }) = self.images.get(image as usize) else {
            let site = |&address| Site {
                function: format!("{address:#x}").into(),
                offset: None,
                is_kernel: is_kernel_address(address),
            };
            return offsets.iter().map(site).map(place).collect();
        };
        let path = Path::new(OsStr::from_bytes(path));
        let build_id = build_id.as_ref().filter(|_| !is_kernel && path.is_absolute());
        let sites = build_id.and_then(|id| sites_in_file(path, id, offsets));
        // The kernel's is called `[kernel.kallsyms]_text`.
        let name = to_text(path.file_name().unwrap_or_default().as_bytes());
        let name = name.strip_prefix('[').and_then(|rest| rest.split(']').next()).unwrap_or(&name);
        let file: Arc<str> = format!("[{name:.250}]").into();
        let mut sites = sites.into_iter().flatten();
        let site = |&offset| {
            let in_file =
                || Site { function: file.clone(), offset: Some(offset), is_kernel: *is_kernel };
            sites.next().flatten().unwrap_or_else(in_file)
        };
        offsets.iter().map(site).map(place).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn children_that_share_their_parent_s_mappings_do_not_use_up_the_room() {
        let mut images = Images::default();
        let map = |pid, start| {
            Record::Mapping(Mapping {
                pid,
                start,
                length: 16,
                offset: 0,
                is_kernel: false,
                path: b"/lib",
                build_id: None,
            })
        };
        (1..=200).for_each(|n| images.follow(&map(1, n * 16)));
        for pid in 2..3000 {
            images.follow(&Record::Fork { pid, parent: 1 });
            if pid > 1000 {
                images.follow(&map(pid, 1 << 20));
                images.follow(&Record::Exit { pid });
            }
        }
        assert_eq!(images.locator(1)(20), CodeOffset { image: 0, offset: 4 });
    }
}
