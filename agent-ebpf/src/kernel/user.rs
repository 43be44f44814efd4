//! The current thread's own memory. A page that isn't resident can't be read.
#![expect(unsafe_code, reason = "calls helpers")]

use aya_ebpf::helpers::generated as helpers;

use super::barrier;

#[derive(Clone, Copy)]
pub struct UserAddress(pub u64);

impl UserAddress {
    #[inline(always)]
    pub fn plus(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }

    /// An unsigned word of 4 or 8 bytes. Both architectures are little-endian.
    #[inline(always)]
    pub fn load_word(self, width: u64) -> Option<u64> {
        let mut word = 0_u64;
        let width = if width == 4 { 4 } else { 8 };
        // SAFETY: the size is at most the word's.
        let error =
            unsafe { helpers::bpf_probe_read_user((&raw mut word).cast(), width, self.0 as _) };
        (error == 0).then_some(word)
    }

    /// Copies `length` bytes, or as many as fit.
    #[inline(always)]
    pub fn load_bytes<const N: usize>(self, bytes: &mut [u8; N], length: u64) -> Option<u64> {
        let length = barrier(length).min(N as u64);
        // SAFETY: the size is at most the buffer's.
        let error = unsafe {
            helpers::bpf_probe_read_user(bytes.as_mut_ptr().cast(), length as u32, self.0 as _)
        };
        (error == 0).then_some(length)
    }

    /// Copies a C string of up to `length` characters, and returns how many it has.
    #[inline(always)]
    pub fn load_text<const N: usize>(self, text: &mut [u8; N], length: u64) -> Option<u64> {
        let size = barrier(length + 1).min(N as u64);
        // SAFETY: the size is at most the buffer's.
        let copied = unsafe {
            helpers::bpf_probe_read_user_str(text.as_mut_ptr().cast(), size as u32, self.0 as _)
        };
        // It counts the final zero, except that old kernels give 0 for an empty string.
        (copied >= 0).then_some((copied - 1).max(0) as u64)
    }
}
