//! Reads the records of a sweep and of the reports ring.

use stallscope_ebpf::offcpu::{LongQueueing, Move, Report, Started, Stuck, tag};

use crate::platform::bpf::parse;

pub enum Record {
    Report(Report),
    Move(Move),
    LongQueueing(LongQueueing),
    Stuck(Stuck),
    Started(Started),
}

impl Record {
    /// Splits a record off the front of some bytes.
    pub fn parse(bytes: &[u8]) -> Option<(Self, &[u8])> {
        match parse::<u32>(bytes)?.0 {
            tag::ALIVE | tag::EXIT => {
                parse(bytes).map(|(record, rest)| (Self::Report(record), rest))
            }
            tag::MOVE => parse(bytes).map(|(record, rest)| (Self::Move(record), rest)),
            tag::LONG_QUEUEING => {
                parse(bytes).map(|(record, rest)| (Self::LongQueueing(record), rest))
            }
            tag::STUCK => parse(bytes).map(|(record, rest)| (Self::Stuck(record), rest)),
            tag::STARTED => parse(bytes).map(|(record, rest)| (Self::Started(record), rest)),
            _ => None,
        }
    }

    pub fn time(&self) -> u64 {
        match self {
            Self::Report(report) => report.time,
            Self::Move(record) => record.time,
            Self::LongQueueing(_) | Self::Stuck(_) | Self::Started(_) => 0,
        }
    }
}
