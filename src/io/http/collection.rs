//! List, show, create, update and delete, written once for every resource of every dialect.

use std::sync::Arc;

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use lbaasd_core::api::{Request, Setting, schema_of};
use lbaasd_core::model::{Access, Fields, Generation, Id, Key, Refusal};
use lbaasd_core::plugin::Action;
use lbaasd_core::state::Stored;
use serde_json::{Value, json};
use uuid::Uuid;

use super::call::Call;
use super::error::ApiError;
use super::listing::{self, Page};
use super::routes::{Routes, wrapped};

/// One field of a resource, as a dialect shows it. Filters and sorting read the same columns.
pub struct Column<R> {
    pub name: &'static str,
    pub source: Source<R>,
    pub schema: fn() -> Value,
    /// Otherwise it only serves as a filter.
    pub shown: bool,
}

pub enum Source<R> {
    Computed(fn(&Call, &R) -> Value),
    Setting(fn(&R) -> Value),
}

impl<R> Column<R> {
    pub fn value(&self, call: &Call, record: &R) -> Value {
        match self.source {
            Source::Computed(compute) => compute(call, record),
            Source::Setting(shown) => shown(record),
        }
    }
}

impl<R> From<Setting<R>> for Column<R> {
    fn from(setting: Setting<R>) -> Self {
        Self { name: setting.name, source: Source::Setting(setting.shown), schema: setting.shown_schema, shown: true }
    }
}

/// `columns![call, pool: "id" => pool.id, ...]`, and `; filters: ...` for those that are not shown.
macro_rules! columns {
    ($call:ident, $record:ident: $type:ty { $($name:literal => $value:expr),* $(,)? } $(filters { $($filter:literal => $filter_value:expr),* $(,)? })?) => {
        vec![
            $($crate::io::http::collection::columns!(@one $call, $record: $type, $name, $value, true),)*
            $($($crate::io::http::collection::columns!(@one $call, $record: $type, $filter, $filter_value, false),)*)?
        ]
    };
    (@one $call:ident, $record:ident: $type:ty, $name:literal, $value:expr, $shown:literal) => {
        $crate::io::http::collection::Column::<$type> {
            name: $name,
            #[allow(unused_variables)]
            source: $crate::io::http::collection::Source::Computed(|$call, $record| serde_json::json!($value)),
            #[allow(unused_variables)]
            schema: || {
                $crate::io::http::routes::schema_of_expression(|$call: &'static $crate::io::http::call::Call, $record: &'static $type| {
                    $crate::io::http::routes::type_of(&$value)
                })
            },
            shown: $shown,
        }
    };
}
pub(super) use columns;

type ApiResult<T> = Result<T, ApiError>;
type ToDeletion<R> = fn(&Call, Id<R>) -> ApiResult<Action>;
type ToAction<Target> = Arc<dyn Fn(&Call, Target, &Fields) -> ApiResult<Action> + Send + Sync>;

/// A route that takes a body: the schema of its request, and how that becomes an action.
pub struct Write<Target> {
    schema: fn() -> Value,
    pub action: ToAction<Target>,
}

pub fn creates<T: Request>(action: fn(Arc<T>) -> Action) -> Option<Write<()>> {
    Some(Write { schema: schema_of::<T>, action: Arc::new(move |call, (), fields| Ok(action(call.parse(fields)))) })
}

/// For a collection whose path has a `{parent}`.
pub fn creates_under<P: Stored, T: Request>(action: fn(Id<P>, Arc<T>) -> Action) -> Option<Write<()>> {
    let action =
        move |call: &Call, (), fields: &Fields| Ok(action(call.named_in_path::<P>("parent")?.id(), call.parse(fields)));
    Some(Write { schema: schema_of::<T>, action: Arc::new(action) })
}

pub fn updates<R: Stored, T: Request>(action: fn(Id<R>, Arc<T>) -> Action) -> Option<Write<Id<R>>> {
    Some(Write { schema: schema_of::<T>, action: Arc::new(move |call, id, fields| Ok(action(id, call.parse(fields)))) })
}

