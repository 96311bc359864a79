//! The kernel's word that a network namespace has changed.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::socket::{self, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType};

/// Tells that something has changed in the namespace in which it was made, but not what. It keeps that namespace alive.
pub struct Notices(OwnedFd);

impl Notices {
    pub const LINKS: u32 = 1;
    /// Also addresses, routes and routing rules of both families, and IPv4's settings.
    pub const ALL: u32 = Self::LINKS | 1 << 4 | 1 << 6 | 1 << 7 | 1 << 8 | 1 << 10 | 1 << 18 | 1 << 23;

    pub fn subscribe(groups: u32) -> io::Result<Self> {
        let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
        let socket = socket::socket(socket::AddressFamily::Netlink, SockType::Raw, flags, SockProtocol::NetlinkRoute)?;
        socket::bind(socket.as_raw_fd(), &NetlinkAddr::new(0, groups))?;
        Ok(Self(socket))
    }

    /// Whether there were any since the last call.
    pub fn take(&self) -> bool {
        let has_one =
            || matches!(socket::recv(self.0.as_raw_fd(), &mut [], MsgFlags::empty()), Ok(_) | Err(Errno::ENOBUFS));
        std::iter::repeat_with(has_one).take_while(|has_one| *has_one).count() > 0
    }

    /// Returns at the next one, or after `longest`.
    pub async fn wait(&self, longest: Duration) -> io::Result<()> {
        // tokio's datagram socket serves for any descriptor that is only waited on.
        let readiness = tokio::net::UnixDatagram::from_std(self.0.try_clone()?.into())?;
        drop(tokio::time::timeout(longest, readiness.readable()).await);
        self.take();
        Ok(())
    }
}
