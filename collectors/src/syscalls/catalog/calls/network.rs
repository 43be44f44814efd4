//! The socket calls.

use super::terms::*;

/// By [`FAMILY`].
const PROTOCOL: Kind = switch!(0 { 2 | 10 => Named(&IP_PROTOCOL), 16 => Named(&NETLINK) } else Int);
/// By [`LEVEL`].
const OPTION: Kind = switch!(1 {
    0 => Named(&IP_OPTION),
    1 => Named(&SOCKET_OPTION),
    6 => Named(&TCP_OPTION),
    17 => Named(&UDP_OPTION),
    41 => Named(&IPV6_OPTION),
} else Int);

#[rustfmt::skip]
pub const CALLS: &[Signature] = calls! {
    socket [NETWORK] (domain: Named(&FAMILY), type: Named(&SOCKET_TYPE), protocol: PROTOCOL) -> Fd;
    socketpair [NETWORK] (domain: Named(&FAMILY), type: Named(&SOCKET_TYPE), protocol: PROTOCOL, sv: FdPair);
    bind [NETWORK] (sockfd: Fd, addr: Address, addrlen: Int);
    connect [NETWORK] (sockfd: Fd, addr: Address, addrlen: Int);
    listen [NETWORK] (sockfd: Fd, backlog: Int);
    accept [NETWORK IDLE] (sockfd: Fd, addr: AddressOut, addrlen: Length) -> Fd;
    accept4 [NETWORK IDLE] (sockfd: Fd, addr: AddressOut, addrlen: Length, flags: Named(&SOCKET_FLAGS)) -> Fd;
    shutdown [NETWORK] (sockfd: Fd, how: Named(&SHUTDOWN));
    getsockname [NETWORK] (sockfd: Fd, addr: AddressOut, addrlen: Length);
    getpeername [NETWORK] (sockfd: Fd, addr: AddressOut, addrlen: Length);
    setsockopt [NETWORK] (sockfd: Fd, level: Named(&LEVEL), optname: OPTION, optval: Setting, optlen: Int);
    getsockopt [NETWORK] (sockfd: Fd, level: Named(&LEVEL), optname: OPTION, optval: SettingOut, optlen: Length);
    sendto [NETWORK] (sockfd: Fd, buf: Data, len: Size, flags: Named(&MESSAGE), dest_addr: Address, addrlen: Int);
    recvfrom [NETWORK] (sockfd: Fd, buf: DataOut, len: Size, flags: Named(&MESSAGE), src_addr: AddressOut, addrlen: Length);
    sendmsg [NETWORK] (sockfd: Fd, msg: Message(ToKernel), flags: Named(&MESSAGE));
    recvmsg [NETWORK] (sockfd: Fd, msg: Message(FromKernel), flags: Named(&MESSAGE));
    sendmmsg [NETWORK] (sockfd: Fd, msgvec: Messages(ToKernel), vlen: Uint, flags: Named(&MESSAGE));
    recvmmsg [NETWORK] (sockfd: Fd, msgvec: Messages(FromKernel), vlen: Uint, flags: Named(&MESSAGE), timeout: InOut(Timespec));
};
