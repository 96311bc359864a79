//! What a load balancer from another cloud brings along. It is made in the same command, so a dry run
//! judges the whole, and a refusal leaves nothing behind.

use std::net::IpAddr;

use super::offers::CheckedTerms;
use crate::model::*;
use crate::plugin::rules::OfferAction;
use crate::plugin::transaction::Transaction;
use crate::state::Stored;

/// An import names every address that its source uses in a subnet.
struct Spared(IpAddr);

impl FromField for Spared {
    const MOST_IN_A_LIST: usize = 100_000;

    fn from_field(value: serde_json::Value) -> Result<Self, String> {
        IpAddr::from_field(value).map(Self)
    }
}

impl Transaction<'_> {
    pub(super) fn prepare_ground(&mut self, fields: &mut Fields) -> Result<(), Refusal> {
        let spared = self.given::<Vec<Spared>>(fields, "spared_addresses")?;
        self.spared.extend(spared.into_iter().flatten().map(|Spared(address)| address));
        let Some(mut all) = self.given::<Fields>(fields, "prerequisites")? else { return Ok(()) };
        if self.settings.in_cloud {
            let owned = ["projects", "subnets", "networks", "containers", "secrets"];
            all.out_of_place(&owned, "cannot be brought along inside OpenStack: they must be in the cloud already")?;
        }
        self.bring::<Project, _>(&mut all, "projects", |tx, fields| tx.save_project(None, fields))?;
        self.bring::<Network, _>(&mut all, "networks", Self::create_network)?;
        self.bring::<Subnet, _>(&mut all, "subnets", Self::create_subnet)?;
        self.bring::<Secret, _>(&mut all, "secrets", Self::create_secret)?;
        self.bring::<Container, _>(&mut all, "containers", Self::create_container)?;
        self.bring_offers::<FlavorTerms>(&mut all)?;
        self.bring_offers::<ZoneTerms>(&mut all)?;
        all.finish()
    }

    fn bring_offers<T: CheckedTerms>(&mut self, all: &mut Fields) -> Result<(), Refusal>
    where
        Profile<T>: Stored,
        Offer<T>: Stored,
    {
        let (profiles, offers) = (format!("{}_profiles", T::NOUN), format!("{}s", T::NOUN));
        self.bring::<Profile<T>, _>(all, &profiles, |tx, fields| OfferAction::<T>::SaveProfile(None, fields).run(tx))?;
        self.bring::<Offer<T>, _>(all, &offers, |tx, fields| OfferAction::<T>::Save(None, fields).run(tx))
    }

    /// Makes those of a list that are not there yet. One with no id, as a zone is, goes by its name.
    fn bring<R: Stored, T>(
        &mut self,
        all: &mut Fields,
        list: &str,
        create: fn(&mut Self, Fields) -> Result<T, Refusal>,
    ) -> Result<(), Refusal> {
        for fields in all.nested_list(list)? {
            let present: Option<&R> = match fields.peek("id")? {
                Some(id) => self.records.get(id),
                None => fields.peek("name")?.and_then(|name| self.records.find(Key::Name(name))),
            };
            if present.is_none() {
                create(self, fields)?;
            }
        }
        Ok(())
    }
}
