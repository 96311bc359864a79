//! Filters, tags, sorting and paging, in both Octavia's and Neutron's spelling.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use lbaasd_core::model::FromField;
use serde_json::{Value, json};

use super::call::Call;
use super::collection::Column;
use super::error::{ApiError, JsonTextReply};
use super::view::{List, View};

/// As in Octavia.
pub const LARGEST_PAGE: usize = 1_000;
const MOST_WANTED: usize = 1_000;
pub const PAGING: [&str; 3] = ["limit", "marker", "page_reverse"];
pub const NOT_FILTERS: [&str; 4] = ["fields", "sort", "sort_key", "sort_dir"];
/// Each with whether it wants all of its tags, and whether it keeps what matches.
const TAG_FILTERS: [(&str, bool, bool); 4] =
    [("tags", true, true), ("tags-any", false, true), ("not-tags", true, false), ("not-tags-any", false, false)];

/// A record with the fields that the request asks for.
pub fn view<'a, R>(call: &Call, columns: &[Column<R>], record: &R) -> View<'a> {
    let mut view = View::default();
    for column in columns {
        if column.shown && call.fields.as_ref().is_none_or(|asked_for| asked_for.contains(column.name)) {
            view = view.with(column.name, column.value(call, record));
        }
    }
    view
}

/// One page. `records` are in their default order, which also breaks a sort's ties, and `id`
/// gives what a marker calls each.
pub fn list<R>(
    call: &Call,
    plural: &str,
    columns: &[Column<R>],
    records: Vec<&R>,
    id: impl Fn(&R) -> String,
) -> JsonTextReply {
    let table = Listable {
        row_count: records.len(),
        column_names: columns.iter().map(|column| column.name).collect(),
        cell: &|row, column| columns[column].value(call, records[row]),
        id: &|row| id(records[row]),
        view: &|row| view(call, columns, records[row]),
    };
    page(call, plural, &table)
}

/// The part of a list that a request asks for.
pub struct Page<'a> {
    pub marker: Option<&'a str>,
    pub backwards: bool,
    pub size: usize,
}

/// `None` if the request filters or sorts, so that any record may be on its page.
pub fn plain_page(call: &Call) -> Result<Option<Page<'_>>, ApiError> {
    if !call.query.iter().all(|(name, _)| PAGING.contains(&&**name) || name == "fields") {
        return Ok(None);
    }
    let limit = limit(call)?;
    let (marker, backwards) = marker(call)?;
    Ok(limit.map(|size| Page { marker, backwards, size }))
}

/// With whether the page lies before it.
fn marker(call: &Call) -> Result<(Option<&str>, bool), ApiError> {
    let marker = call.query_values("marker").last();
    Ok((marker, marker.is_some() && call.query_flag("page_reverse")?))
}

/// Records of any type, by the numbers of their rows and columns. So what follows is compiled once.
struct Listable<'a> {
    row_count: usize,
    column_names: Vec<&'static str>,
    cell: &'a dyn Fn(usize, usize) -> Value,
    id: &'a dyn Fn(usize) -> String,
    view: &'a dyn Fn(usize) -> View<'a>,
}

impl Listable<'_> {
    fn column(&self, name: &str, role: &str) -> Result<usize, ApiError> {
        // A dialect's own column comes after the one that it replaces.
        let found = self.column_names.iter().rposition(|column| *column == name);
        found.ok_or_else(|| ApiError::bad_request(format!("The {role} '{name:.64}' is not a field of this resource.")))
    }
}

fn page<'a>(call: &Call, plural: &'a str, table: &Listable<'a>) -> JsonTextReply {
    let filters = filters(call, table)?;
    let limit = limit(call)?;
    let mut rows = sorted_rows(call, table)?;
    let id = table.id;
    let (marker, backwards) = marker(call)?;
    if backwards {
        rows.reverse();
    }
    // The marker is found before filtering, as it may have stopped matching since the last page.
    let start = marker.map_or(Ok(0), |marker| {
        let position = rows.iter().position(|&row| id(row) == marker);
        position
            .map(|position| position + 1)
            .ok_or_else(|| ApiError::bad_request("The 'marker' must be the id of a listed resource."))
    })?;
    let matching = rows.into_iter().skip(start).filter(|&row| filters.iter().all(|filter| filter.keeps(table, row)));
    let mut rows: Vec<usize> = matching.take(limit.unwrap_or(usize::MAX)).collect();
    let mut has_next = Some(rows.len()) == limit;
    let mut has_previous = marker.is_some();
    if backwards {
        rows.reverse();
        std::mem::swap(&mut has_next, &mut has_previous);
    }
    let mut links = Vec::new();
    if has_previous && let Some(&first) = rows.first() {
        links.push(link(call, limit, "previous", id(first), "&page_reverse=True"));
    }
    if has_next && let Some(&last) = rows.last() {
        links.push(link(call, limit, "next", id(last), ""));
    }
    let page = View::default().with(plural, List::of(rows, table.view));
    Ok(page.with(format!("{plural}_links"), Value::from(links)).text())
}