pub struct Collection<R> {
    pub singular: &'static str,
    pub plural: &'static str,
    pub columns: Vec<Column<R>>,
    /// Whether the caller may see a record, and if not, what they are told.
    pub readable: fn(&Call, &R) -> Result<(), Refusal>,
    /// The key of the parent that the path names, for a nested collection.
    pub parent: fn(&Call) -> ApiResult<Option<Key>>,
    /// Keys under which all is found that a list can show, where that spares it the whole table.
    pub narrow: fn(&Call) -> Option<Vec<Key>>,
    /// Paths have its name where others have an id.
    pub by_name: bool,
    /// Orders records that a sort leaves equal. That of owned records is the one that their index has.
    pub age: fn(&R) -> i64,
    pub etag: fn(&Call, &R) -> Option<Generation>,
    /// Turns a request's fields into those that the core knows. It is told whether they are for a new record.
    pub translate: fn(&Call, Fields, bool) -> Result<Fields, Refusal>,
    pub create: Option<Write<()>>,
    /// Adds to the view that answers a create.
    pub add_to_created: fn(&Call, &R, &mut Value),
    pub update: Option<Write<Id<R>>>,
    pub delete: Option<ToDeletion<R>>,
}

impl<R: Stored> Collection<R> {
    /// Read-only, and for administrators.
    pub fn new(singular: &'static str, plural: &'static str, columns: Vec<Column<R>>) -> Self {
        Self {
            singular,
            plural,
            columns,
            readable: |call, _| call.caller.needs(Access::Administer),
            parent: |_| Ok(None),
            narrow: |_| None,
            by_name: false,
            age: |record| record.common_if_owned().map_or(0, |common| common.created_at.0),
            etag: |_, _| None,
            translate: |_, fields, _| Ok(fields),
            create: None,
            add_to_created: |_, _, _| {},
            update: None,
            delete: None,
        }
    }

    pub fn routes(self, path: &str) -> Routes {
        let this = Arc::new(self);
        macro_rules! handler {
            ($method:ident $(, $argument:ident)?) => {{
                let this = this.clone();
                move |call: Call| async move { this.$method(call $(, $argument)?).await }
            }};
        }
        let one = format!("{path}/{{id}}");
        let Self { singular, plural, .. } = &*this;
        let mut fields = serde_json::Map::new();
        let mut filters = [listing::PAGING.as_slice(), &listing::NOT_FILTERS].concat();
        for column in &this.columns {
            filters.push(column.name);
            if column.shown {
                fields.insert(column.name.into(), (column.schema)());
            }
        }
        let (single, list) = reply_schemas(singular, plural, fields);
        let mut routes = Routes::default()
            .get(path, &format!("List {plural}"), handler!(list))
            .answering(200, list)
            .asking(filters)
            .get(&one, &format!("Show one {singular}"), handler!(show))
            .answering(200, single.clone());
        if let Some(Write { schema, action }) = &this.create {
            let action = action.clone();
            routes = routes
                .post(path, &format!("Create one {singular}"), handler!(create, action))
                .taking(singular, *schema)
                .answering(201, single.clone());
        }
        if let Some(Write { schema, action }) = &this.update {
            let action = action.clone();
            routes = routes
                .put(&one, &format!("Change one {singular}"), handler!(update, action))
                .taking(singular, *schema)
                .answering(200, single);
        }
        if let Some(action) = this.delete {
            let mistake = async |_: Call| ApiError::bad_request("The path must end in the 'id' of what to delete.");
            routes = routes
                .delete(&one, &format!("Delete one {singular}"), handler!(delete, action))
                .answering(204, Value::Null)
                .delete(path, "Explain a missing id", mistake)
                .unlisted();
        }
        routes
    }

