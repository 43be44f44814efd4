//! Numbers the programs that samples come from. A PID gets a new number with each fork and exec.

use rustc_hash::FxHashMap;

use crate::platform::symbols::Process;

/// Past this many, those that had no sample in the last round are forgotten.
const MAX_PROCESSES: usize = 4096;

struct Known {
    image: u32,
    /// In how many readings of the rings it had samples.
    readings: u32,
    is_in_reading: bool,
}

#[derive(Default)]
pub struct Processes {
    last_image: u32,
    known: FxHashMap<u32, Known>,
    /// The PID of each image of this round.
    pids: FxHashMap<u32, u32>,
    in_reading: Vec<u32>,
}

impl Processes {
    pub const KERNEL: u32 = 0;

    pub fn replace(&mut self, pid: u32) {
        self.known.remove(&pid);
    }

    pub fn image(&mut self, pid: u32) -> u32 {
        let known = self.known.entry(pid).or_insert_with(|| {
            self.last_image = self.last_image.wrapping_add(1).max(1);
            Known { image: self.last_image, readings: 0, is_in_reading: false }
        });
        if !std::mem::replace(&mut known.is_in_reading, true) {
            self.in_reading.push(pid);
            self.pids.insert(known.image, pid);
        }
        known.image
    }

    pub fn process(&self, image: u32) -> Option<Process> {
        self.pids.get(&image).map(|&pid| Process { pid, start: Process::ANY_START, execs: image })
    }

    /// Ends a reading. It gives those whose mappings are worth a look before they end: often while
    /// they are new and still load libraries, then ever more rarely.
    pub fn take_noteworthy(&mut self) -> impl Iterator<Item = Process> {
        self.in_reading.drain(..).filter_map(|pid| {
            let known = self.known.get_mut(&pid).filter(|known| known.is_in_reading)?;
            known.is_in_reading = false;
            known.readings = known.readings.wrapping_add(1);
            let process = Process { pid, start: Process::ANY_START, execs: known.image };
            known.readings.is_power_of_two().then_some(process)
        })
    }

    /// The images so far have been named.
    pub fn end_round(&mut self) {
        if self.known.len() > MAX_PROCESSES {
            self.known.retain(|_, known| self.pids.contains_key(&known.image));
        }
        self.pids.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_programs_before_and_after_an_exec_are_named_apart_and_in_order() {
        let mut processes = Processes::default();
        let before = processes.image(7);
        assert_eq!(processes.image(7), before);
        processes.replace(7);
        let after = processes.image(7);
        let [before, after] = [before, after].map(|image| processes.process(image).unwrap());
        assert!((before.pid, after.pid) == (7, 7) && before.execs < after.execs);
        assert_eq!(processes.take_noteworthy().collect::<Vec<_>>(), [after]);
    }
}
