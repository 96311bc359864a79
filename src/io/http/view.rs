//! The JSON object of a reply. Its lists are worked out item by item as it is written, since a whole tree of
//! [`Value`]s would take ten times the memory of its text.

use std::borrow::Cow;
use std::collections::BTreeMap;

use axum::http::header;
use axum::response::{IntoResponse, Response};
use lbaasd_core::to_json;
use serde::{Serialize, Serializer};
use serde_json::Value;

#[derive(Default, Serialize)]
pub struct View<'a>(BTreeMap<Cow<'a, str>, Field<'a>>);

#[derive(Serialize)]
#[serde(untagged)]
pub enum Field<'a> {
    Value(Value),
    /// `None` is null.
    View(Option<View<'a>>),
    List(List<'a>),
}

pub struct List<'a> {
    length: usize,
    item: Box<dyn Fn(usize) -> View<'a> + 'a>,
}

/// A view that has been written.
pub struct JsonText(String);

impl<'a> View<'a> {
    /// Replaces a field of the same name.
    pub fn with(mut self, name: impl Into<Cow<'a, str>>, field: impl Into<Field<'a>>) -> Self {
        self.0.insert(name.into(), field.into());
        self
    }

    /// Makes `{"pool": {...}}` of a pool's view.
    pub fn wrapped_in(self, name: &'a str) -> Self {
        Self::default().with(name, self)
    }

    pub fn text(&self) -> JsonText {
        JsonText(to_json(self))
    }
}

impl<'a> List<'a> {
    pub fn of<T: Copy + 'a>(items: Vec<T>, view: impl Fn(T) -> View<'a> + 'a) -> Self {
        Self { length: items.len(), item: Box::new(move |index| view(items[index])) }
    }
}

impl Serialize for List<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq((0..self.length).map(&self.item))
    }
}

impl From<Value> for Field<'_> {
    fn from(value: Value) -> Self {
        Self::Value(value)
    }
}

impl<'a> From<View<'a>> for Field<'a> {
    fn from(view: View<'a>) -> Self {
        Self::View(Some(view))
    }
}

impl<'a> From<Option<View<'a>>> for Field<'a> {
    fn from(view: Option<View<'a>>) -> Self {
        Self::View(view)
    }
}

impl<'a> From<List<'a>> for Field<'a> {
    fn from(list: List<'a>) -> Self {
        Self::List(list)
    }
}

impl IntoResponse for JsonText {
    fn into_response(self) -> Response {
        ([(header::CONTENT_TYPE, "application/json")], self.0).into_response()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_view_is_written_as_the_same_value_would_be() {
        let member = |port: u16| View::default().with("port", json!(port));
        let pool = View::default()
            .with("name", json!("replaced"))
            .with("members", List::of(vec![80, 81], member))
            .with("monitor", None)
            .with("name", json!("a \"b\""));
        let value = json!({ "name": "a \"b\"", "monitor": null, "members": [{ "port": 80 }, { "port": 81 }] });
        assert_eq!(pool.wrapped_in("pool").text().0, json!({ "pool": value }).to_string());
    }
}
