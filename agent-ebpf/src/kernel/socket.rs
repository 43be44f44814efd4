//! `struct sock`, and its kinds.

use super::{Address, has};
use crate::{
    layout::Field,
    scramble,
    sockets::{Endpoint, Host, Path, mapped},
};

#[derive(Clone, Copy)]
pub struct Socket(pub Address);

impl Socket {
    pub const UNIX: u16 = 1;
    pub const INET: u16 = 2;
    pub const INET6: u16 = 10;

    pub const TCP: u16 = 6;
    pub const UDP: u16 = 17;
    /// Go listens with this. What it accepts from a plain client is plain TCP.
    pub const MPTCP: u16 = 262;

    pub const ESTABLISHED: u8 = 1;
    pub const SYN_SENT: u8 = 2;
    pub const FIN_WAIT1: u8 = 4;
    pub const FIN_WAIT2: u8 = 5;
    pub const CLOSE: u8 = 7;
    pub const LAST_ACK: u8 = 9;
    pub const LISTEN: u8 = 10;

    #[inline(always)]
    pub fn at(address: u64) -> Self {
        Self(Address(address))
    }

    /// `None` if the file is something else.
    #[inline(always)]
    pub fn of_file(file: Address) -> Option<Self> {
        let socket = file.peek_pointer(Field::FilePrivate);
        (socket.at(Field::SocketInode) == file.peek_pointer(Field::FileInode))
            .then(|| Self(socket.peek_pointer(Field::SocketState)))
    }

    #[inline(always)]
    pub fn address(self) -> u64 {
        self.0.0
    }

    #[inline(always)]
    pub fn family(self) -> u16 {
        self.0.peek(Field::SockFamily)
    }

    /// 0 unless it is of IPv4 or IPv6.
    #[inline(always)]
    pub fn protocol(self, family: u16) -> u16 {
        const RAW: u16 = 3;
        let is_inet = family == Self::INET || family == Self::INET6;
        if is_inet && self.0.peek::<u16>(Field::SockType) != RAW {
            self.0.peek(Field::SockProtocol)
        } else {
            0
        }
    }

    #[inline(always)]
    pub fn state(self) -> u8 {
        self.0.peek(Field::SockState)
    }

    /// Whether kernel code, such as NFS's, takes its data, by ways that may have no hook.
    #[inline(always)]
    pub fn is_kernels(self) -> bool {
        self.0.peek_pointer(Field::SockUserData).0 != 0
    }

    /// Whether its owner will neither send nor read again.
    #[inline(always)]
    pub fn is_shut(self) -> bool {
        self.0.peek::<u8>(Field::SockShutdown) == 3
    }

    /// journald, for one, shuts that half of a log's stream.
    #[inline(always)]
    pub fn can_receive(self) -> bool {
        self.0.peek::<u8>(Field::SockShutdown) & 1 == 0
    }

    /// 0 once it is closed.
    #[inline(always)]
    pub fn inode(self) -> u32 {
        let socket = self.0.peek_pointer(Field::SockSocket);
        if socket.0 == 0 { 0 } else { socket.at(Field::SocketInode).peek(Field::InodeNumber) }
    }

    #[inline(always)]
    pub fn network(self) -> u32 {
        if has(Field::SockNetwork) {
            self.0.peek_pointer(Field::SockNetwork).peek(Field::NetworkInode)
        } else {
            0
        }
    }

    #[inline(always)]
    fn host(self, ipv4: Field, ipv6: Field) -> Host {
        if self.family() == Self::INET6 { self.0.read(ipv6) } else { mapped(self.0.peek(ipv4)) }
    }

    #[inline(always)]
    pub fn local_host(self) -> Host {
        self.host(Field::SockLocal, Field::SockLocal6)
    }

    #[inline(always)]
    pub fn remote_host(self) -> Host {
        self.host(Field::SockRemote, Field::SockRemote6)
    }

    #[inline(always)]
    pub fn local_port(self) -> u16 {
        self.0.peek(Field::SockLocalPort)
    }

    #[inline(always)]
    pub fn remote_port(self) -> u16 {
        u16::from_be(self.0.peek(Field::SockRemotePort))
    }

