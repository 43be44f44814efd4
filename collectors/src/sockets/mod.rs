//! The socket collector: how long workloads take to answer, and whose replies they wait for.
//!
//! In: sends, arrivals of data, changes of TCP state and exits of processes; a walk over the
//! connections that wait, and one over all sockets for listeners.
//! Out: the metrics in [`metrics`], each workload's traffic, and slow exchanges.

mod figures;
mod lasting;
pub mod metrics;
mod peers;
mod programs;
mod session;
mod spans;
mod targets;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use stallscope_ebpf::layout::Field;

use crate::platform::{
    Collector, Priority, Services, Session, State,
    capability::{Environment, Needs},
    metric::Metric,
    timing::Limits,
    windows,
};

pub const NAME: &str = "sockets";

/// The `[collectors.sockets]` section of the config.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
pub struct Config {
    pub enabled: bool,
    #[serde(deserialize_with = "crate::platform::bounded::integer::<_, 64, 1_048_576>")]
    pub max_sockets: u32,
    #[serde(with = "crate::platform::bounded::threshold")]
    pub trace_threshold: Duration,
    #[serde(deserialize_with = "Limits::rate")]
    pub workload_traces_per_second: u32,
    #[serde(deserialize_with = "Limits::rate")]
    pub node_traces_per_second: u32,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            enabled: true,
            max_sockets: 16_384,
            trace_threshold: Limits::DEFAULT_THRESHOLD,
            workload_traces_per_second: Limits::DEFAULT_WORKLOAD_RATE,
            node_traces_per_second: Limits::DEFAULT_NODE_RATE,
        }
    }
}

impl Collector for Config {
    fn name(&self) -> &'static str {
        NAME
    }

    fn is_enabled(&self) -> bool {
        self.enabled
    }

    fn needs(&self) -> Needs {
        use Field::*;
        Needs {
            bpf: true,
            tracepoints: &["inet_sock_set_state", "sched_process_exit"],
            helpers: &["bpf_probe_read_kernel", "bpf_ringbuf_output"],
            fields: &[
                Needs::CGROUP_FIELDS,
                Needs::TASK_FIELDS,
                (
                    "CONFIG_INET",
                    &[
                        TaskStartTime,
                        TaskExecs,
                        FilePrivate,
                        FileInode,
                        TaskFiles,
                        FilesTable,
                        TableSize,
                        TableFiles,
                        InodeNumber,
                        SocketState,
                        SocketInode,
                        SockFamily,
                        SockProtocol,
                        SockLocalPort,
                        SockRemotePort,
                        SockLocal,
                        SockRemote,
                        SockState,
                        SockType,
                        SockShutdown,
                        SockError,
                        SockSocket,
                        SockUserData,
                        SockAccepting,
                        SockBacklog,
                        SockDrops,
                        SockQueueLength,
                        SockQueueHead,
                        SockQueueTail,
                        PacketHead,
                        PacketNetwork,
                        PacketTransport,
                        TcpWritten,
                        TcpNext,
                        TcpUnacknowledged,
                        TcpExpected,
                        TcpRead,
                        TcpWindow,
                        TcpWindowUpdate,
                        TcpBytesSent,
                        TcpBytesResent,
                        TcpBytesAcknowledged,
                        TcpBytesReceived,
                        TcpSegmentsSent,
                        TcpSegmentsReceived,
                        TcpSentAt,
                        TcpReceivedAt,
                        TcpTimeouts,
                        TcpFirstSentAt,
                        TcpDeliveredAt,
                        TcpShortestTrips,
                        SampleValue,
                    ],
                ),
                ("CONFIG_UNIX=y", &[UnixAddress, UnixPeer, UnixUsers, UnixLength, UnixName]),
            ],
        }
    }

    fn metrics(&self) -> Vec<&'static Metric> {
        metrics::ALL.into()
    }

    /// For kprobes, which only arm64 needs: it has fentry since 6.4, and the tracepoints since 6.3.
    fn can_need_admin(&self, environment: &Environment) -> bool {
        cfg!(target_arch = "aarch64")
            && environment.perf_event_paranoid.is_none_or(|level| level > 2)
    }

    fn priority(&self) -> Priority {
        Priority::Essential
    }

    fn thinning_steps(&self) -> u8 {
        windows::STEPS
    }

    fn start(&self, services: &Services) -> Result<Box<dyn Session>, State> {
        Ok(Box::new(session::Sockets::start(self, services)?))
    }
}
