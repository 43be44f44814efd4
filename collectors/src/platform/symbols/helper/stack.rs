//! Names one user stack, and first unwinds it if that is asked for.

use std::{fs, path::Path};

use stallscope_ebpf::unwinding::{Recipe, Registers, digest, walk as kind};

use super::{
    memory::{Continued, Copied, Live},
    python::{self, Interpreter},
    reader::Reader,
    unwind::{Cache, Unwound, unwind},
    walk::{self, Walked},
};
use crate::platform::symbols::wire::{Hazard, Lesson, Names, Source, UNKNOWN, UserStack};

pub struct Job<'a> {
    pub stack: &'a UserStack,
    /// The pages that came with the request.
    pub copy: &'a [u8],
    pub memory: Live,
    pub interpreter: Option<Interpreter>,
    pub procfs: &'a Path,
    pub cache: &'a mut Cache,
}

fn steps(reader: &mut Reader, addresses: &[u64]) -> Vec<Option<walk::Step>> {
    addresses.iter().enumerate().map(|(depth, &address)| reader.step(address, depth > 0)).collect()
}

/// Whether a thread is blocked with these registers.
fn is_still_there(procfs: &Path, pid: u32, tid: u32, registers: &Registers) -> bool {
    let end = format!(" {:#x} {:#x}\n", registers.stack, registers.instruction);
    let call = fs::read_to_string(procfs.join(format!("{pid}/task/{tid}/syscall")));
    call.is_ok_and(|call| call.ends_with(&end))
}

/// `None` if an address is somewhere that a recipe can't tell.
fn lesson(unwound: &Unwound, is_whole: bool, registers: &Registers) -> Option<Lesson> {
    let place = |(depth, place): (usize, &Option<u64>)| match place {
        Some(place) => u16::try_from(place.checked_sub(registers.stack)?).ok(),
        None => (depth == 0).then_some(Recipe::IN_REGISTER),
    };
    Some(Lesson {
        places: unwound.places.iter().enumerate().map(place).collect::<Option<_>>()?,
        digest: unwound.addresses.iter().skip(1).copied().fold(0, digest),
        walk: if is_whole { kind::UNWOUND } else { kind::UNWOUND_IN_PART },
    })
}

impl Job<'_> {
    pub fn run(mut self, reader: &mut Reader) -> (Names, Option<Lesson>) {
        let stack = self.stack;
        let mut codes = stack.python.to_vec();
        let given = |reader: &mut Reader| {
            let steps = steps(reader, &stack.addresses);
            match stack.walk {
                kind::UNWOUND | kind::UNWOUND_IN_PART => {
                    walk::trust(steps, stack.walk == kind::UNWOUND)
                }
                _ => walk::judge(steps),
            }
        };
        let (walked, lesson) = match stack.source {
            None => (given(reader), None),
            Some((registers, source)) => {
                let registers = bytemuck::cast(registers);
                let Some(unwound) = self.unwind(reader, &registers, source, &mut codes) else {
                    return (Names { is_incomplete: true, ..Names::default() }, None);
                };
                let walked = walk::judge_unwound(steps(reader, &unwound.addresses), unwound.linked);
                // Frame pointers go on past the end of the copy, and through 32-bit code.
                let better = (!walked.is_whole).then(|| given(reader));
                match better
                    .filter(|other| other.is_whole || other.steps.len() > walked.steps.len())
                {
                    Some(other) => {
                        (other, Some(Lesson { walk: kind::POINTERS_SUFFICE, ..Lesson::default() }))
                    }
                    None => {
                        let lesson = lesson(&unwound, walked.is_whole, &registers);
                        (walked, lesson.filter(|_| !unwound.is_in_doubt))
                    }
                }
            }
        };
        let is_incomplete = !walked.is_whole;
        let functions = self.functions(reader, walked, &codes);
        let is_provisional = reader.is_provisional;
        let lesson = lesson.filter(|_| !reader.image.is_partial && !reader.guard.has_refused());
        (Names { functions, is_incomplete, is_provisional }, lesson)
    }

    /// `None` if the thread has moved on, so that what was read may be of another stack.
    fn unwind(
        &mut self,
        reader: &mut Reader,
        registers: &Registers,
        source: Source,
        codes: &mut Vec<u64>,
    ) -> Option<Unwound> {
        let Source::Thread(tid) = source else {
            let copy = Copied { start: registers.first_page(), bytes: self.copy };
            return Some(unwind(registers, &Continued(copy, &self.memory), reader, self.cache));
        };
        let process = reader.process;
        // The first read takes the process's lock on its mappings, for which no file is to blame.
        reader.guard.enter(Hazard::Process(process));
        self.memory.touch(registers.stack)?;
        if let Some(interpreter) = &self.interpreter {
            *codes = interpreter.codes(registers.thread, &self.memory);
        }
        let unwound = unwind(registers, &self.memory, reader, self.cache);
        reader.guard.enter(Hazard::Process(process));
        is_still_there(self.procfs, process.pid, tid, registers).then_some(unwound)
    }

    fn functions(&self, reader: &Reader, walked: Walked, codes: &[u64]) -> Vec<String> {
        let mut functions = match &self.interpreter {
            Some(interpreter) => {
                reader.guard.enter(Hazard::Process(reader.process));
                let names = codes.iter().filter_map(|&code| interpreter.name(code, &self.memory));
                python::merge(walked.steps, names.collect())
            }
            None => walked.steps.into_iter().map(|step| step.function).collect(),
        };
        functions.dedup_by(|a, b| a == UNKNOWN && b == UNKNOWN);
        functions
    }
}
