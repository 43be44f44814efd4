//! System calls, with decoded arguments.

pub mod catalog;
pub mod decode;
