//! The binaries that are open, shared by all processes that run them.

use std::{collections::HashMap, rc::Rc, time::Instant};

use super::{
    binary::Binary,
    handle::{Handle, Stamp},
    image::MappedFile,
};
use crate::platform::symbols::Process;

const BINARIES: usize = 128;

#[derive(Default)]
pub struct Binaries(HashMap<Stamp, Opened>);

struct Opened {
    binary: Option<Rc<Binary>>,
    /// It pins this process's mount, so it is closed with that process even if others share it.
    through: Process,
    used: Instant,
}

impl Binaries {
    pub fn get(
        &mut self,
        file: &MappedFile,
        root: Option<&Handle>,
        by: Process,
    ) -> Option<Rc<Binary>> {
        let handle = file.handle.as_ref()?;
        let stamp = handle.stamp()?;
        if self.0.len() >= BINARIES && !self.0.contains_key(&stamp) {
            let oldest = *self.0.iter().min_by_key(|(_, opened)| opened.used)?.0;
            self.0.remove(&oldest);
        }
        let opened = self.0.entry(stamp).or_insert_with(|| Opened {
            binary: Binary::open(handle, &file.path, root).map(Rc::new),
            through: by,
            used: Instant::now(),
        });
        opened.used = Instant::now();
        opened.binary.clone()
    }

    /// `keep` gets the process through which each was opened, and when it was last used.
    pub fn retain(&mut self, keep: impl Fn(Process, Instant) -> bool) {
        self.0.retain(|_, opened| keep(opened.through, opened.used));
    }
}
