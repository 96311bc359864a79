//! What a namespace held when it was last looked at, for as long as the kernel tells of no change.
//! Looking takes a thread and a millisecond, which a host of idle load balancers cannot spend on each.

use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType, bind, recv, socket};

use super::forwarding;
use crate::core::agent::Device;
use crate::io::real::links::Links;
use crate::io::real::namespace::Namespace;
use crate::io::real::netlink::Netlink;

/// rtnetlink's groups for links, for addresses and routes of both families, and for IPv4's settings.
const GROUPS: [u32; 6] = [1, 5, 7, 9, 11, 24];

pub struct Sight {
    /// Never read, so anything in it is news. It keeps the namespace alive, and so its number unique.
    notices: OwnedFd,
    number: u32,
    /// Its links and routes.
    pub device: Device,
    pub has_shared_vips: bool,
    pub forwards: bool,
}

impl Sight {
    pub async fn refresh<'a>(kept: &'a mut Option<Self>, namespace: &Namespace) -> anyhow::Result<&'a Self> {
        let number = namespace.number()?;
        if let Some(sight) = kept.take().filter(|sight| sight.number == number && sight.is_current()) {
            return Ok(kept.insert(sight));
        }
        let look = || {
            let notices =
                socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, SockProtocol::NetlinkRoute)?;
            bind(notices.as_raw_fd(), &NetlinkAddr::new(0, GROUPS.iter().map(|group| 1 << (group - 1)).sum()))?;
            Ok((notices, forwarding::is_on()?, Netlink::connect()?))
        };
        let (notices, forwards, inside) = namespace.enter(look).await?;
        let (device, has_shared_vips) = Links::inspect(&inside).await?;
        Ok(kept.insert(Self { notices, number, device, has_shared_vips, forwards }))
    }

    fn is_current(&self) -> bool {
        recv(self.notices.as_raw_fd(), &mut [], MsgFlags::MSG_PEEK | MsgFlags::MSG_DONTWAIT) == Err(Errno::EAGAIN)
    }
}