    /// The record at `{id}`, if it is under the path's parent and the caller may see it.
    pub fn find<'a>(&self, call: &'a Call) -> ApiResult<&'a R> {
        let parent = (self.parent)(call)?;
        let name = call.path_value("id");
        let record: &R = match self.by_name {
            true => call.records().find(Key::Name(name.into())).ok_or_else(|| Refusal::not_found::<R>(name))?,
            false => call.named_in_path("id")?,
        };
        if parent.is_some_and(|parent| !record.keys().contains(&parent)) {
            return Err(Refusal::not_found::<R>(record.id()).into());
        }
        (self.readable)(call, record)?;
        Ok(record)
    }

    pub fn wrapped(&self, call: &Call, record: &R) -> Json<Value> {
        Json(json!({ self.singular: listing::view(call, &self.columns, record) }))
    }

    /// What a path or a marker calls a record.
    fn id_or_name(&self, call: &Call, record: &R) -> String {
        let column = self.columns.iter().find(|column| column.name == if self.by_name { "name" } else { "id" });
        column.and_then(|column| column.value(call, record).as_str().map(String::from)).unwrap_or_default()
    }

    async fn list(self: Arc<Self>, call: Call) -> ApiResult<Json<Value>> {
        call.caller.needs(Access::Read)?;
        let keys = (self.parent)(&call)?.map(|parent| vec![parent]).or_else(|| (self.narrow)(&call));
        if keys.is_none()
            && let Some(records) = self.page_by_age(&call)?
        {
            return listing::list(&call, self.plural, &self.columns, records, |record| self.id_or_name(&call, record));
        }
        let count = match &keys {
            Some(keys) => keys.iter().map(|key| call.records().count::<R>(key)).sum(),
            None => call.records().count_all::<R>(),
        };
        call.request.budget.clone().scan(count, move || self.page(&call, keys)).await
    }

    /// The marker and the records that follow it, where the index by age spares a list the whole table.
    fn page_by_age<'a>(&self, call: &'a Call) -> ApiResult<Option<Vec<&'a R>>> {
        let Some(Page { marker, backwards, size }) = listing::plain_page(call)? else { return Ok(None) };
        let records = call.records().by_age(marker.and_then(Id::parse), backwards, size + 1);
        // Otherwise the page would be short, or the kind has no such index.
        let suffices = !records.is_empty() && records.iter().all(|record| (self.readable)(call, record).is_ok());
        Ok(suffices.then_some(records))
    }

    fn page(&self, call: &Call, keys: Option<Vec<Key>>) -> ApiResult<Json<Value>> {
        let records: Vec<&R> = match keys {
            Some(keys) => keys.into_iter().flat_map(|key| call.records().by_key(key)).collect(),
            None => call.records().all().collect(),
        };
        // The sorted type does not name `R`, so that one sort serves every resource.
        let mut order: Vec<(i64, Option<String>, Uuid, usize)> = Vec::new();
        for (position, record) in records.iter().enumerate() {
            if (self.readable)(call, record).is_ok() {
                let name = self.by_name.then(|| self.id_or_name(call, record));
                order.push(((self.age)(record), name, record.id().uuid(), position));
            }
        }
        order.sort_unstable();
        let records = order.into_iter().map(|(.., position)| records[position]).collect();
        listing::list(call, self.plural, &self.columns, records, |record| self.id_or_name(call, record))
    }

    async fn show(&self, call: Call) -> ApiResult<Response> {
        Ok(self.reply(StatusCode::OK, &call, self.find(&call)?))
    }

    async fn create(&self, mut call: Call, action: ToAction<()>) -> ApiResult<Response> {
        let fields = (self.translate)(&call, call.request.wrapped(self.singular)?, true)?;
        let action = action(&call, (), &fields)?;
        call.take_idempotency_key()?;
        call.execute(action, |call, id| Ok(self.reply(StatusCode::CREATED, call, call.records().require(Id::new(id))?)))
            .await
    }

    async fn update(&self, mut call: Call, action: ToAction<Id<R>>) -> ApiResult<Response> {
        let id = self.find(&call)?.id();
        let fields = (self.translate)(&call, call.request.wrapped(self.singular)?, false)?;
        let action = action(&call, id, &fields)?;
        call.execute(action, |call, _| Ok(self.reply(StatusCode::OK, call, call.records().require(id)?))).await
    }

    async fn delete(&self, mut call: Call, action: ToDeletion<R>) -> ApiResult<Response> {
        let action = action(&call, self.find(&call)?.id())?;
        call.execute_with_status(action, StatusCode::NO_CONTENT).await
    }

    fn reply(&self, status: StatusCode, call: &Call, record: &R) -> Response {
        let etag = (self.etag)(call, record).map(|generation| [(header::ETAG, format!("\"{generation}\""))]);
        let mut body = self.wrapped(call, record);
        if status == StatusCode::CREATED {
            (self.add_to_created)(call, record, &mut body[self.singular]);
        }
        (status, etag, body).into_response()
    }
}

/// The schemas of a reply with one record, and of a list.
fn reply_schemas(singular: &str, plural: &str, fields: serde_json::Map<String, Value>) -> (Value, Value) {
    let record = json!({ "type": "object", "properties": fields });
    (wrapped(singular, record.clone()), wrapped(plural, json!({ "type": "array", "items": record })))
}
