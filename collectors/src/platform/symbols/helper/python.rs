//! Names CPython's frames, and puts them in the place of the interpreter's own.

use stallscope_ebpf::python::Python;

use super::{memory::Memory, walk::Step};
use crate::platform::symbols::wire;

const COOKIE: u64 = u64::from_le_bytes(*b"xdebugpy");
/// Longer names and paths are passed over.
const CHARACTERS: u64 = 1024;
/// What runs Python code. Since 3.14 it can be one function for each instruction.
const EVALUATORS: [&str; 2] = ["_PyEval_EvalFrame", "_TAIL_CALL_"];

/// One process's.
#[derive(Clone, Copy)]
pub struct Interpreter {
    pub frames: Python,
    objects: Objects,
}

/// Offsets in code objects, types and strings.
#[derive(Clone, Copy)]
struct Objects {
    file: u64,
    name: u64,
    object_type: u64,
    type_name: u64,
    text_state: u64,
    /// Of a string's width in its state. Two bits after that, one says whether it is ASCII.
    width_bit: u32,
    text_length: u64,
    ascii_text: u64,
    wide_text: u64,
}

impl Interpreter {
    /// `runtime` is the address of `_PyRuntime`. `minor` is needed only before 3.13.
    pub fn find(runtime: u64, minor: Option<u8>, memory: &impl Memory) -> Option<Self> {
        if memory.word(runtime)? == COOKIE {
            Self::described(runtime, memory)
        } else {
            Self::older(runtime, minor?)
        }
    }

    /// From each version's headers.
    fn older(runtime: u64, minor: u8) -> Option<Self> {
        let (head, [first_thread, thread_id, frame, inner_frame, caller, code]) = match minor {
            9 | 10 => (32, [8, 176, 24, 0, 24, 32]),
            11 => (40, [16, 152, 56, 8, 48, 32]),
            12 => (40, [72, 136, 56, 0, 8, 0]),
            _ => return None,
        };
        let [file, name] = if minor < 11 { [104, 112] } else { [112, 128] };
        let [ascii_text, wide_text] = if minor < 12 { [48, 72] } else { [40, 56] };
        Some(Self {
            frames: Python {
                interpreter: runtime.checked_add(head)?,
                first_thread,
                next_thread: 8,
                thread_id,
                frame,
                inner_frame,
                has_inner_frame: (minor >= 11).into(),
                caller,
                code,
            },
            objects: Objects {
                file,
                name,
                object_type: 8,
                type_name: 24,
                text_state: 32,
                width_bit: 2,
                text_length: 16,
                ascii_text,
                wide_text,
            },
        })
    }

    /// `_PyRuntime` begins with a list of offsets, whose order changes with each version.
    fn described(runtime: u64, memory: &impl Memory) -> Option<Self> {
        let word = |index: u64| memory.word(runtime.checked_add(index * 8)?);
        let offset = |index| u32::try_from(word(index)?).ok();
        let minor = word(1)? >> 16 & 0xff;
        let [thread, id, frame, code, object, text] = match minor {
            13 => [21, 24, 29, 35, 45, 68],
            14 => [24, 27, 32, 40, 51, 78],
            15 => [24, 30, 40, 48, 59, 90],
            _ => return None,
        };
        let is_free_threaded = word(2)? != 0;
        Some(Self {
            frames: Python {
                interpreter: runtime.checked_add(word(5)?)?,
                first_thread: offset(9)?,
                next_thread: offset(thread)?,
                thread_id: offset(id)?,
                frame: offset(thread + 2)?,
                caller: offset(frame)?,
                code: offset(frame + 1)?,
                ..Python::default()
            },
            objects: Objects {
                file: word(code)?,
                name: word(code + 2)?,
                object_type: word(object)?,
                type_name: word(object + 2)?,
                text_state: word(text)?,
                width_bit: if is_free_threaded && minor >= 14 { 8 } else { 2 },
                text_length: word(text + 1)?,
                ascii_text: word(text + 2)?,
                wide_text: word(text + 2)?.checked_add(16)?,
            },
        })
    }

