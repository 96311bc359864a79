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

#[derive(Clone)]
struct Operation {
    method: &'static str,
    path: String,
    /// OpenAPI's Operation Object, without the path's parameters. Null keeps it out of the document.
    text: Value,
    /// The body's one field, and its schema. That is large, so it is made only for the document.
    request: Option<(&'static str, MakeSchema)>,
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
            self.add(stringify!($method), path, summary, route).answering($status, Value::Null)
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

    fn add(mut self, method: &'static str, path: &str, summary: &str, route: MethodRouter<Api>) -> Self {
        let text = json!({ "summary": summary, "parameters": [] });
        self.operations.push(Operation { method, path: path.into(), text, request: None });
        Self { router: self.router.route(path, route), ..self }
    }

    pub fn unlisted(mut self) -> Self {
        if let Some(last) = self.operations.last_mut() {
            last.text = Value::Null;
        }
        self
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

    /// This and the next two speak of the operation that was added last.
    pub fn answering(self, status: u16, schema: Value) -> Self {
        let mut success = json!({ "description": "Done" });
        if !schema.is_null() {
            success["content"] = content(schema);
        }
        self.with(
            "responses",
            json!({ status.to_string(): success, "default": { "$ref": "#/components/responses/refusal" } }),
        )
    }

    pub fn taking(mut self, wrapper: &'static str, schema: fn() -> Value) -> Self {
        if let Some(last) = self.operations.last_mut() {
            last.request = Some((wrapper, schema));
        }
        self
    }

    pub fn asking(self, names: impl IntoIterator<Item = &'static str>) -> Self {
        let names = BTreeSet::from_iter(names);
        self.with("parameters", names.into_iter().map(|name| parameter(name, "query")).collect())
    }

    fn with(mut self, name: &str, value: Value) -> Self {
        if let Some(last) = self.operations.last_mut() {
            last.text[name] = value;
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
        for Operation { method, path, text, request } in self.operations.iter().filter(|it| !it.text.is_null()) {
            let names = path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
            let item = paths.entry(path).or_default();
            (item["parameters"], item[method]) = (names.map(|name| parameter(name, "path")).collect(), text.clone());
            if let Some((wrapper, schema)) = request {
                let mut body = wrapped(wrapper, schema());
                body["additionalProperties"] = false.into();
                item[method]["requestBody"] = json!({ "required": true, "content": content(body) });
            }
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
