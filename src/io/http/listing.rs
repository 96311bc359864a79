//! Filters, tags, sorting and paging, in both Octavia's and Neutron's spelling.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use axum::Json;
use serde_json::{Map, Value, json};

use super::call::Call;
use super::collection::Column;
use super::error::ApiError;
use crate::core::model::FromField;

/// As in Octavia.
pub const LARGEST_PAGE: usize = 1_000;
const MOST_WANTED: usize = 1_000;
pub const PAGING: [&str; 3] = ["limit", "marker", "page_reverse"];
pub const NOT_FILTERS: [&str; 4] = ["fields", "sort", "sort_key", "sort_dir"];
/// Each with whether it wants all of its tags, and whether it keeps what matches.
const TAG_FILTERS: [(&str, bool, bool); 4] =
    [("tags", true, true), ("tags-any", false, true), ("not-tags", true, false), ("not-tags-any", false, false)];

/// A record with the fields that the request asks for.
pub fn view<R>(call: &Call, columns: &[Column<R>], record: &R) -> Value {
    let is_asked_for = |name| call.fields.as_ref().is_none_or(|fields| fields.contains(name));
    let shown = columns.iter().filter(|column| column.shown && is_asked_for(column.name));
    shown.map(|column| (column.name.to_owned(), (column.value)(call, record))).collect::<Map<_, _>>().into()
}

/// One page. `records` are in their default order, which also breaks a sort's ties, and `id`
/// gives what a marker calls each.
pub fn list<R>(
    call: &Call,
    plural: &str,
    columns: &[Column<R>],
    mut records: Vec<&R>,
    id: impl Fn(&R) -> String,
) -> Result<Json<Value>, ApiError> {
    let (filters, limit) = (filters(call, columns)?, limit(call)?);
    sort(call, columns, &mut records)?;
    let marker = call.query_values("marker").last();
    let backwards = marker.is_some() && call.query_flag("page_reverse")?;
    if backwards {
        records.reverse();
    }
    // The marker is found before filtering, as it may have stopped matching since the last page.
    let start = marker.map_or(Ok(0), |marker| {
        let position = records.iter().position(|record| id(record) == marker);
        position
            .map(|position| position + 1)
            .ok_or_else(|| ApiError::bad_request("The 'marker' must be the id of a listed resource."))
    })?;
    let matching =
        records.into_iter().skip(start).filter(|record| filters.iter().all(|filter| filter.keeps(call, record)));
    let mut records: Vec<&R> = matching.take(limit.unwrap_or(usize::MAX)).collect();
    let (mut has_next, mut has_previous) = (Some(records.len()) == limit, marker.is_some());
    if backwards {
        records.reverse();
        std::mem::swap(&mut has_next, &mut has_previous);
    }
    let previous = records
        .first()
        .filter(|_| has_previous)
        .map(|first| link(call, limit, "previous", id(first), "&page_reverse=True"));
    let next = records.last().filter(|_| has_next).map(|last| link(call, limit, "next", id(last), ""));
    let views: Vec<Value> = records.iter().map(|record| view(call, columns, record)).collect();
    Ok(Json(json!({ plural: views, format!("{plural}_links"): previous.into_iter().chain(next).collect::<Vec<_>>() })))
}

struct Filter<'a, R> {
    column: &'a Column<R>,
    wanted: Vec<&'a str>,
    needs_all: bool,
    keeps_matches: bool,
}

impl<R> Filter<'_, R> {
    fn keeps(&self, call: &Call, record: &R) -> bool {
        let value = (self.column.value)(call, record);
        let mut results = self.wanted.iter().map(|wanted| matches(&value, wanted));
        self.keeps_matches == if self.needs_all { results.all(|found| found) } else { results.any(|found| found) }
    }
}

fn filters<'a, R>(call: &'a Call, columns: &'a [Column<R>]) -> Result<Vec<Filter<'a, R>>, ApiError> {
    let mut by_name: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for (name, value) in
        call.query.iter().filter(|(name, _)| !PAGING.contains(&&**name) && !NOT_FILTERS.contains(&&**name))
    {
        by_name.entry(name).or_default().push(value);
    }
    let filter = |(name, wanted): (&str, Vec<&'a str>)| {
        Ok(match TAG_FILTERS.into_iter().find(|(known, ..)| *known == name) {
            Some((_, needs_all, keeps_matches)) => {
                let wanted = wanted.iter().flat_map(|tags| tags.split(',')).collect();
                Filter { column: column(columns, "tags", "filter")?, wanted, needs_all, keeps_matches }
            }
            // Neutron's `fixed_ips=a=b&fixed_ips=c=d` narrows, while any other repetition widens.
            None => Filter {
                column: column(columns, name, "filter")?,
                wanted,
                needs_all: name == "fixed_ips",
                keeps_matches: true,
            },
        })
    };
    let filters: Vec<Filter<R>> = by_name.into_iter().map(filter).collect::<Result<_, ApiError>>()?;
    if filters.iter().map(|filter| filter.wanted.len()).sum::<usize>() > MOST_WANTED {
        return Err(ApiError::bad_request(format!("The filters must have at most {MOST_WANTED} values.")));
    }
    Ok(filters)
}