    /// The code objects of a blocked thread, innermost first.
    pub fn codes(&self, thread_pointer: u64, memory: &impl Memory) -> Vec<u64> {
        let mut codes = Vec::new();
        let read = |address| memory.word(address);
        if let Some(thread) = self.frames.thread(thread_pointer, read) {
            self.frames.frames(thread, read, |_, code| codes.push(code));
        }
        codes
    }

    /// Such as `Shop.checkout (shop.py)`. `None` for the frames that mark calls from C, and for code
    /// that has been freed.
    pub fn name(&self, code: u64, memory: &impl Memory) -> Option<String> {
        let field = |object: u64, offset| memory.word(object.checked_add(offset)?);
        let Objects { file, name, object_type, type_name, .. } = self.objects;
        let is_a = |object, wanted: &[u8; 4]| {
            let mut found = [0; 4];
            memory.read(field(field(object, object_type)?, type_name)?, &mut found)?;
            (found == *wanted).then_some(object)
        };
        let code = is_a(code, b"code")?;
        let text = |offset| self.text(is_a(field(code, offset)?, b"str\0")?, memory);
        let (name, file) = (text(name)?, text(file)?);
        let is_marker = file == "<interpreter trampoline>" || file == "<shim>";
        (!is_marker).then(|| wire::tidy(&format!("{name} ({})", short_path(&file))))
    }

    fn text(&self, string: u64, memory: &impl Memory) -> Option<String> {
        let Objects { text_state, width_bit, text_length, ascii_text, wide_text, .. } =
            self.objects;
        let length = memory.word(string.checked_add(text_length)?).filter(|&n| n <= CHARACTERS)?;
        let state = memory.word(string.checked_add(text_state)?)? >> width_bit;
        let width = Some(state as usize & 7).filter(|width| [1, 2, 4].contains(width))?;
        let is_ascii = state >> 4 & 1 != 0;
        let mut bytes = vec![0; length as usize * width];
        memory
            .read(string.checked_add(if is_ascii { ascii_text } else { wide_text })?, &mut bytes)?;
        let number =
            |unit: &[u8]| unit.iter().rev().fold(0, |sum, &byte| sum << 8 | u32::from(byte));
        Some(bytes.chunks(width).map(|unit| char::from_u32(number(unit)).unwrap_or('?')).collect())
    }
}

/// A file's name, with its folder's if that says more.
fn short_path(path: &str) -> &str {
    let parts = if path.ends_with("/__init__.py") { 1 } else { 0 };
    path.rmatch_indices('/').nth(parts).map_or(path, |(at, _)| &path[at + 1..])
}

/// The minor version in a name such as `libpython3.9.so.1.0`.
pub fn minor_in(file_name: &str) -> Option<u8> {
    let (_, rest) = file_name.split_once("python3.")?;
    rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

/// `native` and `functions` are innermost first. What lies between the first and the last of the
/// evaluator's frames gives way to `functions`.
pub fn merge(mut native: Vec<Step>, functions: Vec<String>) -> Vec<String> {
    // Stripping takes this name, and nothing else in CPython makes that call.
    let waits = native.iter().rposition(|step| step.function.contains("pthread_cond_timedwait"));
    if let Some(caller) = waits.and_then(|at| native.get_mut(at + 1)).filter(|step| step.is_python)
    {
        caller.function = "take_gil".into();
    }
    if functions.is_empty() {
        return native.into_iter().map(|step| step.function).collect();
    }
    let evaluates = |step: &Step| EVALUATORS.iter().any(|name| step.function.starts_with(name));
    let first = native.iter().position(evaluates).unwrap_or(native.len());
    let after = native.iter().rposition(evaluates).map_or(first, |last| last + 1);
    let names = |steps: &[Step]| {
        let told = steps.iter().filter(|step| !(step.is_python && step.function.starts_with('[')));
        told.map(|step| step.function.clone()).collect::<Vec<_>>()
    };
    [names(&native[..first]), functions, names(&native[after..])].concat()
}
