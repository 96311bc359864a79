//! The far ends of ports: routers' namespaces, guests' links, and the rules in all of them.

use anyhow::Context;
use rtnetlink::LinkUnspec;

use super::Host;
use crate::core::l2::Fitted;
use crate::core::model::PortId;
use crate::core::protocol::{Digest, LinkName, Owner, PortRules, PortSpec, Site};
use crate::core::{render, to_json};
use crate::io::real::links::{self, Links};
use crate::io::real::namespace::{Namespace, set_sysctls};
use crate::io::real::netlink::{LinkInfo, RouteInfo};
use crate::io::real::programs::{locate, nft};

const ROUTER_SETTINGS: [(&str, &str); 5] = [
    ("ipv4/ip_forward", "1"),
    ("ipv6/conf/all/forwarding", "1"),
    // A client and a floating IP's target may be on one link.
    ("ipv4/conf/all/send_redirects", "0"),
    ("ipv4/conf/default/send_redirects", "0"),
    ("ipv4/conf/default/promote_secondaries", "1"),
];

pub fn fitted(link: &LinkInfo) -> Option<Fitted> {
    serde_json::from_str(&link.alias).ok()
}

impl Host {
    pub(super) async fn fit(&self, link: &LinkName, site: &Site) -> anyhow::Result<()> {
        let links = Links::new(self.group)?;
        if let Owner::Router(_) = site.owner {
            Namespace::create(site.owner).await?;
            let namespace = Namespace::require(site.owner)?;
            namespace.enter(|| set_sysctls(&ROUTER_SETTINGS)).await?;
            if namespace.netlink()?.link(link).await?.is_none() {
                links.create(&namespace, link).await?;
            }
        }
        let namespace = Namespace::require(site.owner)?;
        // Until the last step, the note says whose the link is and that it is unfinished.
        self.note(link, Some(Fitted(site.owner, Digest::default()))).await?;
        set_rules(&namespace, link, Some(site)).await?;
        if let Some(port) = &site.port {
            let mut port = port.clone();
            if let Some((PortRules::Gateway { floating, .. }, (subnet, _))) =
                site.rules.as_ref().zip(port.addresses.first().copied())
            {
                port.addresses.extend(floating.keys().map(|address| (subnet, (*address).into())));
            }
            links.configure(&namespace, &port).await?;
            set_routes(&namespace, &port, site).await?;
            Links::announce(&namespace, &port).await?;
        }
        self.note(link, Fitted::of(site)).await
    }

    pub(super) async fn unfit(&self, link: &LinkName, owner: Owner) -> anyhow::Result<()> {
        if let Some(namespace) = Namespace::open(owner)? {
            // Down first, so that it is never open without its rules.
            self.netlink.set(LinkUnspec::new_with_name(link.as_str()).down()).await?;
            set_rules(&namespace, link, None).await?;
            let is_another = |other: &LinkInfo| LinkName::recognise(&other.name).is_some_and(|other| other != *link);
            if matches!(owner, Owner::Guest(_)) || !namespace.netlink()?.links().await?.iter().any(is_another) {
                self.delete(link).await?;
                return Namespace::delete(owner);
            }
        }
        self.delete(link).await
    }

    /// Leads a port's link into a namespace, for the L2 agent to find. One that is attached elsewhere moves.
    pub async fn attach(&self, port: PortId, namespace_file: &str) -> anyhow::Result<Namespace> {
        let (link, owner) = (LinkName::of_port(port), Owner::Guest(port));
        let file = std::fs::File::open(namespace_file)
            .with_context(|| format!("cannot open the namespace {namespace_file}"))?;
        let target = Namespace::of(file).with_context(|| format!("{namespace_file} is not a namespace"))?;
        target.netlink().with_context(|| format!("{namespace_file} is not a network namespace"))?;
        if self.link(&link).await?.is_some() {
            self.unfit(&link, owner).await?;
        }
        Namespace::delete(owner)?;
        Namespace::name(owner, &format!("/proc/self/fd/{}", target.descriptor()))?;
        Links::new(self.group)?.create(&target, &link).await?;
        self.note(&link, Some(Fitted(owner, Digest::default()))).await.map(|()| target)
    }

    async fn note(&self, link: &LinkName, fitted: Option<Fitted>) -> anyhow::Result<()> {
        Ok(self.netlink.set(LinkUnspec::new_with_name(link.as_str()).alias(to_json(&fitted))).await?)
    }
}

async fn set_rules(namespace: &Namespace, link: &LinkName, site: Option<&Site>) -> anyhow::Result<()> {
    if site.is_none_or(|site| site.rules.is_none()) && locate("nft").is_none() {
        return Ok(());
    }
    nft(Some(namespace), &render::port_rules(link, site)?).await
}

async fn set_routes(namespace: &Namespace, port: &PortSpec, site: &Site) -> anyhow::Result<()> {
    let inside = namespace.netlink()?;
    let link = links::require(&inside, &port.link()).await?.index;
    let routes = site.routes.iter().map(|route| RouteInfo {
        destination: route.destination,
        via: Some(route.via),
        link: Some(link),
        is_static: true,
    });
    Ok(inside.set_routes_over(link, &routes.collect::<Vec<_>>()).await?)
}
