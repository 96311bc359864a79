//! Flavors, availability zones and their profiles.

use crate::dataplane::haproxy::confinement::Confinement;
use crate::model::*;
use crate::plugin::transaction::Transaction;
use crate::state::{Records, Stored};

/// A command on the flavors or on the zones.
#[derive(Clone, Debug)]
pub enum OfferAction<T> {
    /// Creates one, or changes the one with this id.
    SaveProfile(Option<Id<Profile<T>>>, Fields),
    DeleteProfile(Id<Profile<T>>),
    Save(Option<Id<Offer<T>>>, Fields),
    Delete(Id<Offer<T>>),
}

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

impl<T: CheckedTerms> OfferAction<T>
where
    Profile<T>: Stored,
    Offer<T>: Stored,
{
    pub(in crate::plugin) fn run(self, tx: &mut Transaction) -> Result<uuid::Uuid, Refusal> {
        match self {
            Self::SaveProfile(id, fields) => Self::save_profile(tx, id, fields).map(Id::uuid),
            Self::Save(id, fields) => Self::save(tx, id, fields).map(Id::uuid),
            Self::DeleteProfile(id) => delete_unless_used::<_, Offer<T>>(tx, id),
            Self::Delete(id) => delete_unless_used::<_, LoadBalancer>(tx, id),
        }
    }

    fn save_profile(
        tx: &mut Transaction,
        id: Option<Id<Profile<T>>>,
        mut fields: Fields,
    ) -> Result<Id<Profile<T>>, Refusal> {
        let data_field = format!("{}_data", T::NOUN);
        if let Some(name) = ["name", "provider_name", &data_field].iter().find(|name| id.is_none() && !fields.has(name))
        {
            return Err(fields.invalid(name, "is required"));
        }
        let (name, provider, json, terms) = Default::default();
        let before: Profile<T> = tx.administered(id, &mut fields, |id| Profile { id, name, provider, json, terms })?;
        let mut profile = before.clone();
        fields.edit_required("name", &mut profile.name)?;
        fields.edit_required("provider_name", &mut profile.provider)?;
        fields.edit_required(&data_field, &mut profile.json)?;
        fields.finish()?;
        let data = serde_json::from_str(&profile.json).map_err(|_| "must be a string of JSON".into());
        profile.terms =
            data.and_then(|data| object(data, T::read)).map_err(|rule| fields.invalid(&data_field, rule))?;
        if profile.terms != before.terms {
            profile.terms.check().map_err(|rule| fields.invalid(&data_field, rule))?;
        }
        // Load balancers were made under these terms.
        if (&profile.terms, profile.provider) != (&before.terms, before.provider) {
            tx.records.check_unused::<_, Offer<T>>(profile.id)?;
        }
        Ok(tx.records.insert(profile))
    }

    fn save(tx: &mut Transaction, id: Option<Id<Offer<T>>>, mut fields: Fields) -> Result<Id<Offer<T>>, Refusal> {
        tx.caller.needs(Access::Administer)?;
        let profile = match id {
            Some(id) => tx.records.require(id)?.profile,
            None => {
                let name = format!("{}_profile_id", T::NOUN);
                let profile = tx.records.get::<Profile<T>>(fields.required(&name)?);
                profile.ok_or_else(|| fields.invalid(&name, "names nothing that exists"))?.id
            }
        };
        let (name, description) = Default::default();
        let mut offer =
            tx.administered(id, &mut fields, |id| Offer { id, name, description, enabled: true, profile })?;
        tx.edit_unique_name(offer.id, &mut offer.name, &mut fields)?;
        fields.edit("description", &mut offer.description)?;
        fields.edit_or("enabled", &mut offer.enabled, true)?;
        fields.finish()?;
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
pub(super) fn chosen<'a, T: Terms, V: FromField>(
    fields: &mut Fields,
    name: &str,
    even_disabled: bool,
    find: impl FnOnce(V) -> Option<&'a Offer<T>>,
) -> Result<Option<Id<Offer<T>>>, Refusal> {
    fields.blank_as_null(name);
    match fields.optional(name)?.map(find) {
        None => Ok(None),
        Some(Some(offer)) if offer.enabled || even_disabled => Ok(Some(offer.id)),
        Some(Some(_)) => Err(fields.invalid(name, "names one that is disabled")),
        Some(None) => Err(fields.invalid(name, "names nothing that exists")),
    }
}
