//! The JSON Schema of an object in a request, built from the types that the rules read its fields as.

use lbaasd_core::model::Shape;
use serde_json::{Value, json};

pub type Schema = fn() -> Value;
/// Of the requests that create a resource, and that change it.
pub type Forms = [Schema; 2];

/// A field that is given again replaces the earlier one.
pub struct Form(Value);

impl Form {
    pub fn new() -> Self {
        Self(json!({ "type": "object", "properties": {}, "required": [], "additionalProperties": false }))
    }

    pub fn required<T: Shape>(mut self, name: &str) -> Self {
        self.0["required"].as_array_mut().into_iter().for_each(|names| names.push(name.into()));
        self.not_null::<T>(name)
    }

    /// It may be left out, but has no default to return to.
    pub fn not_null<T: Shape>(self, name: &str) -> Self {
        self.field(name, T::shape())
    }

    pub fn optional<T: Shape>(self, name: &str) -> Self {
        self.field(name, Option::<T>::shape())
    }

    pub fn nested(self, name: &str, schema: impl Into<Value>) -> Self {
        self.field(name, either(schema, json!({ "type": "null" })))
    }

    pub fn field(mut self, name: &str, schema: Value) -> Self {
        self.0["properties"][name] = schema;
        self
    }
}

impl From<Form> for Value {
    fn from(form: Form) -> Self {
        form.0
    }
}

pub fn list_of(item: impl Into<Value>) -> Value {
    json!({ "type": "array", "items": item.into() })
}

pub fn either(one: impl Into<Value>, other: impl Into<Value>) -> Value {
    json!({ "anyOf": [one.into(), other.into()] })
}