fn matches(value: &Value, wanted: &str) -> bool {
    match value {
        Value::Null => false,
        Value::String(text) => text == wanted,
        Value::Bool(flag) => bool::from_field(wanted.into()) == Ok(*flag),
        Value::Number(number) => wanted.parse().ok() == number.as_f64(),
        Value::Array(items) => items.iter().any(|item| matches(item, wanted)),
        Value::Object(fields) => {
            let (name, wanted) = wanted.split_once('=').unwrap_or(("id", wanted));
            fields.get(name).is_some_and(|value| matches(value, wanted))
        }
    }
}

fn sort<R>(call: &Call, columns: &[Column<R>], records: &mut Vec<&R>) -> Result<(), ApiError> {
    let list = |name| call.query_values(name).flat_map(|list| list.split(','));
    let octavia = list("sort").map(|key| key.split_once(':').unwrap_or((key, "asc")));
    let neutron = list("sort_key").zip(list("sort_dir").chain(std::iter::repeat("asc")));
    let key = |(name, direction): (&str, &str)| match direction {
        "asc" | "desc" => Ok((column(columns, name, "sort key")?, direction == "desc")),
        _ => Err(ApiError::bad_request("A sort direction must be 'asc' or 'desc'.").in_routing()),
    };
    let mut keys = octavia.chain(neutron).map(key).collect::<Result<Vec<_>, _>>()?;
    // A key's second mention decides nothing, and would only cost time.
    let mut seen = std::collections::BTreeSet::new();
    keys.retain(|(column, _)| seen.insert(column.name));
    for (column, descending) in keys.into_iter().rev() {
        let mut keyed: Vec<(Value, &R)> =
            records.iter().map(|record| ((column.value)(call, record), *record)).collect();
        keyed.sort_by(|(a, _), (b, _)| if descending { compare(b, a) } else { compare(a, b) });
        *records = keyed.into_iter().map(|(_, record)| record).collect();
    }
    Ok(())
}

fn compare(a: &Value, b: &Value) -> Ordering {
    match (a, b) {
        (Value::Null, _) | (_, Value::Null) => b.is_null().cmp(&a.is_null()),
        (Value::String(a), Value::String(b)) => a.cmp(b),
        (Value::Number(a), Value::Number(b)) => a.as_f64().partial_cmp(&b.as_f64()).unwrap_or(Ordering::Equal),
        _ => a.to_string().cmp(&b.to_string()),
    }
}

fn column<'a, R>(columns: &'a [Column<R>], name: &str, role: &str) -> Result<&'a Column<R>, ApiError> {
    // A dialect's own column comes after the one that it replaces.
    let found = columns.iter().rfind(|column| column.name == name);
    found.ok_or_else(|| ApiError::bad_request(format!("The {role} '{name:.64}' is not a field of this resource.")))
}

/// Zero or less asks for the largest page. Keystone's clients follow no links, so there that is everything.
fn limit(call: &Call) -> Result<Option<usize>, ApiError> {
    let limit = call.query_values("limit").last().map(str::parse::<i64>).transpose();
    let limit = limit.map_err(|_| ApiError::bad_request("The 'limit' must be a whole number.").in_routing())?;
    let largest = (!call.visit.uri.path().starts_with("/identity/")).then_some(LARGEST_PAGE);
    Ok(limit.and_then(|limit| usize::try_from(limit).ok()).filter(|limit| *limit > 0).into_iter().chain(largest).min())
}

fn link(call: &Call, limit: Option<usize>, relation: &str, marker: String, suffix: &str) -> Value {
    let marker: String = form_urlencoded::byte_serialize(marker.as_bytes()).collect();
    let uri = &call.visit.uri;
    let is_kept = |pair: &&str| form_urlencoded::parse(pair.as_bytes()).any(|(name, _)| !PAGING.contains(&&*name));
    let kept = uri.query().unwrap_or_default().split('&').filter(is_kept).map(String::from);
    let query: Vec<String> = limit
        .map(|limit| format!("limit={limit}"))
        .into_iter()
        .chain(kept)
        .chain([format!("marker={marker}")])
        .collect();
    json!({ "rel": relation, "href": format!("{}{}?{}{suffix}", call.visit.origin(), uri.path(), query.join("&")) })
}
