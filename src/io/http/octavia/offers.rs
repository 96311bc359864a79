//! Providers, flavors, availability zones and their profiles.

use axum::http::StatusCode;
use lbaasd_core::model::*;
use lbaasd_core::plugin::{Action, OfferAction};
use lbaasd_core::state::Stored;
use serde_json::json;

use crate::io::http::call::Call;
use crate::io::http::collection::{Collection, Column, Source, columns, creates, updates};
use crate::io::http::error::{ApiError, JsonTextReply};
use crate::io::http::listing;
use crate::io::http::routes::Routes;

/// A name with its description.
type Entry = (&'static str, &'static str);

pub fn routes() -> Routes {
    let mut zones = offers::<ZoneTerms>();
    // A zone is known by its name alone.
    zones.by_name = true;
    zones.columns.retain(|column| column.name != "id");
    Routes::default()
        .get("/providers", "List providers", providers)
        .get("/providers/{name}/flavor_capabilities", "List what a flavor can set", capabilities::<FlavorTerms>)
        .get("/providers/{name}/availability_zone_capabilities", "List what a zone can set", capabilities::<ZoneTerms>)
        .merge(profiles::<FlavorTerms>().routes("/flavorprofiles"))
        .merge(offers::<FlavorTerms>().routes("/flavors"))
        .merge(profiles::<ZoneTerms>().routes("/availabilityzoneprofiles"))
        .merge(zones.routes("/availabilityzones"))
}

/// Octavia's words for one kind of offer.
trait OfferNames: Terms {
    const OFFER: [&str; 2];
    const PROFILE: [&str; 2];
    const ACTION: fn(OfferAction<Self>) -> Action;
}

impl OfferNames for FlavorTerms {
    const OFFER: [&str; 2] = ["flavor", "flavors"];
    const PROFILE: [&str; 2] = ["flavorprofile", "flavorprofiles"];
    const ACTION: fn(OfferAction<Self>) -> Action = Action::Flavors;
}

impl OfferNames for ZoneTerms {
    const OFFER: [&str; 2] = ["availability_zone", "availability_zones"];
    const PROFILE: [&str; 2] = ["availability_zone_profile", "availability_zone_profiles"];
    const ACTION: fn(OfferAction<Self>) -> Action = Action::Zones;
}

fn profiles<T: OfferNames>() -> Collection<Profile<T>>
where
    Profile<T>: Stored,
{
    let mut columns = columns![call, profile: Profile<T> { "id" => profile.id, "name" => profile.name, "provider_name" => profile.provider }];
    columns.push(Column {
        name: T::DATA_FIELD,
        source: Source::Computed(|_, profile| json!(profile.json)),
        schema: String::schema,
        shown: true,
    });
    Collection {
        parent: |call| Ok(call.caller.needs(Access::Administer).map(|()| None)?),
        create: creates(|request| T::ACTION(OfferAction::CreateProfile(request))),
        update: updates(|id, changes| T::ACTION(OfferAction::UpdateProfile(id, changes))),
        delete: Some(|_, id| Ok(T::ACTION(OfferAction::DeleteProfile(id)))),
        ..Collection::new(T::PROFILE[0], T::PROFILE[1], columns)
    }
}

fn offers<T: OfferNames>() -> Collection<Offer<T>>
where
    Offer<T>: Stored,
{
    let mut columns = columns![call, offer: Offer<T> {
        "id" => offer.id, "name" => offer.name, "description" => offer.description, "enabled" => offer.enabled,
    }];
    columns.push(Column {
        name: T::PROFILE_FIELD,
        source: Source::Computed(|_, offer| json!(offer.profile)),
        schema: Id::<()>::schema,
        shown: true,
    });
    Collection {
        readable: |call, _| call.caller.needs(Access::Read),
        create: creates(|request| T::ACTION(OfferAction::Create(request))),
        update: updates(|id, changes| T::ACTION(OfferAction::Update(id, changes))),
        delete: Some(|_, id| Ok(T::ACTION(OfferAction::Delete(id)))),
        ..Collection::new(T::OFFER[0], T::OFFER[1], columns)
    }
}

async fn providers(call: Call) -> JsonTextReply {
    call.caller.needs(Access::Read)?;
    list_entries(
        &call,
        "providers",
        &Provider::ALL.map(|provider| (provider.as_str(), "haproxy in a network namespace")),
    )
}

async fn capabilities<T: Terms>(call: Call) -> JsonTextReply {
    call.caller.needs(Access::Administer)?;
    Provider::from_field(call.path_value("name").into())
        .map_err(|rule| ApiError::new(StatusCode::NOT_FOUND, format!("The provider {rule}.")))?;
    list_entries(&call, &format!("{}_capabilities", T::NOUN), T::CAPABILITIES)
}

fn list_entries(call: &Call, plural: &str, entries: &[Entry]) -> JsonTextReply {
    let columns = columns![call, entry: Entry { "name" => entry.0, "description" => entry.1 }];
    listing::list(call, plural, &columns, entries.iter().collect(), |entry| entry.0.into())
}
