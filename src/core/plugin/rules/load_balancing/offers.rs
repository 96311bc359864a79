//! Flavors, availability zones and their profiles.

use std::sync::Arc;

use crate::api::{NewOffer, NewProfile, OfferChanges, Optional, ProfileChanges};
use crate::dataplane::haproxy::confinement::Confinement;
use crate::model::*;
use crate::plugin::transaction::Transaction;
use crate::state::{Records, Stored};

/// Checks that a profile's values go together. Terms that are stored already are not asked again.
pub trait CheckedTerms: Terms {
    fn check(&self) -> Result<(), String> {
        Ok(())
    }
}

impl CheckedTerms for ZoneTerms {}

impl CheckedTerms for FlavorTerms {
    fn check(&self) -> Result<(), String> {
        Confinement::check_flavor(self.size)
    }
}

/// A command on the flavors or on the zones.
#[derive(Clone, Debug)]
pub enum OfferAction<T: Terms> {
    CreateProfile(Arc<NewProfile<T>>),
    UpdateProfile(Id<Profile<T>>, Arc<ProfileChanges<T>>),
    DeleteProfile(Id<Profile<T>>),
    Create(Arc<NewOffer<T>>),
    Update(Id<Offer<T>>, Arc<OfferChanges>),
    Delete(Id<Offer<T>>),
}

impl<T: CheckedTerms> OfferAction<T>
where
    Profile<T>: Stored,
    Offer<T>: Stored,
{
    pub(in crate::plugin) fn run(self, tx: &mut Transaction) -> Result<uuid::Uuid, Refusal> {
        match self {
            Self::CreateProfile(request) => Self::create_profile(tx, &request).map(Id::uuid),
            Self::UpdateProfile(id, changes) => {
                let profile = tx.administered(id)?;
                Self::edit_profile(tx, profile, &changes).map(Id::uuid)
            }
            Self::DeleteProfile(id) => delete_unless_used::<_, Offer<T>>(tx, id),
            Self::Create(request) => Self::create(tx, &request).map(Id::uuid),
            Self::Update(id, changes) => {
                let offer = tx.administered(id)?;
                Self::edit(tx, offer, &changes).map(Id::uuid)
            }
            Self::Delete(id) => delete_unless_used::<_, LoadBalancer>(tx, id),
        }
    }

    pub(super) fn create_profile(tx: &mut Transaction, request: &NewProfile<T>) -> Result<Id<Profile<T>>, Refusal> {
        request.name.check_is_set()?;
        request.provider_name.check_is_set()?;
        request.data.check_is_set()?;
        let profile = Profile {
            id: tx.new_administered_id(&request.id)?,
            name: Name::default(),
            provider: Provider::default(),
            json: String::new(),
            terms: T::default(),
        };
        Self::edit_profile(tx, profile, &request.changes)
    }

    fn edit_profile(
        tx: &mut Transaction,
        before: Profile<T>,
        changes: &ProfileChanges<T>,
    ) -> Result<Id<Profile<T>>, Refusal> {
        let ProfileChanges { name, provider_name, data, unknown } = changes;
        let mut profile = before.clone();
        name.apply_required(&mut profile.name)?;
        provider_name.apply_required(&mut profile.provider)?;
        let given = if data.is_present() { Some(data.required()?) } else { None };
        unknown.refuse()?;
        if let Some(given) = given {
            profile.json = given.json;
            profile.terms = given.terms.map_err(|rule| data.invalid(rule))?;
        }
        if profile.terms != before.terms {
            profile.terms.check().map_err(|rule| data.invalid(rule))?;
        }
        // Load balancers were made under these terms.
        if profile.terms != before.terms || profile.provider != before.provider {
            tx.records.check_unused::<_, Offer<T>>(profile.id)?;
        }
        Ok(tx.records.insert(profile))
    }

    pub(super) fn create(tx: &mut Transaction, request: &NewOffer<T>) -> Result<Id<Offer<T>>, Refusal> {
        tx.caller.needs(Access::Administer)?;
        let profile = request.profile_id.required()?;
        if tx.records.get(profile).is_none() {
            return Err(request.profile_id.invalid("names nothing that exists"));
        }
        let id = tx.new_id(&request.id)?;
        let offer = Offer { id, name: Name::default(), description: Description::default(), enabled: true, profile };
        Self::edit(tx, offer, &request.changes)
    }

    fn edit(tx: &mut Transaction, mut offer: Offer<T>, changes: &OfferChanges) -> Result<Id<Offer<T>>, Refusal> {
        let OfferChanges { name, description, enabled, unknown } = changes;
        tx.apply_unique_name(offer.id, name, &mut offer.name)?;
        description.apply(&mut offer.description)?;
        enabled.apply_or(&mut offer.enabled, true)?;
        unknown.refuse()?;
        Ok(tx.records.insert(offer))
    }
}

fn delete_unless_used<R: Stored, User: Stored>(tx: &mut Transaction, id: Id<R>) -> Result<uuid::Uuid, Refusal> {
    tx.caller.needs(Access::Administer)?;
    tx.records.require(id)?;
    tx.records.check_unused::<R, User>(id)?;
    tx.records.remove(id);
    Ok(id.uuid())
}

impl Records {
    /// The terms of a load balancer's flavor or zone. With none, they are the defaults.
    pub fn terms<T: Terms>(&self, offer: Option<Id<Offer<T>>>) -> T
    where
        Profile<T>: Stored,
        Offer<T>: Stored,
    {
        offer
            .and_then(|offer| self.get(self.get(offer)?.profile))
            .map(|profile| profile.terms.clone())
            .unwrap_or_default()
    }
}

/// The enabled flavor or zone that a field names, if it names any.
pub(super) fn chosen<'a, T: Terms, V: Clone>(
    field: &Optional<V>,
    even_disabled: bool,
    find: impl FnOnce(V) -> Option<&'a Offer<T>>,
) -> Result<Option<Id<Offer<T>>>, Refusal> {
    let Some(given) = field.get()? else { return Ok(None) };
    let offer = find(given).ok_or_else(|| field.invalid("names nothing that exists"))?;
    if offer.enabled || even_disabled { Ok(Some(offer.id)) } else { Err(field.invalid("names one that is disabled")) }
}
