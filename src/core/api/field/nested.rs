//! Fields that hold objects.

use std::any::Any;
use std::ops::Deref;

use super::Optional;
use crate::api::{ObjectSchema, Reader, Request, list_of, schema_of};
use crate::model::{Fields, FromField, Refusal, read_list};

/// An optional object with fields of its own.
#[derive(Clone, Debug)]
pub struct Nested<T>(Optional<T>);

impl<T> Deref for Nested<T> {
    type Target = Optional<T>;

    fn deref(&self) -> &Optional<T> {
        &self.0
    }
}

impl<T: Request> Nested<T> {
    /// The paths of its fields begin with `prefix`.
    pub(in crate::api) fn parse_under(
        reader: &mut Reader,
        name: &'static str,
        prefix: impl FnOnce(&Reader) -> String,
    ) -> Self {
        let (path, json) = reader.take(name);
        Self(Optional::read(path, json, |json| reader.nested(prefix(reader), json)))
    }
}

impl<T: Request> Request for Nested<T> {
    fn parse(reader: &mut Reader, name: &'static str) -> Self {
        Self::parse_under(reader, name, |reader| format!("{}{name}.", reader.path()))
    }

    fn describe(schema: &mut ObjectSchema, name: &'static str) {
        schema.add_nullable(name, schema_of::<T>());
    }

    fn is_absent(&self) -> bool {
        !self.is_present()
    }

    fn visit_values(&self, visitor: &mut dyn FnMut(&dyn Any)) {
        if let Ok(Some(object)) = self.get_ref() {
            object.visit_values(visitor);
        }
    }
}

/// An optional list of objects.
#[derive(Clone, Debug)]
pub struct List<T>(Optional<Vec<T>>);

impl<T> Deref for List<T> {
    type Target = Optional<Vec<T>>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T> List<T> {
    /// Empty if it is absent or null.
    pub fn items(&self) -> Result<&[T], Refusal> {
        Ok(self.get_ref()?.map_or(&[], Vec::as_slice))
    }
}

impl<T: Request> Request for List<T> {
    fn parse(reader: &mut Reader, name: &'static str) -> Self {
        let (path, json) = reader.take(name);
        Self(Optional::read(path, json, |json| {
            let items = json.as_array().ok_or("must be a list")?;
            read_list(items.iter(), Fields::MOST_IN_A_LIST, |index, item| {
                reader.nested(format!("{}{name}[{index}].", reader.path()), item)
            })
        }))
    }

    fn describe(schema: &mut ObjectSchema, name: &'static str) {
        schema.add_nullable(name, list_of(schema_of::<T>()));
    }

    fn is_absent(&self) -> bool {
        !self.is_present()
    }

    fn visit_values(&self, visitor: &mut dyn FnMut(&dyn Any)) {
        for item in self.items().unwrap_or_default() {
            item.visit_values(visitor);
        }
    }
}
