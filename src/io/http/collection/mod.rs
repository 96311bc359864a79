//! List, show, create, update and delete, written once for every resource of every dialect.

mod handlers;

use std::sync::Arc;

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use lbaasd_core::api::{Request, Setting, schema_of};
use lbaasd_core::model::{Access, Fields, Generation, Id, Key, Refusal};
use lbaasd_core::plugin::Action;
use lbaasd_core::state::Stored;
use serde_json::Value;
use uuid::Uuid;

use self::handlers::{AnyCollection, Outline, WriteKind};
use super::call::Call;
use super::error::{ApiError, JsonTextReply};
use super::listing::{self, Page};
use super::routes::Routes;
use super::view::{JsonText, View};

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

/// `columns![call, pool: Pool { "id" => pool.id } filters { "enabled" => ... }]`. The filters are not shown.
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
pub struct WriteRoute<Target> {
    schema: fn() -> Value,
    pub action: ToAction<Target>,
}

pub fn creates<T: Request>(action: fn(Arc<T>) -> Action) -> Option<WriteRoute<()>> {
    Some(WriteRoute {
        schema: schema_of::<T>,
        action: Arc::new(move |call, (), fields| Ok(action(call.parse(fields)))),
    })
}

/// For a collection whose path has a `{parent}`.
pub fn creates_under<P: Stored, T: Request>(action: fn(Id<P>, Arc<T>) -> Action) -> Option<WriteRoute<()>> {
    let action =
        move |call: &Call, (), fields: &Fields| Ok(action(call.named_in_path::<P>("parent")?.id(), call.parse(fields)));
    Some(WriteRoute { schema: schema_of::<T>, action: Arc::new(action) })
}

pub fn updates<R: Stored, T: Request>(action: fn(Id<R>, Arc<T>) -> Action) -> Option<WriteRoute<Id<R>>> {
    Some(WriteRoute {
        schema: schema_of::<T>,
        action: Arc::new(move |call, id, fields| Ok(action(id, call.parse(fields)))),
    })
}

pub struct Collection<R> {
    pub singular: &'static str,
    pub plural: &'static str,
    pub columns: Vec<Column<R>>,
    /// Whether the caller may see a record, and if not, what they are told.
    pub readable: fn(&Call, &R) -> Result<(), Refusal>,
    /// For a nested collection, the key of the parent that the path names. It may also refuse the request.
    pub parent: fn(&Call) -> ApiResult<Option<Key>>,
    /// Index keys that cover every record that a list may show. With `None`, the list scans the table.
    pub narrow: fn(&Call) -> Option<Vec<Key>>,
    /// Paths have its name where others have an id.
    pub by_name: bool,
    /// The default sort key. For owned records it must match their index by age.
    pub age: fn(&R) -> i64,
    pub etag: fn(&Call, &R) -> Option<Generation>,
    /// Turns a request's fields into those that the core knows. It is told whether they are for a new record.
    pub translate: fn(&Call, Fields, bool) -> Result<Fields, Refusal>,
    pub create: Option<WriteRoute<()>>,
    /// Adds to the view that answers a create.
    pub add_to_created: for<'a> fn(&'a Call, &R, View<'a>) -> View<'a>,
    pub update: Option<WriteRoute<Id<R>>>,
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
            add_to_created: |_, _, view| view,
            update: None,
            delete: None,
        }
    }

    pub fn routes(self, path: &str) -> Routes {
        handlers::routes(Arc::new(self), path)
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

    pub fn view<'a>(&self, call: &Call, record: &R) -> View<'a> {
        listing::view(call, &self.columns, record)
    }

    pub fn wrapped(&self, call: &Call, record: &R) -> JsonText {
        self.view(call, record).wrapped_in(self.singular).text()
    }

    /// What a path or a marker calls a record.
    fn id_or_name(&self, call: &Call, record: &R) -> String {
        let column = self.columns.iter().find(|column| column.name == if self.by_name { "name" } else { "id" });
        column.and_then(|column| column.value(call, record).as_str().map(String::from)).unwrap_or_default()
    }

    fn list(&self, call: &Call, records: Vec<&R>) -> JsonTextReply {
        listing::list(call, self.plural, &self.columns, records, |record| self.id_or_name(call, record))
    }
}

impl<R: Stored> AnyCollection for Collection<R> {
    fn outline(&self) -> Outline {
        Outline {
            singular: self.singular,
            plural: self.plural,
            columns: self.columns.iter().map(|column| (column.name, column.shown.then_some(column.schema))).collect(),
            create: self.create.as_ref().map(|write| write.schema),
            update: self.update.as_ref().map(|write| write.schema),
            delete: self.delete.is_some(),
        }
    }

    fn keys_to_list(&self, call: &Call) -> ApiResult<Option<Vec<Key>>> {
        Ok((self.parent)(call)?.map(|parent| vec![parent]).or_else(|| (self.narrow)(call)))
    }

    fn count(&self, call: &Call, keys: Option<&[Key]>) -> usize {
        match keys {
            Some(keys) => keys.iter().map(|key| call.records().count::<R>(key)).sum(),
            None => call.records().count_all::<R>(),
        }
    }

    fn page_by_age(&self, call: &Call, Page { marker, backwards, size }: Page) -> Option<JsonTextReply> {
        let records: Vec<&R> = call.records().by_age(marker.and_then(Id::parse), backwards, size + 1);
        // Otherwise the page would be short, or the kind has no such index.
        let suffices = !records.is_empty() && records.iter().all(|record| (self.readable)(call, record).is_ok());
        suffices.then(|| self.list(call, records))
    }

    fn page(&self, call: &Call, keys: Option<Vec<Key>>) -> JsonTextReply {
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
        self.list(call, order.into_iter().map(|(.., position)| records[position]).collect())
    }

    fn id_in_path(&self, call: &Call) -> ApiResult<Uuid> {
        Ok(self.find(call)?.id().uuid())
    }

    fn action(&self, call: &Call, kind: WriteKind) -> ApiResult<Action> {
        let fields = |is_new| ApiResult::Ok((self.translate)(call, call.request.fields_under(self.singular)?, is_new)?);
        match (kind, &self.create, &self.update, self.delete) {
            (WriteKind::Create, Some(write), ..) => (write.action)(call, (), &fields(true)?),
            (WriteKind::Update(id), _, Some(write), _) => (write.action)(call, Id::new(id), &fields(false)?),
            (WriteKind::Delete(id), .., Some(action)) => action(call, Id::new(id)),
            _ => Err(ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "This resource does not take that method.")),
        }
    }

    fn show_one(&self, call: &Call, status: StatusCode, id: Uuid) -> ApiResult<Response> {
        let record = call.records().require(Id::new(id))?;
        let etag = (self.etag)(call, record).map(|generation| [(header::ETAG, format!("\"{generation}\""))]);
        let mut view = self.view(call, record);
        if status == StatusCode::CREATED {
            view = (self.add_to_created)(call, record, view);
        }
        Ok((status, etag, view.wrapped_in(self.singular).text()).into_response())
    }
}
