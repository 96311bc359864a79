//! A collection's routes and their handlers. They do not know the type of its records, so they are compiled once.

use std::sync::Arc;

use axum::http::StatusCode;
use axum::response::Response;
use lbaasd_core::model::{Access, Key};
use lbaasd_core::plugin::Action;
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::ApiResult;
use crate::io::http::call::Call;
use crate::io::http::error::{ApiError, JsonTextReply, WriteReply};
use crate::io::http::listing::{self, Page};
use crate::io::http::routes::{MakeSchema, Routes, wrapped};

/// A [`Collection`](super::Collection) of any kind of record.
pub trait AnyCollection: Send + Sync {
    fn outline(&self) -> Outline;
    /// Index keys that cover every record that a list may show. With `None`, the list scans the table.
    fn keys_to_list(&self, call: &Call) -> ApiResult<Option<Vec<Key>>>;
    fn count(&self, call: &Call, keys: Option<&[Key]>) -> usize;
    /// `None` unless the index by age spares the list the whole table.
    fn page_by_age(&self, call: &Call, page: Page) -> Option<JsonTextReply>;
    fn page(&self, call: &Call, keys: Option<Vec<Key>>) -> JsonTextReply;
    /// Refuses a record that the caller may not see.
    fn id_in_path(&self, call: &Call) -> ApiResult<Uuid>;
    fn action(&self, call: &Call, kind: WriteKind) -> ApiResult<Action>;
    fn show_one(&self, call: &Call, status: StatusCode, id: Uuid) -> ApiResult<Response>;
}

/// Which routes a collection has, and what the OpenAPI document says of them.
pub struct Outline {
    pub singular: &'static str,
    pub plural: &'static str,
    /// Each name, with a schema if the column is shown.
    pub columns: Vec<(&'static str, Option<MakeSchema>)>,
    pub create: Option<MakeSchema>,
    pub update: Option<MakeSchema>,
    pub delete: bool,
}

impl Outline {
    fn record_schema(&self) -> Value {
        let shown = self.columns.iter().filter_map(|&(name, schema)| Some((name.into(), schema?())));
        json!({ "type": "object", "properties": Map::from_iter(shown) })
    }
}

pub enum WriteKind {
    Create,
    Update(Uuid),
    Delete(Uuid),
}

pub fn routes(collection: Arc<dyn AnyCollection>, path: &str) -> Routes {
    macro_rules! handler {
        ($function:ident) => {{
            let collection = collection.clone();
            move |call: Call| $function(collection, call)
        }};
    }
    let outline = collection.outline();
    let Outline { singular, plural, .. } = outline;
    let one = format!("{path}/{{id}}");
    let filters = listing::PAGING.into_iter().chain(listing::NOT_FILTERS).chain(outline.columns.iter().map(|it| it.0));
    let schema_of_one = || {
        let collection = collection.clone();
        move || wrapped(singular, collection.outline().record_schema())
    };
    let schema_of_list = {
        let collection = collection.clone();
        move || wrapped(plural, json!({ "type": "array", "items": collection.outline().record_schema() }))
    };
    let mut routes = Routes::default()
        .get(path, &format!("List {plural}"), handler!(list))
        .answering(schema_of_list)
        .asking(filters)
        .get(&one, &format!("Show one {singular}"), handler!(show))
        .answering(schema_of_one());
    if let Some(schema) = outline.create {
        routes = routes
            .post(path, &format!("Create one {singular}"), handler!(create))
            .taking(singular, schema)
            .answering(schema_of_one());
    }
    if let Some(schema) = outline.update {
        routes = routes
            .put(&one, &format!("Change one {singular}"), handler!(update))
            .taking(singular, schema)
            .with_status(200)
            .answering(schema_of_one());
    }
    if outline.delete {
        let mistake = async |_: Call| ApiError::bad_request("The path must end in the 'id' of what to delete.");
        routes = routes
            .delete(&one, &format!("Delete one {singular}"), handler!(delete))
            .delete(path, "Explain a missing id", mistake)
            .unlisted();
    }
    routes
}

async fn list(collection: Arc<dyn AnyCollection>, call: Call) -> JsonTextReply {
    call.caller.needs(Access::Read)?;
    let keys = collection.keys_to_list(&call)?;
    if keys.is_none()
        && let Some(page) = listing::plain_page(&call)?
        && let Some(reply) = collection.page_by_age(&call, page)
    {
        return reply;
    }
    let count = collection.count(&call, keys.as_deref());
    call.request.budget.clone().scan(count, move || collection.page(&call, keys)).await
}

async fn show(collection: Arc<dyn AnyCollection>, call: Call) -> ApiResult<Response> {
    collection.show_one(&call, StatusCode::OK, collection.id_in_path(&call)?)
}

async fn create(collection: Arc<dyn AnyCollection>, mut call: Call) -> WriteReply {
    let action = collection.action(&call, WriteKind::Create)?;
    call.take_idempotency_key()?;
    call.execute(action, |call, id| collection.show_one(call, StatusCode::CREATED, id)).await
}

async fn update(collection: Arc<dyn AnyCollection>, mut call: Call) -> WriteReply {
    let id = collection.id_in_path(&call)?;
    let action = collection.action(&call, WriteKind::Update(id))?;
    call.execute(action, |call, _| collection.show_one(call, StatusCode::OK, id)).await
}

async fn delete(collection: Arc<dyn AnyCollection>, mut call: Call) -> WriteReply {
    let action = collection.action(&call, WriteKind::Delete(collection.id_in_path(&call)?))?;
    call.execute_with_status(action, StatusCode::NO_CONTENT).await
}
