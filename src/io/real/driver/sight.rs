//! What a namespace held when it was last looked at, for as long as the kernel tells of no change.
//! Looking at each again and again would be most of what an idle host does.

use super::forwarding;
use crate::core::agent::Device;
use crate::io::real::links::Links;
use crate::io::real::namespace::Namespace;
use crate::io::real::netlink::Netlink;
use crate::io::real::notices::Notices;

pub struct Sight {
    /// While this keeps the namespace alive, no other gets its number.
    notices: Notices,
    number: u32,
    /// Its links and routes.
    pub device: Device,
    pub has_shared_vips: bool,
    pub forwards: bool,
}

impl Sight {
    pub async fn refresh<'a>(kept: &'a mut Option<Self>, namespace: &Namespace) -> anyhow::Result<&'a Self> {
        let number = namespace.number()?;
        if let Some(sight) = kept.take().filter(|sight| sight.number == number && !sight.notices.take()) {
            return Ok(kept.insert(sight));
        }
        let look = || Ok((Notices::subscribe(Notices::ALL)?, forwarding::is_on()?, Netlink::connect()?));
        let (notices, forwards, inside) = namespace.visit(look)?;
        let (device, has_shared_vips) = Links::inspect(&inside).await?;
        Ok(kept.insert(Self { notices, number, device, has_shared_vips, forwards }))
    }
}
