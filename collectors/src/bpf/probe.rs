//! Hooks that are perf events.

use std::{ffi::CString, io, os::fd::OwnedFd};

use perf_event_open_sys::bindings::{PERF_TYPE_TRACEPOINT, perf_event_attr};

use super::{Target, sys};
use crate::{Host, capability::Tracefs};

/// It is taken out of the kernel when dropped, or when the agent dies.
pub struct Probe {
    pub(super) event: OwnedFd,
    pub(super) target: Target,
}

impl Probe {
    /// A kprobe at the start of a function.
    pub fn entry(host: &Host, symbol: &str) -> io::Result<Self> {
        let kind = host.sys_text("bus/event_source/devices/kprobe/type");
        let kind = kind.and_then(|kind| kind.parse().ok()).ok_or(io::ErrorKind::Unsupported)?;
        let mut attributes = perf_event_attr::default();
        attributes.type_ = kind;
        // The first CPU can't go offline, and a program runs on all of them anyway.
        let event = sys::open_event(attributes, Some(&CString::new(symbol)?), 0)?;
        Ok(Self { event, target: Target::Kprobe })
    }

    /// The tracepoint that tracefs lists as `GROUP/NAME`.
    pub fn tracepoint(tracefs: &Tracefs, name: &str) -> io::Result<Self> {
        let id = tracefs.read(&format!("events/{name}/id"))?;
        let mut attributes = perf_event_attr::default();
        attributes.type_ = PERF_TYPE_TRACEPOINT;
        attributes.config = id.trim().parse().map_err(io::Error::other)?;
        // A program runs all the same, and perf itself has nothing to do.
        attributes.set_disabled(1);
        Ok(Self { event: sys::open_event(attributes, None, 0)?, target: Target::Event })
    }
}
