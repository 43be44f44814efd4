//! Who owns the other end of a connection, if that is on this machine.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::LazyLock,
};

use nix::unistd::Uid;
use procfs::{FromReadSI, ProcError, net::TcpNetEntries};
use rustc_hash::FxHashMap;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep_until},
};

/// The kernel's list can leave a socket out when others come and go while it is read.
const TRIES: usize = 3;

/// Reading the list takes time in proportion to the node's sockets, and any user can make us do it.
/// So one reading serves all who wait for it, and readings take at most a tenth of the time.
static LATEST: LazyLock<Mutex<Reading>> = LazyLock::new(|| {
    Mutex::new(Reading { users: Users::default(), began: None, next_at: Instant::now() })
});

struct Reading {
    users: Users,
    began: Option<Instant>,
    next_at: Instant,
}

type End = (IpAddr, u16);
/// The owner of each socket, by its own end and the other.
type Users = FxHashMap<[End; 2], Uid>;

/// Both ends of a connection to the agent.
#[derive(Clone, Copy)]
pub struct Ends {
    pub own: SocketAddr,
    pub peer: SocketAddr,
}

impl Ends {
    /// Whether the peer can be in the agent's own network namespace.
    pub fn are_local(self) -> bool {
        let peer = self.peer.ip().to_canonical();
        peer.is_loopback() || peer == self.own.ip().to_canonical()
    }

    /// `None` if no process here has the peer's socket.
    pub async fn peer_user(self) -> io::Result<Option<Uid>> {
        if !self.are_local() {
            return Ok(None);
        }
        for _ in 0..TRIES {
            let asked = Instant::now();
            let mut latest = LATEST.lock().await;
            if latest.began.is_none_or(|began| began < asked) {
                sleep_until(latest.next_at).await;
                // With the lock, since this goes on even if the client hangs up.
                let read = tokio::task::spawn_blocking(move || {
                    let began = Instant::now();
                    let users = clients_of(self.own.port());
                    latest.next_at = began + began.elapsed() * 10;
                    latest.users = users?;
                    latest.began = Some(began);
                    io::Result::Ok(latest)
                });
                latest = read.await??;
            }
            if let Some(user) = self.user_in(&latest.users) {
                return Ok(Some(user));
            }
        }
        Ok(None)
    }

    fn user_in(self, users: &Users) -> Option<Uid> {
        users.get(&[self.peer, self.own].map(canonical)).copied()
    }
}

fn clients_of(port: u16) -> io::Result<Users> {
    let mut users = Users::default();
    // An IPv6 socket can speak IPv4 too.
    for table in ["tcp", "tcp6"] {
        let sockets = match TcpNetEntries::from_file(
            format!("/proc/self/net/{table}"),
            procfs::current_system_info(),
        ) {
            Err(ProcError::NotFound(_)) if table == "tcp6" => continue,
            sockets => sockets.map_err(io::Error::other)?.0,
        };
        // One that its owner has closed has no inode, and is listed as root's.
        for socket in sockets
            .iter()
            .filter(|socket| socket.remote_address.port() == port && socket.inode != 0)
        {
            users.insert(
                [socket.local_address, socket.remote_address].map(canonical),
                Uid::from_raw(socket.uid),
            );
        }
    }
    Ok(users)
}

fn canonical(address: SocketAddr) -> End {
    (address.ip().to_canonical(), address.port())
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use nix::unistd::geteuid;

    use super::*;

    #[test]
    fn a_client_is_its_user_s_until_it_is_closed_and_then_nobody_s() {
        let mut pairs = vec![("127.0.0.1:0", "127.0.0.1")];
        if TcpListener::bind("[::1]:0").is_ok() {
            pairs.extend([("[::1]:0", "::1"), ("127.0.0.1:0", "::ffff:127.0.0.1")]);
        }
        for (listen, connect) in pairs {
            let listener = TcpListener::bind(listen).unwrap();
            let client =
                TcpStream::connect((connect, listener.local_addr().unwrap().port())).unwrap();
            let (server, peer) = listener.accept().unwrap();
            let ends = Ends { own: server.local_addr().unwrap(), peer };
            assert_eq!(
                ends.user_in(&clients_of(ends.own.port()).unwrap()),
                Some(geteuid()),
                "{connect}"
            );
            drop(client);
            assert_eq!(ends.user_in(&clients_of(ends.own.port()).unwrap()), None, "{connect}");
        }
    }
}
