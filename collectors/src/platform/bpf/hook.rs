//! A program that can be taken off its hook, and put back.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
};

use super::{Probe, Site, explain, object::Program, sys};
use crate::platform::{Host, State};

pub(super) enum Point {
    Tracepoint(OwnedFd),
    /// Before 5.13 such a program can be attached only once, so it is loaded anew.
    FEntry(Box<Program>),
    Kprobe(OwnedFd, Host, Site),
}

/// It must not outlive the [`Attached`](super::Attached) of its object, which keeps the maps.
pub struct Hook {
    pub(super) name: &'static str,
    pub(super) point: Point,
    pub(super) link: Option<OwnedFd>,
}

impl Hook {
    pub fn attach(&mut self) -> Result<(), State> {
        let doing = format!("attaching the program {}", self.name);
        let link: io::Result<_> = match &self.point {
            _ if self.link.is_some() => return Ok(()),
            Point::Tracepoint(program) => sys::attach(program.as_fd()),
            Point::FEntry(program) => sys::attach(super::load(program)?.as_fd()),
            Point::Kprobe(program, host, site) => Probe::entry(host, site).and_then(|probe| {
                sys::attach_to_event(program.as_fd(), probe.event.as_fd()).map(|()| probe.event)
            }),
        };
        self.link = Some(link.map_err(|error| explain(&doing, &error))?);
        Ok(())
    }

    pub fn detach(&mut self) {
        self.link = None;
    }
}
