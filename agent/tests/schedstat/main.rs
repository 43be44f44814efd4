//! The real binary over made-up `/proc` and `/sys` trees, and over pasted files. No test needs root.

mod collector;
mod commands;
mod samples;
mod support;
