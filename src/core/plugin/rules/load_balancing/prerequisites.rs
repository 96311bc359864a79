//! What a load balancer from another cloud brings along. It is made in the same command, so a dry run
//! judges the whole, and a refusal leaves nothing behind.

use super::OfferAction;
use super::offers::CheckedTerms;
use crate::api::{List, NewId, NewLoadBalancer, NewOffer, NewProfile, Optional, SparedAddress};
use crate::model::*;
use crate::plugin::transaction::Transaction;
use crate::state::Stored;

impl Transaction<'_> {
    pub(super) fn create_prerequisites(&mut self, request: &NewLoadBalancer) -> Result<(), Refusal> {
        for SparedAddress(address) in request.spared_addresses.get()?.unwrap_or_default() {
            self.spared.insert(address);
        }
        let Some(all) = request.prerequisites.get_ref()? else { return Ok(()) };
        if self.settings.in_cloud {
            const RULE: &str = "cannot be brought along inside OpenStack: they must be in the cloud already";
            all.projects.refuse_unless_empty(RULE)?;
            all.subnets.refuse_unless_empty(RULE)?;
            all.networks.refuse_unless_empty(RULE)?;
            all.containers.refuse_unless_empty(RULE)?;
            all.secrets.refuse_unless_empty(RULE)?;
        } else {
            self.create_missing(&all.projects, |new| (&new.id, &new.changes.name), Self::create_project)?;
            self.create_missing(&all.networks, |new| (&new.id, &new.changes.common.name), Self::create_network)?;
            self.create_missing(&all.subnets, |new| (&new.id, &new.changes.labels.name), Self::create_subnet)?;
            self.create_missing(&all.secrets, |new| (&new.id, &new.name), Self::create_secret)?;
            self.create_missing(&all.containers, |new| (&new.id, &new.name), Self::create_container)?;
        }
        self.create_missing_offers(&all.flavor_profiles, &all.flavors)?;
        self.create_missing_offers(&all.availability_zone_profiles, &all.availability_zones)?;
        all.unknown.refuse()
    }

    fn create_missing_offers<T: CheckedTerms>(
        &mut self,
        profiles: &List<NewProfile<T>>,
        offers: &List<NewOffer<T>>,
    ) -> Result<(), Refusal>
    where
        Profile<T>: Stored,
        Offer<T>: Stored,
    {
        self.create_missing(profiles, |new| (&new.id, &new.name), OfferAction::create_profile)?;
        self.create_missing(offers, |new| (&new.id, &new.name), OfferAction::create)
    }

    /// Makes those of a list that are not there yet. One with no id, as a zone is, goes by its name.
    fn create_missing<R: Stored, New>(
        &mut self,
        list: &List<New>,
        id_and_name: fn(&New) -> (&NewId<R>, &Optional<Name>),
        create: fn(&mut Self, &New) -> Result<Id<R>, Refusal>,
    ) -> Result<(), Refusal> {
        for new in list.items()? {
            let (id, name) = id_and_name(new);
            let present: Option<&R> = match id.get()? {
                Some(id) => self.records.get(id),
                None => name.get()?.and_then(|name| self.records.find(Key::Name(name.to_string()))),
            };
            if present.is_none() {
                create(self, new)?;
            }
        }
        Ok(())
    }
}
