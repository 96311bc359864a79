//! Choosing a load balancer's subnets and addresses.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::Deserialize;

use super::objects::IpFamily;
use crate::model::{NetworkId, SubnetId};

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Subnet {
    pub id: SubnetId,
    pub name: String,
    pub network_id: NetworkId,
    pub cidr: IpNet,
}

impl Subnet {
    pub fn family(&self) -> IpFamily {
        IpFamily::of(self.cidr.addr())
    }

    /// Those of its network that are of one family. It comes first itself.
    pub fn siblings<'a>(&'a self, all: &'a [Self], family: IpFamily) -> impl Iterator<Item = &'a Self> {
        [self].into_iter().chain(all).filter(move |it| it.network_id == self.network_id && it.family() == family)
    }
}

/// By its name or id. The error is a sentence.
pub fn find_subnet<'a>(all: &'a [Subnet], name: &str) -> Result<&'a Subnet, String> {
    match Vec::from_iter(all.iter().filter(|it| it.name == name || SubnetId::parse(name) == Some(it.id)))[..] {
        [one] => Ok(one),
        [] if all.is_empty() => Err(format!("There is no subnet '{name}', nor any other that the project can use.")),
        [] => {
            let names =
                all.iter().take(20).map(|it| if it.name.is_empty() { it.id.to_string() } else { it.name.clone() });
            Err(format!("There is no subnet '{name}'. The project can use: {}.", Vec::from_iter(names).join(", ")))
        }
        _ => Err(format!("Several subnets are named '{name}': give an id.")),
    }
}

/// What an owner says of its addresses.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AddressRequest {
    pub subnet: Option<String>,
    /// One VIP for each. With none, there is one in the subnet's own family.
    pub families: Vec<IpFamily>,
    /// Otherwise a family after the first is left out where the network lacks it.
    pub needs_all_families: bool,
    pub addresses: Vec<IpAddr>,
    /// Those in its status. A load balancer that has to be made again takes these.
    pub published: Vec<IpAddr>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Vip {
    pub subnet: SubnetId,
    pub family: IpFamily,
    /// `None` leaves the choice to lbaasd.
    pub address: Option<IpAddr>,
}

impl AddressRequest {
    pub fn names_any(&self) -> bool {
        !self.addresses.is_empty() || !self.published.is_empty()
    }

    /// For a load balancer with VIPs of these families. It is not made anew for a family that is only preferred.
    pub fn for_existing(&self, present: &[IpFamily]) -> Self {
        let is_needed = |family: &IpFamily| {
            self.needs_all_families
                || present.contains(family)
                || self.addresses.iter().any(|it| IpFamily::of(*it) == *family)
        };
        Self { families: self.families.iter().copied().filter(is_needed).collect(), ..self.clone() }
    }

    /// `usual_subnet` holds where nothing names another. `kept` are addresses to take unless it asks for others.
    pub fn vips(&self, subnets: &[Subnet], usual_subnet: &str, kept: &[IpAddr]) -> Result<Vec<Vip>, String> {
        let named = match &self.subnet {
            Some(name) => find_subnet(subnets, name)?,
            None => implied_subnet(subnets, usual_subnet, self.addresses.first().or(kept.first()))?,
        };
        let families = if self.families.is_empty() { &[named.family()][..] } else { &self.families };
        if let Some(address) = self.addresses.iter().find(|it| !families.contains(&IpFamily::of(**it))) {
            return Err(format!("The address {address} is of a family that is not in 'ipFamilies'."));
        }
        let mut vips = Vec::new();
        for &family in families {
            let holding = |address: &IpAddr| {
                let subnet = named.siblings(subnets, family).find(|it| it.cidr.contains(address))?;
                Some(Vip { subnet: subnet.id, family, address: Some(*address) })
            };
            let any =
                named.siblings(subnets, family).next().map(|subnet| Vip { subnet: subnet.id, family, address: None });
            match Vec::from_iter(self.addresses.iter().filter(|it| IpFamily::of(**it) == family))[..] {
                [] => match kept.iter().filter_map(holding).find(|vip| self.may_keep(vip, named)).or(any) {
                    Some(vip) => vips.push(vip),
                    None if !self.needs_all_families && !vips.is_empty() => {}
                    None => return Err(format!("The network of the subnet '{}' has no {family} subnet.", named.name)),
                },
                [address] => vips.push(holding(address).ok_or_else(|| outside(address, named))?),
                _ => return Err(format!("Several {family} addresses are asked for: give one of each family.")),
            }
        }
        Ok(vips)
    }

    /// An owner that names a subnet means that one, and not another of its network.
    fn may_keep(&self, vip: &Vip, named: &Subnet) -> bool {
        self.subnet.is_none() || vip.family != named.family() || vip.subnet == named.id
    }
}

/// The only subnet that has the address, or else the usual one. Tenants' networks may overlap.
fn implied_subnet<'a>(all: &'a [Subnet], usual: &str, address: Option<&IpAddr>) -> Result<&'a Subnet, String> {
    match Vec::from_iter(all.iter().filter(|it| address.is_some_and(|address| it.cidr.contains(address))))[..] {
        [only] => Ok(only),
        _ => find_subnet(all, usual),
    }
}

fn outside(address: &IpAddr, Subnet { name, cidr, .. }: &Subnet) -> String {
    format!("The address {address} is not in the subnet '{name}' ({cidr}), nor in another of its network.")
}
