//! Writing to stdout and stderr, whose readers may have gone.

use std::io::{self, IsTerminal, Write};

pub fn print(text: impl AsRef<[u8]>) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_ref())?;
    stdout.flush()
}

/// A line on stderr.
pub fn tell(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// A line that counts the nodes that have answered, and goes when this does. Only on a terminal.
pub struct Progress {
    total: usize,
    done: usize,
    width: usize,
}

impl Progress {
    pub fn new(total: usize) -> Self {
        let mut progress = Self { total, done: 0, width: 0 };
        progress.show();
        progress
    }

    pub fn step(&mut self) {
        self.done += 1;
        self.show();
    }

    fn show(&mut self) {
        if io::stderr().is_terminal() {
            let line = format!("Asking nodes: {} of {}", self.done, self.total);
            self.width = line.len();
            let _ = write!(io::stderr(), "\r{line}");
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.width > 0 {
            let _ = write!(io::stderr(), "\r{}\r", " ".repeat(self.width));
        }
    }
}
