//! Requests that create and change flavors, availability zones and their profiles.

use serde_json::Value;

use super::*;
use crate::model::*;

request! {
    pub struct NewProfile<T: Terms> {
        id: NewId<Profile<T>>,
        name: Required<Name>,
        provider_name: Required<Provider>,
        data(T::DATA_FIELD): Required<ProfileData<T>>,
        changes: ProfileChanges<T>,
    }

    pub struct ProfileChanges<T: Terms> {
        name: NotNull<Name>,
        provider_name: NotNull<Provider>,
        data(T::DATA_FIELD): NotNull<ProfileData<T>>,
        unknown: Unknown,
    }

    pub struct NewOffer<T: Terms> {
        id: NewId<Offer<T>>,
        name: Required<Name>,
        profile_id(T::PROFILE_FIELD): Required<Id<Profile<T>>>,
        changes: OfferChanges,
    }

    pub struct OfferChanges {
        name: NotNull<Name>,
        description: Optional<Description>,
        enabled: Optional<bool>,
        unknown: Unknown,
    }
}

/// A string that holds JSON.
#[derive(Clone, Debug)]
pub struct ProfileData<T> {
    pub json: String,
    /// The error is the rule that the JSON breaks.
    pub terms: Result<T, String>,
}

impl<T: Terms> FromField for ProfileData<T> {
    fn from_field(value: Value) -> Result<Self, String> {
        let json = String::from_field(value)?;
        let terms = match serde_json::from_str(&json) {
            Ok(data) => object(data, T::read),
            Err(_) => Err("must be a string of JSON".into()),
        };
        Ok(Self { json, terms })
    }
}

impl<T> Schema for ProfileData<T> {
    fn schema() -> Value {
        String::schema()
    }
}
