//! The JSON Schema of a request, for the OpenAPI document.

use serde_json::{Map, Value, json};

use super::Request;

#[derive(Default)]
pub struct ObjectSchema {
    properties: Map<String, Value>,
    required: Vec<&'static str>,
    /// Those that can set something, in the order in which they are declared.
    supported: Vec<&'static str>,
    alternatives: Option<[Value; 2]>,
}

impl ObjectSchema {
    fn of<T: Request>() -> Self {
        let mut schema = Self::default();
        T::describe(&mut schema, "");
        schema
    }

    pub(super) fn add(&mut self, name: &'static str, schema: Value) {
        if !self.properties.contains_key(name) {
            self.add_unsupported(name, schema);
            self.supported.push(name);
        }
    }

    pub(super) fn add_nullable(&mut self, name: &'static str, schema: Value) {
        self.add(name, either(schema, json!({ "type": "null" })));
    }

    pub(super) fn add_required(&mut self, name: &'static str, schema: Value) {
        self.add(name, schema);
        self.required.push(name);
    }

    pub(super) fn add_unsupported(&mut self, name: &'static str, schema: Value) {
        self.properties.insert(name.into(), schema);
    }

    /// For an object that has one of two forms.
    pub(super) fn set_alternatives(&mut self, one: Value, other: Value) {
        self.alternatives = Some([one, other]);
    }
}

impl From<ObjectSchema> for Value {
    fn from(schema: ObjectSchema) -> Self {
        match schema.alternatives {
            Some([one, other]) => either(one, other),
            None => json!({
                "type": "object",
                "properties": schema.properties,
                "required": schema.required,
                "additionalProperties": false,
            }),
        }
    }
}

pub fn schema_of<T: Request>() -> Value {
    ObjectSchema::of::<T>().into()
}

/// The documented fields of a request, but for those that lbaasd only refuses.
pub fn field_names<T: Request>() -> Vec<&'static str> {
    ObjectSchema::of::<T>().supported
}

pub fn list_of(item: Value) -> Value {
    json!({ "type": "array", "items": item })
}

pub fn either(one: Value, other: Value) -> Value {
    json!({ "anyOf": [one, other] })
}