    #[inline(always)]
    pub fn inet_endpoint(self, is_udp: bool) -> Endpoint {
        Endpoint::inet(self.network(), self.local_host(), self.local_port(), is_udp)
    }

    /// Something that tells the oldest packet in its queue from the next. `None` if there is none.
    #[inline(always)]
    pub fn oldest_queued(self) -> Option<u32> {
        (self.0.peek::<u32>(Field::SockQueueLength) != 0)
            .then(|| self.0.peek_pointer(Field::SockQueueHead).0 as u32)
    }

    /// The address and the port from which the newest datagram in its queue came.
    #[inline(always)]
    pub fn newest_source(self) -> (Host, u16) {
        let packet = self.0.peek_pointer(Field::SockQueueTail);
        let header =
            |field| packet.peek_pointer(Field::PacketHead).plus(packet.peek::<u16>(field).into());
        let ip = header(Field::PacketNetwork);
        let host =
            if ip.load::<u8>() >> 4 == 6 { ip.plus(8).load() } else { mapped(ip.plus(12).load()) };
        (host, u16::from_be(header(Field::PacketTransport).load()))
    }
}

/// TCP.
impl Socket {
    /// Where the next byte that it is given will be in the stream.
    #[inline(always)]
    pub fn written(self) -> u32 {
        self.0.peek(Field::TcpWritten)
    }

    #[inline(always)]
    pub fn has_unacknowledged(self) -> bool {
        self.acknowledged() != self.written()
    }

    /// Whether the other end has no room, since it isn't reading.
    #[inline(always)]
    pub fn has_closed_window(self) -> bool {
        self.0.peek::<u32>(Field::TcpWindow) == 0
    }

    /// Whether it has had to send something again, and still has no acknowledgement.
    #[inline(always)]
    pub fn is_unheard(self) -> bool {
        self.0.peek::<u8>(Field::TcpTimeouts) != 0
            && self.has_unacknowledged()
            && !self.has_closed_window()
    }

    #[inline(always)]
    pub fn has_not_sent_since_data(self) -> bool {
        let sent = self.0.peek::<u32>(Field::TcpSentAt);
        sent.wrapping_sub(self.0.peek(Field::TcpReceivedAt)) as i32 <= 0
    }

    #[inline(always)]
    pub fn acknowledged(self) -> u32 {
        self.0.peek(Field::TcpUnacknowledged)
    }

    /// Where in the stream its owner has stopped reading. `None` if it has read everything.
    #[inline(always)]
    pub fn unread_from(self) -> Option<u32> {
        Some(self.0.peek(Field::TcpRead))
            .filter(|&read| read != self.0.peek::<u32>(Field::TcpExpected))
    }

    /// Of an MPTCP listener, the socket that has its queue.
    #[inline(always)]
    pub fn first_subflow(self) -> Self {
        if has(Field::MptcpFirst) { Self(self.0.follow(Field::MptcpFirst)) } else { self }
    }

    /// Whether it came from a listener, whose backlog it inherits. Since that can be 0, there is a
    /// second sign: only a client counts its SYN among the bytes that were acknowledged.
    #[inline(always)]
    pub fn was_accepted(self) -> bool {
        let word = |field| self.0.peek::<u32>(field);
        word(Field::SockBacklog) != 0 || {
            let in_flight = word(Field::TcpNext).wrapping_sub(word(Field::TcpUnacknowledged));
            let sent = word(Field::TcpBytesSent).wrapping_sub(word(Field::TcpBytesResent));
            word(Field::TcpBytesAcknowledged).wrapping_add(in_flight) == sent
        }
    }

    /// The connection's two initial sequence numbers. Both ends give the same, whatever translates
    /// addresses between them.
    #[inline(always)]
    pub fn connection_id(self, is_server: bool) -> u64 {
        let word = |field| self.0.peek::<u32>(field);
        let own = word(Field::TcpUnacknowledged).wrapping_sub(word(Field::TcpBytesAcknowledged));
        let other = word(Field::TcpExpected).wrapping_sub(word(Field::TcpBytesReceived));
        let (client, server) = if is_server { (other, own) } else { (own.wrapping_add(1), other) };
        u64::from(client) << 32 | u64::from(server)
    }

