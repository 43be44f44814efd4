//! The kernel's list of its functions.

use std::{
    fs::File,
    io::{self, BufRead, BufReader},
    path::Path,
};

pub struct Symbol<'a> {
    /// 0 if addresses are hidden.
    pub address: u64,
    pub name: &'a str,
    pub module: Option<&'a str>,
}

/// Gives each function, and the marks at both ends of the kernel's own code.
pub fn read(procfs: &Path, mut each: impl FnMut(Symbol)) -> io::Result<()> {
    let path = procfs.join("kallsyms");
    let file = File::open(&path)
        .map_err(|error| io::Error::other(format!("{}: {error}", path.display())))?;
    let mut lines = BufReader::with_capacity(64 << 10, file);
    let mut line = Vec::new();
    while lines.read_until(b'\n', &mut line)? > 0 {
        parse(&line).map(&mut each);
        line.clear();
    }
    Ok(())
}

fn parse(line: &[u8]) -> Option<Symbol<'_>> {
    let mut fields = str::from_utf8(line).ok()?.split_ascii_whitespace();
    let address = fields.next()?;
    let kind = fields.next()?;
    let name = fields.next()?;
    let address = u64::from_str_radix(address, 16).ok()?;
    let module = fields.next().map(|module| module.trim_matches(['[', ']']));
    let is_padding = name.starts_with("__pfx_") || name.starts_with("__cfi_");
    let is_code = matches!(kind, "t" | "T" | "w" | "W") || matches!(name, "_stext" | "_etext");
    (is_code && !is_padding && !name.starts_with('$')).then_some(Symbol { address, name, module })
}
