//! Reading one JSON object of a request, and finding the fields that no type knows.

use std::any::Any;
use std::sync::{Arc, LazyLock};

use serde_json::{Map, Value};

use super::{FieldPath, ObjectSchema, Request};
use crate::model::{Fields, Refusal};

pub struct Reader<'a> {
    /// Where the object stands in the request, such as `listeners[1].`.
    path: Arc<String>,
    values: &'a Map<String, Value>,
    known: Vec<&'static str>,
    pub(super) verbatim: bool,
}

impl<'a> Reader<'a> {
    pub(super) fn new(fields: &'a Fields, verbatim: bool) -> Self {
        Self { path: Arc::default(), values: fields.values(), known: Vec::new(), verbatim }
    }

    pub(super) fn path(&self) -> &str {
        &self.path
    }

    pub(super) fn peek(&self, name: &str) -> Option<&'a Value> {
        self.values.get(name)
    }

    /// Returns a field's value, and no longer counts the field as unknown.
    pub(super) fn take(&mut self, name: &'static str) -> (FieldPath, Option<&'a Value>) {
        let value = self.values.get(name);
        if value.is_some() {
            self.known.push(name);
        }
        (FieldPath::new(self.path.clone(), name), value)
    }

    /// Parses an object that is inside this one.
    pub(super) fn nested<T: Request>(&self, path: String, value: &Value) -> Result<T, String> {
        let values = value.as_object().ok_or("must be an object")?;
        Ok(T::parse(&mut Reader { path: path.into(), values, known: Vec::new(), verbatim: self.verbatim }, ""))
    }

    /// Reads the same place as if the client had given no field there.
    pub(super) fn emptied(&self) -> Reader<'static> {
        static EMPTY: LazyLock<Map<String, Value>> = LazyLock::new(Map::new);
        Reader { path: self.path.clone(), values: &EMPTY, known: Vec::new(), verbatim: self.verbatim }
    }
}

/// The first field of an object that its type does not have. It must come last in a request's struct.
#[derive(Clone, Debug)]
pub struct Unknown(Option<String>);

impl Unknown {
    pub fn refuse(&self) -> Result<(), Refusal> {
        match &self.0 {
            Some(path) => Err(Refusal::unknown_field(path)),
            None => Ok(()),
        }
    }
}

impl Request for Unknown {
    fn parse(reader: &mut Reader, _: &'static str) -> Self {
        let name = reader.values.keys().find(|name| !reader.known.contains(&name.as_str()));
        Self(name.map(|name| format!("{}{name:.64}", reader.path)))
    }

    fn describe(_: &mut ObjectSchema, _: &'static str) {}

    fn is_absent(&self) -> bool {
        self.0.is_none()
    }

    fn visit_values(&self, _: &mut dyn FnMut(&dyn Any)) {}
}