    /// How much of a wait since `sent` was surely spent on the way, in nanoseconds.
    #[inline(always)]
    pub fn time_on_the_way(self, sent: u64) -> u64 {
        // A peer holds an acknowledgement back for 40 ms, in the hope of sending it with its reply.
        const DELAYED_ACK: u64 = 50_000_000;
        let acknowledged = self.0.peek::<u64>(Field::TcpDeliveredAt) * 1000;
        let shortest: u32 = self.0.at(Field::TcpShortestTrips).peek(Field::SampleValue);
        let shortest = if shortest == u32::MAX { 0 } else { u64::from(shortest) * 1000 };
        acknowledged.saturating_sub(sent + DELAYED_ACK).max(shortest)
    }

    /// For how many ticks its clock would have run, going by what TCP remembers. `None` if it isn't
    /// running, or that can't be told.
    #[inline(always)]
    pub fn ticks_waited(self, is_server: bool, jiffy: u32) -> Option<u32> {
        /// With more than this one way and nothing back, it is a stream and no request.
        const MAX_SEGMENTS: u32 = 8;
        let word = |field| self.0.peek::<u32>(field);
        let since_send = jiffy.wrapping_sub(word(Field::TcpSentAt));
        let since_data = jiffy.wrapping_sub(word(Field::TcpReceivedAt));
        let (sent, received) = (word(Field::TcpSegmentsSent), word(Field::TcpSegmentsReceived));
        let (asked, answered) = if is_server { (received, sent) } else { (sent, received) };
        let (age, other_age) =
            if is_server { (since_data, since_send) } else { (since_send, since_data) };
        let is_running = if asked == 0 || answered == 0 {
            (1..=MAX_SEGMENTS).contains(&asked)
        } else if age != other_age {
            age < other_age
        } else if is_server {
            // Both were in one tick. Data came last if it acknowledged all that was sent.
            word(Field::TcpWindowUpdate) != word(Field::TcpExpected) && !self.has_unacknowledged()
        } else {
            // A reply in that tick would have brought the acknowledgement with it.
            let delay = word(Field::TcpDeliveredAt).wrapping_sub(word(Field::TcpFirstSentAt));
            self.has_unacknowledged() || delay > 20_000
        };
        is_running.then_some(age)
    }
}

/// Unix sockets.
impl Socket {
    #[inline(always)]
    pub fn is_stream(self) -> bool {
        const DATAGRAM: u16 = 2;
        self.0.peek::<u16>(Field::SockType) != DATAGRAM
    }

    #[inline(always)]
    pub fn peer(self) -> Self {
        Self(self.0.peek_pointer(Field::UnixPeer))
    }

    /// How many sockets have its name. Those that a listener has accepted share the listener's.
    #[inline(always)]
    pub fn namesakes(self) -> u32 {
        let name = self.0.peek_pointer(Field::UnixAddress);
        if name.0 == 0 { 0 } else { name.peek(Field::UnixUsers) }
    }

    #[inline(always)]
    pub fn unix_endpoint(self) -> Endpoint {
        let name = self.0.peek_pointer(Field::UnixAddress);
        // A later name can be at the same address, so its end counts too.
        let length = name.peek::<u32>(Field::UnixLength) as usize;
        let end: u64 =
            if length < 8 { 0 } else { name.at(Field::UnixName).plus(length - 8).load() };
        Endpoint { place: scramble(scramble(name.0 ^ length as u64) ^ end), host: 0 }
    }

    #[inline(always)]
    pub fn load_path(self, path: &mut Path) {
        const FAMILY_BYTES: usize = 2;
        let name = self.0.peek_pointer(Field::UnixAddress);
        let length = (name.peek::<u32>(Field::UnixLength) as usize).saturating_sub(FAMILY_BYTES);
        let bytes = name.at(Field::UnixName).plus(FAMILY_BYTES);
        path.length = bytes.load_bytes(&mut path.bytes, length) as u32;
    }
}
