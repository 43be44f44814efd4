//! Writing to stdout and stderr, whose readers may have gone.

use std::io::{self, Write};

use serde::Serialize;

/// Unlike `print!`, doesn't panic when the reader has gone.
pub fn print(text: impl AsRef<[u8]>) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_ref())?;
    stdout.flush()
}

/// Writes a line to stderr. Unlike `eprintln!`, doesn't panic when it can't.
macro_rules! print_error {
    ($($words:tt)*) => {{
        use std::io::Write;
        let _ = writeln!(std::io::stderr(), $($words)*);
    }};
}
pub(crate) use print_error;

pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    print(serde_json::to_string_pretty(value)? + "\n")
}
