//! The far ends of ports: routers' namespaces, guests' links, and the rules in all of them.

use anyhow::Context;
use lbaasd_core::l2::AppliedSite;
use lbaasd_core::model::PortId;
use lbaasd_core::protocol::{Digest, LinkName, Owner, Site};
use lbaasd_core::{dataplane, to_json};
use rtnetlink::LinkUnspec;

use super::Host;
use super::far_ends::table_of;
use crate::io::real::host::drift;
use crate::io::real::host::links::{self, Links};
use crate::io::real::host::namespace::Namespace;
use crate::io::real::host::netlink::{LinkInfo, RouteInfo};
use crate::io::real::host::programs::locate;
use crate::io::real::host::routing::Routing;
use crate::io::real::host::sysctls::Sysctls;
use crate::io::real::nftables;

/// What the alias of a port's link says: two JSON values, with a space between them.
#[derive(Clone, Copy)]
pub struct LinkAlias {
    pub fitted: AppliedSite,
    /// The content of the port's nftables tables, as it was read back when they were loaded.
    pub rules: Option<Digest>,
}

impl LinkAlias {
    pub fn on(link: &LinkInfo) -> Option<Self> {
        let (fitted, rules) = link.alias.split_once(' ').unwrap_or((&link.alias, "null"));
        Some(Self { fitted: serde_json::from_str(fitted).ok()?, rules: serde_json::from_str(rules).ok()? })
    }

    /// Says whose the link is, and that it is unfinished.
    fn unfinished(owner: Owner) -> Self {
        Self { fitted: AppliedSite(owner, Digest::default()), rules: None }
    }
}

pub fn fitted(link: &LinkInfo) -> Option<AppliedSite> {
    LinkAlias::on(link).map(|note| note.fitted)
}

impl Host {
    pub(super) async fn fit(&self, link: &LinkName, site: &Site) -> anyhow::Result<()> {
        let links = Links::new(self.group)?;
        if let Owner::Router(_) = site.owner {
            Namespace::create(site.owner).await?;
            let namespace = Namespace::require(site.owner)?;
            drift::mend(&namespace, Sysctls::of_router().forwarding_on(link.as_str())).await?;
            if namespace.netlink()?.link(link).await?.is_none() {
                links.create(&namespace, link).await?;
            }
        }
        let namespace = Namespace::require(site.owner)?;
        let wanted = AppliedSite::of(site);
        let is_mending = wanted.is_some() && fitted(&self.require(link).await?) == wanted;
        if is_mending {
            tracing::info!("mending the far end of {link}, in {}", site.owner);
        } else {
            self.note(link, Some(LinkAlias::unfinished(site.owner))).await?;
        }
        let rules = set_rules(&namespace, link, Some(site)).await?;
        if let Some(port) = site.link() {
            // Mending takes nothing away that a guest's user has added.
            let keeps_others = is_mending && matches!(site.owner, Owner::Guest(_));
            if keeps_others {
                links.configure_shared(&namespace, &port).await?;
            } else {
                links.configure(&namespace, &port).await?;
            }
            set_routes(&namespace, link, site, keeps_others).await?;
            Links::announce(&namespace, &port).await?;
        }
        self.note(link, wanted.map(|fitted| LinkAlias { fitted, rules })).await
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
        let link = LinkName::of_port(port);
        let owner = Owner::Guest(port);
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
        self.note(&link, Some(LinkAlias::unfinished(owner))).await.map(|()| target)
    }

    async fn note(&self, link: &LinkName, note: Option<LinkAlias>) -> anyhow::Result<()> {
        let alias = note.map_or("null".into(), |note| format!("{} {}", to_json(&note.fitted), to_json(&note.rules)));
        Ok(self.netlink.set(LinkUnspec::new_with_name(link.as_str()).alias(alias)).await?)
    }
}

/// Returns the content of the tables, if that is known.
async fn set_rules(namespace: &Namespace, link: &LinkName, site: Option<&Site>) -> anyhow::Result<Option<Digest>> {
    if site.is_none_or(|site| site.rules.is_none()) && locate("nft").is_none() {
        return Ok(None);
    }
    let loaded =
        nftables::load(Some(namespace), &table_of(link), &dataplane::nftables::port_rules(link, site)?).await?;
    Ok(loaded.and_then(|reading| reading.content))
}

async fn set_routes(namespace: &Namespace, name: &LinkName, site: &Site, keeps_others: bool) -> anyhow::Result<()> {
    let inside = namespace.netlink()?;
    let link = links::require(&inside, name).await?;
    // A gateway has to be reachable before a route can name it.
    Routing::of(&inside, Vec::new()).await?.restore_kernel_routes(&inside, &link).await?;
    let routes = site.routes.iter().map(|route| RouteInfo {
        destination: route.destination,
        via: Some(route.via),
        link: Some(link.index),
        is_static: true,
    });
    let routes: Vec<RouteInfo> = routes.collect();
    if !keeps_others {
        inside.keep_routes_over(link.index, &routes).await?;
    }
    Ok(inside.add_routes_over(link.index, &routes).await?)
}
