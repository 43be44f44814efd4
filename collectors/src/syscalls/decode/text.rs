//! The buffer that a call is written into. Its methods avoid `fmt`, which would take most of the
//! time.

use std::{
    fmt::{Display, Write},
    ops::Range,
};

use super::Flaw;

#[derive(Default)]
pub struct Text {
    text: String,
    /// The worst since it was last taken.
    pub flaw: Option<Flaw>,
}

impl Text {
    pub fn clear(&mut self) {
        self.text.clear();
        self.flaw = None;
    }

    pub fn len(&self) -> usize {
        self.text.len()
    }

    pub fn part(&self, range: &Range<usize>) -> &str {
        &self.text[range.clone()]
    }

    pub fn is_quoted_from(&self, start: usize) -> bool {
        self.text.as_bytes().get(start) == Some(&b'"')
    }

    pub fn put(&mut self, text: &str) -> &mut Self {
        self.text.push_str(text);
        self
    }

    pub fn display(&mut self, value: impl Display) -> &mut Self {
        // Writing to a `String` can't fail.
        let _ = write!(self.text, "{value}");
        self
    }

    /// Puts `separator` unless nothing has been put since `start`.
    pub fn separate(&mut self, start: usize, separator: &str) -> &mut Self {
        if self.len() == start { self } else { self.put(separator) }
    }

    fn digits<const BASE: u64>(&mut self, mut value: u64, at_least: usize) -> &mut Self {
        let mut digits = [b'0'; 22];
        let mut start = digits.len();
        while value != 0 {
            start -= 1;
            digits[start] = b"0123456789abcdef"[(value % BASE) as usize];
            value /= BASE;
        }
        for digit in &digits[start.min(digits.len() - at_least)..] {
            self.text.push(char::from(digit & 0x7f));
        }
        self
    }

    pub fn unsigned(&mut self, value: u64) -> &mut Self {
        self.digits::<10>(value, 1)
    }

    pub fn signed(&mut self, value: i64) -> &mut Self {
        if value < 0 {
            self.text.push('-');
        }
        self.unsigned(value.unsigned_abs())
    }

    pub fn hex(&mut self, value: u64) -> &mut Self {
        if value == 0 { self.put("0") } else { self.put("0x").digits::<16>(value, 1) }
    }

    pub fn octal(&mut self, value: u64) -> &mut Self {
        self.put("0").digits::<8>(value, 2)
    }

    pub fn pointer(&mut self, address: u64) -> &mut Self {
        if address == 0 { self.put("NULL") } else { self.hex(address) }
    }

    /// Marks where something is left out.
    pub fn cut(&mut self) -> &mut Self {
        self.flaw = self.flaw.max(Some(Flaw::Cut));
        self.put("...")
    }

    /// Marks the pointer or descriptor just put as one that couldn't be followed.
    pub fn unreadable(&mut self) -> &mut Self {
        self.flaw = Some(Flaw::Unreadable);
        self.put(" /* unreadable */")
    }

    pub fn quoted(&mut self, bytes: &[u8], is_cut: bool) -> &mut Self {
        self.put("\"").escaped::<false>(bytes).put("\"");
        if is_cut { self.cut() } else { self }
    }

    /// For text between a descriptor's angle brackets.
    pub fn bracketed(&mut self, bytes: &[u8]) -> &mut Self {
        self.escaped::<true>(bytes)
    }

    fn escaped<const IN_BRACKETS: bool>(&mut self, mut bytes: &[u8]) -> &mut Self {
        let is_special = |&byte: &u8| {
            !matches!(byte, b' '..=b'~')
                || matches!(byte, b'"' | b'\\')
                || IN_BRACKETS && matches!(byte, b'<' | b'>')
        };
        loop {
            let (plain, rest) =
                bytes.split_at(bytes.iter().position(is_special).unwrap_or(bytes.len()));
            self.put(str::from_utf8(plain).unwrap_or_default());
            let Some((&byte, rest)) = rest.split_first() else { return self };
            match byte {
                b'"' => self.put("\\\""),
                b'\\' => self.put("\\\\"),
                b'\t' => self.put("\\t"),
                b'\n' => self.put("\\n"),
                0xb => self.put("\\v"),
                0xc => self.put("\\f"),
                b'\r' => self.put("\\r"),
                _ => {
                    // A digit that follows must not read as part of the escape.
                    let width = if matches!(rest.first(), Some(b'0'..=b'7')) { 3 } else { 1 };
                    self.put("\\").digits::<8>(byte.into(), width)
                }
            };
            bytes = rest;
        }
    }
}
