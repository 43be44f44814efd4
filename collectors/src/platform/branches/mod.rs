//! The CPU's branch records: what sampling them and taking snapshots of them have in common.

mod cpus;
mod entry;
mod event;
mod filter;
mod standby;

pub(crate) use self::{
    cpus::{PerCpu, listed_cpus},
    event::{Attributes, dummy, refusal, sampling},
};
pub use self::{entry::Entry, filter::Filter, standby::Standby};
