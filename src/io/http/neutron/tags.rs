//! Neutron's routes for a resource's tags.

use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use lbaasd_core::model::{Class, Fields, Owned, Refusal};
use lbaasd_core::plugin::Action;
use lbaasd_core::state::Stored;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::io::http::call::Call;
use crate::io::http::collection::Collection;
use crate::io::http::error::{ApiError, WriteReply};
use crate::io::http::routes::Routes;

type Read = Box<dyn Fn(&Call) -> Result<Vec<Value>, ApiError> + Send + Sync>;
type Update = Box<dyn Fn(&Call, &Fields) -> Result<Action, ApiError> + Send + Sync>;
/// From the old tags to the new.
type Edit = fn(&Call, Vec<Value>) -> Result<Vec<Value>, ApiError>;

/// Those of the record in the path, whatever its type.
struct Tags {
    read: Read,
    update: Update,
    /// An edit reads the tags and then sets them all, so two at once would lose one.
    editing: Mutex<()>,
}

/// A collection's routes, with those for its tags.
pub fn tagged<R: Stored + Owned>(collection: Collection<R>, path: &str) -> Routes {
    let readable = collection.readable;
    let update = collection.update.as_ref().map(|update| update.action.clone());
    let tags = Arc::new(Tags {
        read: Box::new(move |call| {
            let record: &R = call.named_in_path("id")?;
            readable(call, record)?;
            Ok(json!(record.common().tags).as_array().cloned().unwrap_or_default())
        }),
        update: Box::new(move |call, fields| {
            update.as_ref().ok_or(Refusal::Forbidden)?(call, call.named_in_path::<R>("id")?.id(), fields)
        }),
        editing: Mutex::default(),
    });
    // Neutron's own routes for tags have the collection's name, with underscores.
    let other_spelling = path.contains('-').then(|| routes(&tags, &path.replace('-', "_")));
    collection.routes(path).merge(routes(&tags, path)).merge(other_spelling.unwrap_or_default())
}

fn routes(tags: &Arc<Tags>, path: &str) -> Routes {
    let reading = |status: StatusCode, check: Edit| {
        let tags = tags.clone();
        async move |call: Call| Ok::<_, ApiError>(reply(status, check(&call, (tags.read)(&call)?)?))
    };
    let editing = |status: StatusCode, edit: Edit| {
        let tags = tags.clone();
        move |call: Call| tags.edit(call, status, edit)
    };
    let (all, one) = (format!("{path}/{{id}}/tags"), format!("{path}/{{id}}/tags/{{tag}}"));
    Routes::default()
        .get(&all, "List its tags", reading(StatusCode::OK, |_, old| Ok(old)))
        .put(&all, "Replace its tags", editing(StatusCode::OK, |call, _| in_body(call)))
        .post(&all, "Add tags", editing(StatusCode::OK, |call, old| Ok([old, in_body(call)?].concat())))
        .delete(&all, "Remove all its tags", editing(StatusCode::NO_CONTENT, |_, _| Ok(Vec::new())))
        .get(&one, "Say whether it has a tag", reading(StatusCode::NO_CONTENT, without_the_tag))
        .put(&one, "Add a tag", editing(StatusCode::CREATED, with_the_tag))
        .delete(&one, "Remove a tag", editing(StatusCode::NO_CONTENT, without_the_tag))
}

impl Tags {
    async fn edit(self: Arc<Self>, mut call: Call, status: StatusCode, edit: Edit) -> WriteReply {
        let _turn = self.editing.lock().await;
        call.snapshot = call.request.api.snapshot()?;
        let mut fields = Fields::default();
        fields.insert("tags", edit(&call, (self.read)(&call)?)?);
        call.execute((self.update)(&call, &fields)?, |call, _| Ok(reply(status, (self.read)(call)?))).await
    }
}

fn reply(status: StatusCode, tags: Vec<Value>) -> axum::response::Response {
    if status == StatusCode::OK { Json(json!({ "tags": tags })).into_response() } else { status.into_response() }
}

fn in_body(call: &Call) -> Result<Vec<Value>, ApiError> {
    Ok(call.request.body()?.required::<Vec<String>>("tags")?.into_iter().map(Value::from).collect())
}

fn with_the_tag(call: &Call, mut tags: Vec<Value>) -> Result<Vec<Value>, ApiError> {
    tags.push(call.path_value("tag").into());
    Ok(tags)
}

/// It must be among them.
fn without_the_tag(call: &Call, mut tags: Vec<Value>) -> Result<Vec<Value>, ApiError> {
    let tag = call.path_value("tag");
    let missing = || Class::NotFound.named("TagNotFound", format!("The tag '{tag:.64}' was not found."));
    tags.remove(tags.iter().position(|it| it == tag).ok_or_else(missing)?);
    Ok(tags)
}