struct Filter<'a> {
    column: usize,
    wanted: Vec<&'a str>,
    needs_all: bool,
    keeps_matches: bool,
}

impl Filter<'_> {
    fn keeps(&self, table: &Listable, row: usize) -> bool {
        let value = (table.cell)(row, self.column);
        let mut results = self.wanted.iter().map(|wanted| matches(&value, wanted));
        self.keeps_matches == if self.needs_all { results.all(|found| found) } else { results.any(|found| found) }
    }
}

fn filters<'a>(call: &'a Call, table: &Listable) -> Result<Vec<Filter<'a>>, ApiError> {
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
                Filter { column: table.column("tags", "filter")?, wanted, needs_all, keeps_matches }
            }
            // Neutron's `fixed_ips=a=b&fixed_ips=c=d` narrows, while any other repetition widens.
            None => Filter {
                column: table.column(name, "filter")?,
                wanted,
                needs_all: name == "fixed_ips",
                keeps_matches: true,
            },
        })
    };
    let filters: Vec<Filter> = by_name.into_iter().map(filter).collect::<Result<_, ApiError>>()?;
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

fn sorted_rows(call: &Call, table: &Listable) -> Result<Vec<usize>, ApiError> {
    let list = |name| call.query_values(name).flat_map(|list| list.split(','));
    let octavia = list("sort").filter(|key| !key.is_empty()).map(|key| key.split_once(':').unwrap_or((key, "asc")));
    let neutron = list("sort_key").zip(list("sort_dir").chain(std::iter::repeat("asc")));
    let key = |(name, direction): (&str, &str)| match &*direction.to_ascii_lowercase() {
        lower @ ("asc" | "desc") => Ok((table.column(name, "sort key")?, lower == "desc")),
        _ => Err(ApiError::bad_request("A sort direction must be 'asc' or 'desc'.").in_routing()),
    };
    let mut keys = octavia.chain(neutron).map(key).collect::<Result<Vec<_>, _>>()?;
    // A key's second mention decides nothing, and would only cost time.
    let mut seen = std::collections::BTreeSet::new();
    keys.retain(|(column, _)| seen.insert(*column));
    let mut rows: Vec<usize> = (0..table.row_count).collect();
    for (column, descending) in keys.into_iter().rev() {
        let mut keyed: Vec<(Value, usize)> = rows.iter().map(|&row| ((table.cell)(row, column), row)).collect();
        keyed.sort_by(|(a, _), (b, _)| if descending { compare(b, a) } else { compare(a, b) });
        rows = keyed.into_iter().map(|(_, row)| row).collect();
    }
    Ok(rows)
}

fn compare(a: &Value, b: &Value) -> Ordering {
    match (a, b) {
        (Value::Null, _) | (_, Value::Null) => b.is_null().cmp(&a.is_null()),
        (Value::String(a), Value::String(b)) => a.cmp(b),
        (Value::Number(a), Value::Number(b)) => a.as_f64().partial_cmp(&b.as_f64()).unwrap_or(Ordering::Equal),
        _ => a.to_string().cmp(&b.to_string()),
    }
}

/// Zero or less asks for the largest page. Keystone's clients follow no links, so there that is everything.
fn limit(call: &Call) -> Result<Option<usize>, ApiError> {
    let limit = call.query_values("limit").last().map(str::parse::<i64>).transpose();
    let limit = limit.map_err(|_| ApiError::bad_request("The 'limit' must be a whole number.").in_routing())?;
    let largest = (!call.request.uri.path().starts_with("/identity/")).then_some(LARGEST_PAGE);
    Ok(limit.and_then(|limit| usize::try_from(limit).ok()).filter(|limit| *limit > 0).into_iter().chain(largest).min())
}

fn link(call: &Call, limit: Option<usize>, relation: &str, marker: String, suffix: &str) -> Value {
    let marker: String = form_urlencoded::byte_serialize(marker.as_bytes()).collect();
    let uri = &call.request.uri;
    let is_kept = |pair: &&str| form_urlencoded::parse(pair.as_bytes()).any(|(name, _)| !PAGING.contains(&&*name));
    let kept = uri.query().unwrap_or_default().split('&').filter(is_kept).map(String::from);
    let query: Vec<String> = limit
        .map(|limit| format!("limit={limit}"))
        .into_iter()
        .chain(kept)
        .chain([format!("marker={marker}")])
        .collect();
    json!({ "rel": relation, "href": format!("{}{}?{}{suffix}", call.request.origin(), uri.path(), query.join("&")) })
}
