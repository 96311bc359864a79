//! Fields that are read or documented in another way than an [`Optional`] one.

use std::any::Any;
use std::ops::Deref;

use serde_json::{Value, json};

use super::{FieldValue, Optional};
use crate::api::{ObjectSchema, Reader, Request};
use crate::model::{Refusal, Schema};

/// Declares types that are used as the field inside them, and differ from it only in `parse` and `describe`.
macro_rules! wrappers {
    ($(
        $(#[$doc:meta])*
        pub struct $name:ident<$parameter:ident: $bound:ident>($inner:ty);
        parse($reader:ident, $parsed_name:ident) $parse:block
        describe($schema:pat, $described_name:pat) $describe:block
    )+) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug)]
        pub struct $name<$parameter>($inner);

        impl<$parameter> Deref for $name<$parameter> {
            type Target = $inner;

            fn deref(&self) -> &$inner {
                &self.0
            }
        }

        impl<$parameter: $bound> Request for $name<$parameter> {
            fn parse($reader: &mut Reader, $parsed_name: &'static str) -> Self {
                Self($parse)
            }

            fn describe($schema: &mut ObjectSchema, $described_name: &'static str) $describe

            fn is_absent(&self) -> bool {
                self.0.is_absent()
            }

            fn visit_values(&self, visitor: &mut dyn FnMut(&dyn Any)) {
                self.0.visit_values(visitor);
            }
        }
    )+};
}

wrappers! {
    /// A field that a request must have.
    pub struct Required<T: FieldValue>(Optional<T>);
    parse(reader, name) { Optional::parse(reader, name) }
    describe(schema, name) { schema.add_required(name, T::schema()) }

    /// A field that may be left out, but has no default to return to.
    pub struct NotNull<T: FieldValue>(Optional<T>);
    parse(reader, name) { Optional::parse(reader, name) }
    describe(schema, name) { schema.add(name, T::schema()) }

    /// An optional field for which clients send an empty string as readily as null.
    pub struct Blankable<T: FieldValue>(Optional<T>);
    parse(reader, name) {
        let mut field = Optional::parse(reader, name);
        if reader.peek(name).is_some_and(|json| json == "") {
            field.set(None);
        }
        field
    }
    describe(schema, name) { Optional::<T>::describe(schema, name) }

    /// A field that the OpenAPI document leaves out.
    pub struct Undocumented<F: Request>(F);
    parse(reader, name) { F::parse(reader, name) }
    describe(_, _) {}

    /// A field that only a verbatim request takes. In any other it is unknown.
    pub struct Verbatim<F: Request>(F);
    parse(reader, name) {
        if reader.verbatim { F::parse(reader, name) } else { F::parse(&mut reader.emptied(), name) }
    }
    describe(_, _) {}
}

/// A field that asks for something that lbaasd does not do. `Empty` is what the OpenAPI document offers for it.
#[derive(Clone, Debug)]
pub struct Unsupported<Empty = Null>(Optional<Empty>);

#[derive(Clone, Debug)]
pub struct Null;

#[derive(Clone, Debug)]
pub struct FalseOrNull;

impl Schema for Null {
    fn schema() -> Value {
        json!({ "type": "null" })
    }
}

impl Schema for FalseOrNull {
    fn schema() -> Value {
        json!({ "enum": [false, null] })
    }
}

impl<Empty> Unsupported<Empty> {
    pub fn refuse(&self, reason: &'static str) -> Result<(), Refusal> {
        match self.0.asks_for_something() {
            true => Err(Refusal::Unsupported { field: self.0.path.to_string(), reason }),
            false => Ok(()),
        }
    }
}

impl<Empty: Schema + Send + Sync + 'static> Request for Unsupported<Empty> {
    fn parse(reader: &mut Reader, name: &'static str) -> Self {
        let (path, json) = reader.take(name);
        Self(Optional::read(path, json, |_| Err("is not supported".into())))
    }

    fn describe(schema: &mut ObjectSchema, name: &'static str) {
        schema.add_unsupported(name, Empty::schema());
    }

    fn is_absent(&self) -> bool {
        !self.0.is_present()
    }

    fn visit_values(&self, _: &mut dyn FnMut(&dyn Any)) {}
}
