//! A translation's addresses: giving up those that it cannot have, and keeping off those of the others.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde_json::Value;

use super::{Translation, is_blank, items, items_mut, text};

impl Translation {
    /// Each with its subnet, the main one first.
    pub fn vips(&self) -> impl Iterator<Item = (&str, Option<IpAddr>)> {
        let more = items(&self.body["additional_vips"]).map(|vip| (&vip["subnet_id"], &vip["ip_address"]));
        let all = [(&self.body["vip_subnet_id"], &self.body["vip_address"])].into_iter().chain(more);
        all.map(|(subnet, address)| (text(subnet), text(address).parse().ok()))
    }

    /// Leaves the choice of this VIP to the destination.
    pub fn give_up(&mut self, address: IpAddr) {
        let clear =
            |field: Option<&mut Value>| field.filter(|field| text(field).parse() == Ok(address)).map(Value::take);
        clear(self.body.get_mut("vip_address"));
        for vip in items_mut(&mut self.body, "additional_vips") {
            clear(vip.get_mut("ip_address"));
        }
    }

    /// The VIP that a refusal is about.
    pub fn vip_named_in(&self, message: &str) -> Option<IpAddr> {
        let mut named = message.split_whitespace().filter_map(|word| word.trim_matches(['.', ',', '\'']).parse().ok());
        named.find(|address| self.vips().any(|(_, own)| own == Some(*address)))
    }
}

/// By subnet, the source's VIPs and members. The destination does not know of them yet, and might give them away.
#[derive(Default)]
pub struct ReservedAddresses(BTreeMap<String, BTreeSet<IpAddr>>);

impl ReservedAddresses {
    pub fn add(&mut self, translation: &Translation) {
        let main = text(&translation.body["vip_subnet_id"]);
        let members = translation
            .members()
            .map(|it| (it["subnet_id"].as_str().unwrap_or(main), text(&it["address"]).parse().ok()));
        for (subnet, address) in translation.vips().chain(members) {
            self.0.entry(subnet.into()).or_default().extend(address);
        }
    }

    /// Those in the subnets in which the translation may be given an address that it has not asked for.
    pub fn around(&self, translation: &Translation) -> Vec<IpAddr> {
        let may_be_pair = !is_blank(&translation.body["flavor_id"]);
        let is_settled =
            |id: &str| !may_be_pair && translation.vips().any(|(subnet, address)| subnet == id && address.is_some());
        translation
            .subnets()
            .iter()
            .filter(|id| !is_settled(id))
            .filter_map(|id| self.0.get(id))
            .flatten()
            .copied()
            .collect()
    }
}
