//! Hooks that are perf events.

use std::{
    ffi::{CStr, CString},
    fmt, io,
    os::fd::OwnedFd,
};

use perf_event_open_sys::bindings::{PERF_TYPE_TRACEPOINT, perf_event_attr};

use super::Target;
use crate::platform::{Host, capability::Tracefs, perf, perf::EventTarget};

/// The first CPU can't go offline, and a program runs on all of them anyway.
const CPU: u32 = 0;

/// The start of a function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Site {
    /// `SYMBOL`, or `MODULE:SYMBOL`.
    Name(String),
    /// For a name that stands more than once.
    Address(u64),
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Address(address) => write!(f, "{address:#x}"),
        }
    }
}

/// Its event is closed when it is dropped, or when the agent dies.
pub struct Probe {
    pub(super) event: OwnedFd,
    pub(super) target: Target,
}

impl Probe {
    pub fn entry(host: &Host, site: &Site) -> io::Result<Self> {
        Self::kprobe(host, site, 0)
    }

    /// A kretprobe with the kernel's default pool.
    pub fn exit(host: &Host, site: &Site) -> io::Result<Self> {
        Self::kprobe(host, site, 1)
    }

    fn kprobe(host: &Host, site: &Site, is_return: u64) -> io::Result<Self> {
        let kind = host.sys_text("bus/event_source/devices/kprobe/type");
        let mut attributes = perf_event_attr::default();
        attributes.type_ =
            kind.and_then(|kind| kind.parse().ok()).ok_or(io::ErrorKind::Unsupported)?;
        attributes.config = is_return;
        let name = match site {
            Site::Name(name) => Some(CString::new(&**name)?),
            Site::Address(address) => {
                attributes.__bindgen_anon_4.probe_offset = *address;
                None
            }
        };
        Ok(Self { event: open(attributes, name.as_deref())?, target: Target::Kprobe })
    }

    /// The tracepoint or kprobe, as `target` says, that tracefs lists as `GROUP/NAME`.
    pub fn listed(tracefs: &Tracefs, name: &str, target: Target) -> io::Result<Self> {
        let id = tracefs.read(&format!("events/{name}/id"))?;
        let mut attributes = perf_event_attr::default();
        attributes.type_ = PERF_TYPE_TRACEPOINT;
        attributes.config = id.trim().parse().map_err(io::Error::other)?;
        // A program runs all the same, and perf itself has nothing to do.
        attributes.set_disabled(1);
        Ok(Self { event: open(attributes, None)?, target })
    }
}

/// `name` is what a kprobe event is to probe.
fn open(mut attributes: perf_event_attr, name: Option<&CStr>) -> io::Result<OwnedFd> {
    attributes.__bindgen_anon_3.config1 = name.map_or(0, |name| name.as_ptr() as u64);
    perf::open(attributes, EventTarget::Everyone, CPU).map(Into::into)
}
