//! Call stacks, by name.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

/// One function of a stack. It never holds a kernel address.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    /// Demangled. Without a symbol, `[unknown]`, or `[FILE+0xOFFSET]` for code in a known file.
    pub function: Arc<str>,
    pub is_kernel: bool,
}

/// A stack by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frames {
    /// Innermost first: the kernel's frames, then the program's.
    pub frames: Vec<Frame>,
    /// Callers may be missing from the user part, as in generated code that keeps no frame pointer.
    pub is_incomplete: bool,
}

/// A stack that may still be waiting for its names. Equal stacks share one allocation while they
/// are cached, and equal names always do, so addresses serve as keys.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Stack {
    #[serde(with = "crate::late")]
    frames: OnceLock<Arc<Frames>>,
}

impl Stack {
    /// `None` until it has been symbolised.
    pub fn frames(&self) -> Option<&Frames> {
        self.frames.get().map(|frames| &**frames)
    }

    /// Only the first call counts.
    pub fn name(&self, frames: impl Into<Arc<Frames>>) {
        let _ = self.frames.set(frames.into());
    }
}
