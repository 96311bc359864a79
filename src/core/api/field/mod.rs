//! One field of a request, which tells absent from null.

mod nested;
mod variants;

use std::any::Any;
use std::fmt;
use std::sync::Arc;

pub use nested::{List, Nested};
use serde_json::Value;
pub use variants::*;

use super::{ObjectSchema, Reader, Request};
use crate::model::{FromField, Refusal, Schema};

/// Where a field stands in a request, such as `listeners[1].protocol`.
#[derive(Clone, Debug)]
pub struct FieldPath {
    object: Arc<String>,
    name: &'static str,
}

impl FieldPath {
    pub(super) fn new(object: Arc<String>, name: &'static str) -> Self {
        Self { object, name }
    }

    pub fn at_top(name: &'static str) -> Self {
        Self::new(Arc::default(), name)
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    /// That of the object that has the field, such as `listeners[1].`.
    pub fn object(&self) -> &str {
        &self.object
    }

    pub fn invalid(&self, rule: impl Into<String>) -> Refusal {
        Refusal::invalid(self.to_string(), rule)
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.object, self.name)
    }
}

/// What a field can hold.
pub trait FieldValue: FromField + Schema + Send + Sync + 'static {}

impl<T: FromField + Schema + Send + Sync + 'static> FieldValue for T {}

/// A field that may be left out, or be null. In a change, the first keeps the present value and the second resets it.
#[derive(Clone, Debug)]
pub struct Optional<T> {
    path: FieldPath,
    /// Boxed, since a request may have thousands of objects that each leave most fields out.
    given: Option<Box<Given<T>>>,
}

#[derive(Clone, Debug)]
struct Given<T> {
    /// `None` is null. The error is the rule that the value breaks.
    value: Result<Option<T>, String>,
    /// Null, false, an empty string or an empty list. Clients send those all the time, and they ask for nothing.
    is_empty: bool,
}

impl<T> Optional<T> {
    fn read(path: FieldPath, json: Option<&Value>, parse: impl FnOnce(&Value) -> Result<T, String>) -> Self {
        let given = json.map(|json| {
            let value = if json.is_null() { Ok(None) } else { parse(json).map(Some) };
            Box::new(Given { value, is_empty: is_empty(json) })
        });
        Self { path, given }
    }

    pub fn path(&self) -> &FieldPath {
        &self.path
    }

    pub fn invalid(&self, rule: impl Into<String>) -> Refusal {
        self.path.invalid(rule)
    }

    /// Whether the client has given the field, even as null.
    pub fn is_present(&self) -> bool {
        self.given.is_some()
    }

    /// Whether the client has given it as something other than null, valid or not.
    pub fn is_set(&self) -> bool {
        self.given.as_ref().is_some_and(|given| !matches!(given.value, Ok(None)))
    }

    fn asks_for_something(&self) -> bool {
        self.given.as_ref().is_some_and(|given| !given.is_empty)
    }

    /// `None` if it is absent or null.
    pub fn get_ref(&self) -> Result<Option<&T>, Refusal> {
        match self.given.as_ref().map(|given| &given.value) {
            None => Ok(None),
            Some(Ok(value)) => Ok(value.as_ref()),
            Some(Err(rule)) => Err(self.invalid(rule)),
        }
    }

    pub fn required_ref(&self) -> Result<&T, Refusal> {
        self.get_ref()?.ok_or_else(|| self.invalid("is required"))
    }

    /// Refuses a field that is absent or null, and leaves its value to be judged later.
    pub fn check_is_set(&self) -> Result<(), Refusal> {
        if self.is_set() { Ok(()) } else { Err(self.invalid("is required")) }
    }

    /// For a field that has no meaning for this resource.
    pub fn refuse_unless_empty(&self, rule: &str) -> Result<(), Refusal> {
        if self.asks_for_something() { Err(self.invalid(rule)) } else { Ok(()) }
    }

    pub fn refuse_unless_null(&self, rule: &str) -> Result<(), Refusal> {
        if self.is_set() { Err(self.invalid(rule)) } else { Ok(()) }
    }

    /// For a field that this request does not take after all.
    pub fn refuse_as_unknown(&self) -> Result<(), Refusal> {
        if self.is_present() { Err(Refusal::unknown_field(&self.path.to_string())) } else { Ok(()) }
    }

    /// Makes it as if the client had given this value, or null.
    pub fn set(&mut self, value: Option<T>) {
        self.given = Some(Box::new(Given { is_empty: value.is_none(), value: Ok(value) }));
    }

    pub fn set_null_if_absent(&mut self) {
        if !self.is_present() {
            self.set(None);
        }
    }
}

impl<T: Clone> Optional<T> {
    pub fn get(&self) -> Result<Option<T>, Refusal> {
        Ok(self.get_ref()?.cloned())
    }

    pub fn required(&self) -> Result<T, Refusal> {
        self.required_ref().cloned()
    }

    /// The value after this change: `old` if the field is absent, and `default` if it is null.
    pub fn updated(&self, old: T, default: T) -> Result<T, Refusal> {
        Ok(if self.is_present() { self.get()?.unwrap_or(default) } else { old })
    }

    /// Like [`Self::updated`], for a value that null clears.
    pub fn updated_optional(&self, old: Option<T>) -> Result<Option<T>, Refusal> {
        if self.is_present() { self.get() } else { Ok(old) }
    }

    /// Like [`Self::updated_optional`], for an object that an empty one clears too.
    pub fn updated_unless_empty(&self, old: Option<T>) -> Result<Option<T>, Refusal>
    where
        T: Default + PartialEq,
    {
        Ok(self.updated_optional(old)?.filter(|value| *value != T::default()))
    }

    /// Keeps `target` if the field is absent, and gives it its type's default if the field is null.
    pub fn apply(&self, target: &mut T) -> Result<(), Refusal>
    where
        T: Default,
    {
        self.apply_or(target, T::default())
    }

    pub fn apply_or(&self, target: &mut T, default: T) -> Result<(), Refusal> {
        if self.is_present() {
            *target = self.get()?.unwrap_or(default);
        }
        Ok(())
    }

    /// Like [`Self::apply`], for a value that null clears.
    pub fn apply_optional(&self, target: &mut Option<T>) -> Result<(), Refusal> {
        if self.is_present() {
            *target = self.get()?;
        }
        Ok(())
    }

    /// Like [`Self::apply`], for a value that has no default to return to.
    pub fn apply_required(&self, target: &mut T) -> Result<(), Refusal> {
        if self.is_present() {
            *target = self.required()?;
        }
        Ok(())
    }
}

fn is_empty(json: &Value) -> bool {
    match json {
        Value::Null | Value::Bool(false) => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        _ => false,
    }
}

impl<T: FieldValue> Request for Optional<T> {
    fn parse(reader: &mut Reader, name: &'static str) -> Self {
        let (path, json) = reader.take(name);
        Self::read(path, json, |json| T::from_field(json.clone()))
    }

    fn describe(schema: &mut ObjectSchema, name: &'static str) {
        schema.add_nullable(name, T::schema());
    }

    fn is_absent(&self) -> bool {
        !self.is_present()
    }

    fn visit_values(&self, visitor: &mut dyn FnMut(&dyn Any)) {
        if let Ok(Some(value)) = self.get_ref() {
            visitor(value);
        }
    }
}
