//! A router that remembers what it serves: for the OpenAPI document, and for the test of who may call what.

use std::collections::{BTreeMap, BTreeSet};
use std::marker::PhantomData;
use std::sync::Arc;

use axum::Router;
use axum::extract::FromRequest;
use axum::response::{IntoResponse, Response};
use axum::routing::{self, MethodFilter, MethodRouter};
use futures::future::BoxFuture;
use lbaasd_core::model::Schema;
use serde_json::{Value, json};

use super::Api;

#[derive(Clone, Default)]
pub struct Routes {
    router: Router<Api>,
    operations: Vec<Operation>,
}

/// Schemas are large, so they are made only when the document is asked for.
#[derive(Clone)]
struct Operation {
    method: &'static str,
    path: String,
    summary: String,
    is_listed: bool,
    query: BTreeSet<&'static str>,
    /// The body's one field, and its schema.
    request: Option<(&'static str, MakeSchema)>,
    status: u16,
    response: Option<Arc<dyn Fn() -> Value + Send + Sync>>,
}

impl Operation {
    /// OpenAPI's Operation Object, without the path's parameters.
    fn describe(&self) -> Value {
        let mut success = json!({ "description": "Done" });
        if let Some(schema) = &self.response {
            success["content"] = content(schema());
        }
        let mut text = json!({
            "summary": self.summary,
            "parameters": Value::from_iter(self.query.iter().map(|name| parameter(name, "query"))),
            "responses": { self.status.to_string(): success, "default": { "$ref": "#/components/responses/refusal" } },
        });
        if let Some((wrapper, schema)) = self.request {
            let mut body = wrapped(wrapper, schema());
            body["additionalProperties"] = false.into();
            text["requestBody"] = json!({ "required": true, "content": content(body) });
        }
        text
    }
}

pub type MakeSchema = fn() -> Value;

/// Handlers are boxed, or axum's machinery would be compiled again for each of some two hundred.
type BoxedHandler<Input> = Arc<dyn Fn(Input) -> BoxFuture<'static, Response> + Send + Sync>;

fn boxed<Input, Reply>(handler: impl FnOnce(Input) -> Reply + Clone + Send + Sync + 'static) -> BoxedHandler<Input>
where
    Reply: Future<Output: IntoResponse> + Send + 'static,
{
    Arc::new(move |input| {
        let reply = handler.clone()(input);
        Box::pin(async move { reply.await.into_response() })
    })
}

macro_rules! methods {
    ($($method:ident = $filter:ident, $status:literal);+) => {$(
        pub fn $method<Input, Via, Reply>(
            self,
            path: &str,
            summary: &str,
            handler: impl FnOnce(Input) -> Reply + Clone + Send + Sync + 'static,
        ) -> Self
        where
            Input: FromRequest<Api, Via> + Send + 'static,
            Via: 'static,
            Reply: Future<Output: IntoResponse> + Send + 'static,
        {
            let route = method_router(MethodFilter::$filter, boxed(handler));
            self.add(stringify!($method), path, summary, $status, route)
        }
    )+};
}

fn method_router<Input, Via>(method: MethodFilter, handler: BoxedHandler<Input>) -> MethodRouter<Api>
where
    Input: FromRequest<Api, Via> + Send + 'static,
    Via: 'static,
{
    routing::on(method, move |input: Input| handler(input))
}

impl Routes {
    methods!(get = GET, 200; post = POST, 201; put = PUT, 202; patch = PATCH, 200; delete = DELETE, 204);

    fn add(mut self, method: &'static str, path: &str, summary: &str, status: u16, route: MethodRouter<Api>) -> Self {
        self.operations.push(Operation {
            method,
            path: path.into(),
            summary: summary.into(),
            is_listed: true,
            query: BTreeSet::new(),
            request: None,
            status,
            response: None,
        });
        Self { router: self.router.route(path, route), ..self }
    }

    /// For layers and fallbacks. A route that is added here is not remembered.
    pub fn layered(self, wrap: impl FnOnce(Router<Api>) -> Router<Api>) -> Self {
        Self { router: wrap(self.router), ..self }
    }

    /// Each method with its path.
    #[cfg(feature = "sim")]
    pub fn served(&self) -> impl Iterator<Item = (String, String)> {
        self.operations.iter().map(|it| (it.method.to_uppercase(), it.path.trim_end_matches('/').into()))
    }

    /// Keeps an operation out of the document. This and the next four speak of the one that was added last.
    pub fn unlisted(self) -> Self {
        self.with_last(|operation| operation.is_listed = false)
    }

    /// For a success whose status is not the usual one for its method.
    pub fn with_status(self, status: u16) -> Self {
        self.with_last(|operation| operation.status = status)
    }

    pub fn answering(self, schema: impl Fn() -> Value + Send + Sync + 'static) -> Self {
        self.with_last(|operation| operation.response = Some(Arc::new(schema)))
    }

    pub fn taking(self, wrapper: &'static str, schema: MakeSchema) -> Self {
        self.with_last(|operation| operation.request = Some((wrapper, schema)))
    }

    pub fn asking(self, names: impl IntoIterator<Item = &'static str>) -> Self {
        self.with_last(|operation| operation.query.extend(names))
    }

    fn with_last(mut self, change: impl FnOnce(&mut Operation)) -> Self {
        if let Some(last) = self.operations.last_mut() {
            change(last);
        }
        self
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.operations.extend(other.operations);
        Self { router: self.router.merge(other.router), ..self }
    }

    pub fn under(mut self, prefix: &str) -> Self {
        for operation in &mut self.operations {
            operation.path.insert_str(0, prefix);
        }
        Self { router: Router::new().nest(prefix, self.router), ..self }
    }

    /// `refusal` is the schema of an error's body.
    pub fn document(&self, title: &str, base: &str, refusal: Value) -> Value {
        let mut paths: BTreeMap<&str, Value> = BTreeMap::new();
        for operation in self.operations.iter().filter(|operation| operation.is_listed) {
            let names = operation.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
            let item = paths.entry(&operation.path).or_default();
            item["parameters"] = names.map(|name| parameter(name, "path")).collect();
            item[operation.method] = operation.describe();
        }
        json!({
            "openapi": "3.1.0",
            "info": { "title": title, "version": env!("CARGO_PKG_VERSION") },
            "servers": [{ "url": base }],
            "security": [{ "token": [] }],
            "paths": paths,
            "components": {
                "securitySchemes": { "token": { "type": "apiKey", "in": "header", "name": "X-Auth-Token" } },
                "responses": { "refusal": { "description": "Refused, with the reason", "content": content(refusal) } },
            },
        })
    }
}

impl From<Routes> for Router<Api> {
    fn from(routes: Routes) -> Self {
        routes.router
    }
}

/// With [`type_of`], gives the schema of an expression that is never run.
pub fn schema_of_expression<A, B, T: Schema>(_: impl FnOnce(A, B) -> PhantomData<T>) -> Value {
    T::schema()
}

pub fn type_of<T>(_: &T) -> PhantomData<T> {
    PhantomData
}

pub fn wrapped(name: &str, schema: Value) -> Value {
    json!({ "type": "object", "required": [name], "properties": { name: schema } })
}

fn content(schema: Value) -> Value {
    json!({ "application/json": { "schema": schema } })
}

fn parameter(name: &str, place: &str) -> Value {
    let schema = match name {
        "limit" => i32::schema(),
        "additive_only" | "page_reverse" => bool::schema(),
        _ => String::schema(),
    };
    json!({ "name": name, "in": place, "required": place == "path", "schema": schema })
}
