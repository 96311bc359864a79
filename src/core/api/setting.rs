//! A field of a listener's or a pool's options, for code that treats all of them alike.

use serde::Serialize;
use serde_json::{Value, json};

use super::{Blankable, FieldValue, Nested, NotNull, Optional, Request, schema_of};

/// `settings!` makes one for each field.
pub struct Setting<R> {
    pub name: &'static str,
    /// The value that the API shows.
    pub shown: fn(&R) -> Value,
    /// What it shows for a record that has never set it.
    pub initial: fn() -> Value,
    pub shown_schema: fn() -> Value,
    /// Checks a value as a request would, and gives it its one spelling. The error is the rule that it breaks.
    pub normalize: fn(Value) -> Result<Value, String>,
    pub request_schema: fn() -> Value,
}

impl<R> Setting<R> {
    pub(super) fn new<F: SettingField>(
        name: &'static str,
        shown: fn(&R) -> Value,
        initial: fn() -> Value,
        shown_schema: fn() -> Value,
    ) -> Self {
        Self { name, shown, initial, shown_schema, normalize: F::normalize, request_schema: F::value_schema }
    }
}

/// The kinds of field that `settings!` takes.
pub(super) trait SettingField {
    fn normalize(value: Value) -> Result<Value, String>;
    fn value_schema() -> Value;
}

macro_rules! of_one_value {
    ($($field:ident),+) => {$(
        impl<T: FieldValue + Serialize> SettingField for $field<T> {
            fn normalize(value: Value) -> Result<Value, String> {
                T::from_field(value).map(|value| json!(value))
            }

            fn value_schema() -> Value {
                T::schema()
            }
        }
    )+};
}

of_one_value!(Optional, NotNull, Blankable);

/// Only the rules can judge an object.
impl<T: Request> SettingField for Nested<T> {
    fn normalize(value: Value) -> Result<Value, String> {
        Ok(value)
    }

    fn value_schema() -> Value {
        schema_of::<T>()
    }
}
